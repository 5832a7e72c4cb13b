"""A narrow input gets every value, and a conversion every tie and edge, with no key to say so."""

from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from tests.functions.support import by_function, check
from tests.functions.test_commands import run_standalone
from tests.support import sampled

pytestmark = pytest.mark.slow

SOURCE = Path(__file__).with_name("conversions.c")
MAP = "(x[n], y[n], n)"


def half_bits(x):
    return x.astype(np.float16).view(np.uint16)


def from_half_bits(h):
    return np.uint16(h).view(np.float16).astype(np.float32)


def brain_bits(bits):
    return bits.view(np.float32).astype(ml_dtypes.bfloat16).view(np.uint16)


def nearest(x):
    return np.copysign(np.floor(np.abs(x.astype(np.float64)) + 0.5), x).clip(-32767, 32767)


# Each has its call, its reference, and its cause: "" where no name is certain.
FAULTS = {
    "half_ties": ("half_ties(x)", half_bits, "wrong-ties"),
    "half_subnormals": ("float16(half_subnormals(x))", np.float16, "rounded-toward-zero"),
    "half_overflow": ("half_overflow(x)", half_bits, "overflow-edge"),
    "half_nan": ("half_nan(x)", half_bits, "nan-lost"),
    "half_flushes": (f"half_flushes{MAP}", half_bits, "flushed-to-zero"),
    "half_zero": ("half_zero(x[n], float16(y[n]), n)", np.float16, "sign-of-zero"),
    "half_of_double": (f"half_of_double{MAP}", half_bits, "rounded-twice"),
    "widen_infinity": ("widen_infinity(h)", from_half_bits, "float16-special-values"),
    "brain_nan": ("brain_nan(bits[n], y[n], n)", brain_bits, "nan-lost"),
    "float_of_long": (f"float_of_long{MAP}", lambda x: x.astype(np.float32), "rounded-twice"),
    "nearest_short": (f"nearest_short{MAP}", nearest, ""),
    "next_whole": ("next_whole(x)", lambda x: np.int64(x) + 1, "unknown"),
    "high_half": ("high_half(x)", lambda x: x >> 16, "unknown"),
    "high_bits": ("high_bits(x)", lambda x: x >> 16, "unknown"),
    "wider_fraction": ("wider_fraction(x)", lambda x: np.int32(x) * 65536, "unknown"),
    "one_bad_entry": ("one_bad_entry(x)", lambda x: 3 * x, ""),
    "one_bad_pair": ("one_bad_pair(a[1], b[1], y[1])", np.bitwise_xor, ""),
    "one_crash": ("one_crash(x)", lambda x: x + 1, "crash-sigsegv-one_crash"),
}
TABLES = [
    {
        "name": name,
        "call": call,
        "reference": reference,
        "sizes": {"n": [0, 70]} if "n)" in call else {},
    }
    for name, (call, reference, _) in FAULTS.items()
]
TABLES.append(
    {
        "name": "again",
        "call": "f = widen(float16(h)); float16(half_again(f))",
        "expect": "return == h",
    }
)


@pytest.fixture(scope="module")
def found(lab):
    return by_function(check(lab, "x86_64", SOURCE, *TABLES, cflags=("-DFAULT",)))


@pytest.mark.parametrize("name", FAULTS)
def test_each_fault_is_caught_and_named(found, name):
    assert found[name].cause == FAULTS[name][2] or not FAULTS[name][2]


def test_a_fault_at_one_value_is_shown_with_that_value(found):
    calls = {name: finding.example["call"] for name, finding in found.items()}
    assert "-12345" in calls["one_bad_entry"]
    assert "40001" in calls["one_crash"]
    assert "1.234e+03" in calls["again"]
    assert "[201], b = uint8[1] [77]" in calls["one_bad_pair"]


@pytest.mark.parametrize(
    "name", sampled([*FAULTS, "again"], 0, ["half_ties", "brain_nan", "again"])
)
def test_the_standalone_file_agrees(found, tmp_path, name):
    (tmp_path / "repro.c").write_bytes(found[name].files["repro.c"])
    assert run_standalone(tmp_path).returncode != 0
    assert run_standalone(tmp_path, lambda line: line.replace("-DFAULT", "")).stdout == "ok\n"


def test_devices_are_compared_on_every_tie(lab):
    (finding,) = check(
        lab, ["x86_64", "powerpc"], SOURCE, "half_on_some(x)", cflags=("-DFAULT",)
    ).findings
    assert (finding.cause, list(finding.devices)) == ("wrong-ties", ["powerpc"])


@pytest.mark.parametrize("seed", sampled(range(20), 0, [0]))
def test_without_their_faults_they_pass(lab, seed):
    device = ["x86_64", "s390x", "aarch64", "i686", "armv7"][seed % 5]
    results = check(lab, device, SOURCE, *TABLES, seed=seed)
    assert [(each.title, each.message) for each in results.findings] == []
    assert results.verdict == "pass", results.gaps
