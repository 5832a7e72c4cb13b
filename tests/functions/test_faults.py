"""Planted faults are caught and named, and correct functions raise no alarm."""

import fnmatch
import random

import pytest

from tests.functions.correct import CORRECT
from tests.functions.faults import FAULTS
from tests.functions.support import by_setting, check_correct, check_faults

ALWAYS = ("dot_u8_saturates", "sum_loses_one", "transpose_square", "sve_steps_by_four")
SAMPLE = [each for each in FAULTS if each.name in ALWAYS] + random.Random(0).sample(
    [each for each in FAULTS if each.name not in ALWAYS and len(each.devices) == 1], 6
)
OTHERS = ["aarch64", "powerpc64", "armv7", "s390x", "i686", "powerpc", "riscv64"]


def assert_caught(lab, chosen, judge, seed=0):
    for group in by_setting(chosen):
        results = check_faults(lab, group, judge, seed)
        for fault in group:
            found = [each for each in results.findings if fault.name in each.functions]
            assert found, f"{fault.name} was missed"
            if fault.cause:
                (finding,) = found
                assert fnmatch.fnmatchcase(finding.cause, fault.cause), fault.name
            assert list(found[0].devices) == [fault.devices[-1]], fault.name


def assert_clean(results):
    assert [(each.title, each.message) for each in results.findings] == []
    assert results.verdict == "pass", results.gaps


def test_there_are_enough_of_each():
    assert len(FAULTS) >= 50
    assert len(CORRECT) >= 25


@pytest.mark.slow
def test_a_sample_of_faults_is_caught(lab):
    assert_caught(lab, SAMPLE, "twin")


@pytest.mark.exhaustive
@pytest.mark.parametrize(("judge", "seed"), [("twin", 0), ("python", 1), ("device", 2)])
def test_every_fault_is_caught(lab, judge, seed):
    fit = {"twin": FAULTS, "python": [each for each in FAULTS if each.reference]}
    assert_caught(lab, fit.get(judge) or [x for x in FAULTS if len(x.devices) > 1], judge, seed)


@pytest.mark.exhaustive
def test_each_passes_without_its_fault(lab):
    for group in by_setting(each for each in FAULTS if each.reference):
        assert_clean(check_faults(lab, group, "python", suffix="_ok"))


@pytest.mark.slow
def test_a_sample_of_correct_functions_raises_no_alarm(lab):
    names = ["dot_f32", "softmax", "gelu", "quantise", "variance_one_pass"]
    assert_clean(check_correct(lab, names, ["x86_64", "aarch64"], "device"))
    assert_clean(check_correct(lab, names, ["x86_64"], "python"))


@pytest.mark.slow
@pytest.mark.parametrize(("other", "seed"), [("i686", 18), ("aarch64", 25), ("aarch64", 55)])
def test_cancelling_terms_raise_no_alarm_in_a_long_sum_or_a_fused_product(lab, other, seed):
    assert_clean(check_correct(lab, ["variance_one_pass"], ["x86_64", other], "device", seed))


@pytest.mark.exhaustive
@pytest.mark.parametrize("seed", range(20))
def test_correct_functions_raise_no_alarm(lab, seed):
    devices = ["x86_64", OTHERS[seed % len(OTHERS)]]
    assert_clean(check_correct(lab, CORRECT, devices, "device", seed))


@pytest.mark.exhaustive
@pytest.mark.parametrize("seed", range(4))
def test_correct_functions_agree_with_numpy(lab, seed):
    assert_clean(check_correct(lab, CORRECT, ["x86_64"], "python", seed, (f"-DLANES={4**seed}",)))
