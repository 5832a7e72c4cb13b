"""A reply that an earlier device gave is not judged again, and any other is."""

import pytest

from crossrig.diagnosis import playing
from crossrig.suites.broadcast.cases import KernelCases
from tests.broadcast.subjects import narrow
from tests.checking import check_parts, outcomes_of

pytestmark = pytest.mark.slow

ONE_ORDER = ["powerpc64", "powerpc"]


def check(lab, devices, fault=""):
    return check_parts(lab, devices, narrow(fault=fault), "broadcast", ["float32"])


def test_equal_replies_are_judged_once(lab, monkeypatch):
    judged, judge = [], playing.judge
    monkeypatch.setattr(playing, "judge", lambda *args: judged.append(1) or judge(*args))
    check(lab, ONE_ORDER[0])
    alone = len(judged)
    judged.clear()
    results = check(lab, ONE_ORDER)
    first, second = (outcomes_of(results, name) for name in ONE_ORDER)
    assert first == second
    assert 100 < alone < len(first)  # A reply that was foreseen needs no judging.
    assert alone <= len(judged) < alone + 0.02 * len(first)  # Large replies are not kept.


@pytest.mark.parametrize("bits", [32, 64], ids=["the later device", "the earlier device"])
@pytest.mark.parametrize(
    "fault",
    [
        "((unsigned char *)out)[70] ^= 64",
        'return crossrig_error(call, "no")',
        "return CROSSRIG_UNSUPPORTED",
        "out[total] = 0",
        "abort()",
    ],
)
def test_each_device_gets_the_outcomes_that_it_gets_alone(lab, bits, fault):
    fault = f"if (total == 48 && 8 * sizeof(void *) == {bits}) {fault}"
    together = check(lab, ONE_ORDER, fault)
    statuses = []
    for name in ONE_ORDER:
        alone = check(lab, name, fault)
        statuses.append([(each.case, each.status) for each in outcomes_of(together, name)])
        assert statuses[-1] == [(each.case, each.status) for each in outcomes_of(alone)]
    assert statuses[0] != statuses[1]


def test_the_same_bytes_in_the_other_byte_order_are_wrong(lab):
    swap = "((unsigned *)out)[i] = __builtin_bswap32(((unsigned *)out)[i])"
    fault = f"for (int i = 0; i < total && __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__; i++) {swap}"
    results = check(lab, ["x86_64", "powerpc64"], fault)
    assert {each.device for each in results.failures} == {"powerpc64"}


@pytest.mark.parametrize("fault", ["", "if (total == 48) abort()"])
def test_a_native_device_adds_its_own_cases_to_those_that_all_share(lab, monkeypatch, fault):
    made, make = [], KernelCases.small_cases
    monkeypatch.setattr(
        KernelCases, "small_cases", lambda *args: made.append(args[0].key) or make(*args)
    )
    results = check(lab, ["x86_64", "powerpc64"], fault)
    native, emulated = (
        [each.case for each in outcomes_of(results, name)] for name in ("x86_64", "powerpc64")
    )
    assert len(made) == len(set(made)) > 0
    assert set(emulated) < set(native)
    assert len(native) == len(set(native))
