"""With 16-bit floats, an error of 3% fails, and rounding at every step does not."""

from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from tests.functions.support import by_function, check
from tests.support import sampled

pytestmark = pytest.mark.slow

SOURCE = Path(__file__).with_name("halves.c")
BRAIN, EVERY_STEP = "-DBRAIN", "-DEVERY_STEP"
MAP, TWO = "x[n], y[n], n", "a[n], b[n], n"


def wide(x):
    """A bfloat16 arrives as its bits."""
    x = np.asarray(x, np.uint16 if isinstance(x, int) else None)
    return (x.view(ml_dtypes.bfloat16) if x.dtype == np.uint16 else x).astype(float)


def gelu(x):
    return 0.5 * wide(x) * (1 + np.tanh(0.7978846 * (wide(x) + 0.044715 * wide(x) ** 3)))


FUNCTIONS = {
    "multiply_add": ("a[n], b[n], y[n], n", lambda a, b: wide(a) * wide(b) + wide(a)),
    "sigmoid": (MAP, lambda x: 0.5 * (1 + np.tanh(wide(x) / 2))),
    "gelu": (MAP, gelu),
    "softplus": (MAP, lambda x: np.logaddexp(wide(x), 0)),
    "exponential": (MAP, lambda x: np.exp(wide(x) / 4)),
    "dot": (TWO, lambda a, b: wide(a) @ wide(b)),
    "softmax": (MAP, lambda x: np.exp(wide(x)) / np.exp(wide(x)).sum()),
    "rms_norm": (MAP, lambda x: wide(x) / np.sqrt((wide(x) ** 2).mean() + 0.125)),
    "dequantise": ("q[n], scale, y[n], n", lambda q, scale: wide(scale) / 3 * (q + 0.5)),
}


def checked(lab, flags, seed=0, longest=24):
    keys = {"sizes": {"n": [1, longest]}, "extremes": False}
    tables = [
        {"call": f"{name}({arguments})", "reference": reference, **keys}
        for name, (arguments, reference) in FUNCTIONS.items()
    ]
    return check(lab, "x86_64", SOURCE, *tables, cflags=flags, seed=seed)


FAULTY = [[BRAIN, "-DSCALE=1.03f"], ["-DSCALE=0.99f"], [EVERY_STEP, "-DSCALE=1.01f"]]
CORRECT = [(BRAIN, EVERY_STEP), (EVERY_STEP,), (BRAIN,), (BRAIN, "-DTRUNCATE"), ()]


@pytest.mark.parametrize("flags", sampled(FAULTY, 0, FAULTY[:1]), ids=" ".join)
def test_a_small_error_that_is_no_rounding_fails(lab, flags):
    found = by_function(checked(lab, tuple(flags)))
    assert sorted(found) == sorted(FUNCTIONS)
    assert {each.cause for each in found.values()} <= {"unknown", "vector-tail"}


SEEDED = [(CORRECT[seed % len(CORRECT)], seed) for seed in range(20)]


@pytest.mark.parametrize(("flags", "seed"), sampled(SEEDED, 0, SEEDED[:1]))
def test_rounding_raises_no_alarm(lab, flags, seed):
    results = checked(lab, flags, seed)
    assert [(each.title, each.message) for each in results.findings] == []
    assert results.verdict == "pass", results.gaps
