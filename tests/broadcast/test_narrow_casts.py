"""`astype` to and from bfloat16 and float8, in C."""

from pathlib import Path

import pytest

from crossrig.cases.suite import Job
from tests.checking import check_parts
from tests.support import sampled

pytestmark = pytest.mark.slow

SOURCE = str(Path(__file__).with_name("narrow_casts.c"))
NARROW = ["bfloat16", "float8_e4m3fn", "float8_e5m2"]


def pairs_passed(results):
    (device,) = results.devices.values()
    return {
        (dtype, export.removeprefix("astype:to_"))
        for _, export, dtype, status in device.coverage
        if status == "passed"
    }


@pytest.mark.parametrize("device", sampled(["x86_64", "powerpc", "armv7"], 0, ["x86_64"]))
def test_correct_conversions_pass(lab, device):
    results = check_parts(lab, device, Job(subjects=(SOURCE,)), "broadcast")
    assert (results.verdict, [each.message for each in results.findings]) == ("pass", [])
    others = [*NARROW, "float32", "float64", "int64", "uint8", "bool"]
    wanted = {pair for x in NARROW for y in others for pair in ((x, y), (y, x))}
    assert wanted <= pairs_passed(results)


def test_one_that_truncates_fails_for_each_of_them(lab):
    job = Job(subjects=(SOURCE,), cflags=("-DTRUNCATES",))
    results = check_parts(lab, "x86_64", job, "broadcast", ["float32"])
    failed = {each.outcome.function for each in results.failures}
    assert failed == {f"astype:to_{name}" for name in NARROW}
