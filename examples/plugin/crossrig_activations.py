"""Teaches crossrig an op (gelu), a mistake that is often made in it, and a suite (softmax).

pip install examples/plugin
crossrig check --subject examples/plugin/activations.c
crossrig check --subject examples/plugin/activations.c --cflags=-DTANH_GELU
"""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

import crossrig

Floats = NDArray[np.floating]

_erfc = np.vectorize(math.erfc, otypes=[np.float64])


def gelu(x: Floats) -> Floats:
    return 0.5 * x * _erfc(-x / math.sqrt(2))


def softmax(x: Floats) -> Floats:
    powers = np.exp(x.astype(np.float64) - x.max(axis=-1, keepdims=True))
    return (powers / powers.sum(axis=-1, keepdims=True)).astype(x.dtype)


class Softmax(crossrig.Suite):
    name = "softmax"
    exports = frozenset({"softmax"})

    def cases(self, job: crossrig.Job, part: str) -> Iterator[crossrig.Case]:
        rng = np.random.default_rng(job.seed)
        close = crossrig.Tolerance(rtol=1e-4, atol=1e-30)
        for category, offset in (("ordinary", 0), ("past exp's range", 1000)):
            for width in (*range(1, 35), 255, 1000):
                x = (rng.standard_normal((3, width)) + offset).astype(np.float32)
                expect = crossrig.Returns(softmax(x), close)
                yield crossrig.Case(
                    f"{category}/{width}", "softmax", (x,), expect, "float32", category
                )


TANH_GELU = crossrig.Cause(
    "tanh-gelu", "gelu is the tanh approximation", "The exact gelu is 0.5 x erfc(-x / sqrt 2)."
)


@crossrig.hookimpl
def crossrig_operators() -> list[crossrig.Operator]:
    close = crossrig.Tolerance(rtol=1e-5, atol=1e-6)
    return [crossrig.Operator("gelu", gelu, arity=1, kinds="f", tolerance=close)]


@crossrig.hookimpl
def crossrig_suites() -> list[crossrig.Suite]:
    return [Softmax()]


@crossrig.hookimpl
def crossrig_causes(observation: crossrig.Observation) -> Iterator[crossrig.Guess]:
    if len(observation.operands) == 1 and observation.expected.dtype.kind == "f":
        x = observation.operands[0].astype(np.float64)
        predicted = 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
        # The device rounds in its own way, so a value that is near enough counts as predicted.
        near = np.isclose(observation.actual, predicted, rtol=1e-5, atol=1e-6)
        yield crossrig.Guess(TANH_GELU, "", np.where(near, observation.actual, predicted))
