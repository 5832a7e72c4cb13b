"""What a finding says of devices rests on cases that those devices ran."""

import random
import re

import pytest

from crossrig.cases.suite import Job, Outcome
from crossrig.diagnosis import causes
from crossrig.diagnosis.sharing import DeviceFacts, traits_ruled_out, what_they_share
from crossrig_devices.targets import get_target
from tests.known.runs import judged

TARGETS = ["x86_64", "i686", "aarch64", "armv7", "powerpc", "powerpc64", "s390x"]
POOL = {"powerpc.1": "boards", "powerpc.2": "boards"}


def outcome(case, status, cause="negated", **measures):
    evidence = {"cause": [cause, cause], "measures": measures} if status == "failed" else None
    return Outcome(str(case), status, "", "f", "int8", evidence, "length", answered=True)


def random_run(draw):
    """Each device has some of two bugs, and may decline, give up on or never get some cases."""
    names = [*draw.sample(TARGETS, draw.randint(1, 5)), *POOL]
    bugs = {cause: set(draw.sample(range(12), 3)) for cause in ("negated", "shifted")}
    outcomes = {}
    for label in [*names, *(f"{name}+O3" for name in names if draw.random() < 0.3)]:
        own = [cause for cause in bugs if draw.random() < 0.35]
        cases = range(12)
        if (name := label.partition("+")[0]) in POOL:
            cases = range(6) if name.endswith("1") else range(6, 12)
        outcomes[label] = []
        for case in cases:
            cause = next((each for each in own if case in bugs[each]), None)
            status = draw.choices(["passed", "unsupported", "not_run"], [16, 2, 1])[0]
            outcomes[label].append(outcome(case, "failed" if cause else status, cause))
    return outcomes


def tags(label):
    target = get_target(re.split("[.+]", label)[0])
    return {*target.tags, "signed-char" if target.signed_char else "unsigned-char"}


def test_each_not_on_and_each_trait_rests_on_cases_that_passed():
    claims = spared = 0
    for seed in range(300):
        outcomes = random_run(random.Random(seed))
        results = judged(outcomes, "broadcast", pools=POOL)
        for finding in results.findings:
            cases = {
                it.case
                for label in finding.cells
                for it in outcomes[label]
                if it.status == "failed" and it.evidence["cause"][0] == finding.cause
            }
            for label in finding.spared_cells:
                cell = results.devices[label].cell
                peers = [name for name, row in results.devices.items() if row.cell == cell]
                own = {it.status for it in outcomes[label] if it.case in cases}
                met = {it.case: it.status for name in peers for it in outcomes[name]}
                assert "passed" in own, seed
                assert met[finding.cases[0]] == "passed", seed
                assert {met.get(case) for case in cases}.isdisjoint(["failed", "not_run"]), seed
                spared += 1
            if "+" in "".join(outcomes):
                continue
            if finding.shared in ("every device", "the only device"):
                assert set(finding.cells) == set(outcomes), seed
            assert not re.search(r"only powerpc\.", finding.shared), seed
            if claim := re.match(r"all (\S+), no (\S+?)(;|$)", finding.shared):
                assert all(claim[1] in tags(label) for label in finding.cells), seed
                lacking = {label for label in outcomes if claim[1] not in tags(label)}
                cleared = {results.devices[label].cell for label in finding.spared_cells}
                assert {results.devices[label].cell for label in lacking} <= cleared, seed
                claims += 1
    assert (spared > 500, claims > 10) == (True, True)


def test_a_pools_other_device_is_not_said_to_be_free_of_what_it_never_ran():
    outcomes = {
        "x86_64": [outcome(0, "passed"), outcome(1, "passed")],
        "powerpc.1": [outcome(0, "passed")],
        "powerpc.2": [outcome(1, "failed")],
    }
    (finding,) = judged(outcomes, "broadcast", pools=POOL).findings
    assert (finding.spared, finding.undecided) == (["x86_64"], ["powerpc.1"])


def test_a_variant_that_only_some_devices_have_adds_nothing_if_it_fails_alike():
    outcomes = {label: [outcome(0, "failed")] for label in ("x86_64", "x86_64+threads", "armv7")}
    assert [finding.shared for finding in judged(outcomes).findings] == ["every device"]


def test_the_judges_traits_count_though_it_is_not_judged():
    outcomes = {"x86_64": [], "s390x": [outcome(0, "failed")], "powerpc": [outcome(0, "passed")]}
    (finding,) = judged(outcomes, "models", job=Job(against="x86_64")).findings
    assert (finding.spared, finding.undecided) == (["powerpc"], [])
    assert finding.shared == "only s390x"


def test_valid_input_is_kept_apart_from_damaged_input_and_comes_first():
    crash = "crash-sigsegv-take"
    damaged = [outcome(case, "failed", crash, bad_input=True) for case in range(1, 9)]
    outcomes = {
        "x86_64": [outcome(0, "passed"), *damaged],
        "s390x": [outcome(0, "failed", crash), *damaged],
    }
    valid, invalid = judged(outcomes, "params").findings
    assert (list(valid.devices), "big-endian" in valid.shared) == (["s390x"], True)
    assert (invalid.bad_input, invalid.shared) == (True, "every device")


def test_an_error_of_rounding_is_not_put_down_to_char_or_byte_order():
    wrong = [outcome(0, "failed", "unknown", relative_error=1e-7)]
    (finding,) = judged({"x86_64": [outcome(0, "passed")], "powerpc": wrong}).findings
    assert finding.shared == "only powerpc"


@pytest.mark.parametrize(
    ("cause", "call", "named"),
    [
        (causes.UNKNOWN, "f(x=-1.0)", None),
        (causes.UNKNOWN, "f(x=nan)", "nan_to_int"),
        (causes.UNKNOWN, "f(x=3e+09)", "infinity_to_int"),
        (causes.UNKNOWN, "f(x=1e-40)", "flush_to_zero"),
        (causes.FUSED, "f(x=nan, y=1e-40)", None),
    ],
)
def test_a_trait_of_special_values_is_named_only_of_such_an_input(cause, call, named):
    theirs = {"nan_to_int": 0, "infinity_to_int": "INT_MAX", "flush_to_zero": True}
    failing = [DeviceFacts(name, name, theirs) for name in ("aarch64", "powerpc")]
    spared = [DeviceFacts("pc", "x86_64", dict.fromkeys(theirs, "other"))]
    ruled_out = traits_ruled_out(cause.key, call)
    phrase = what_they_share(failing, spared, cause.trait, ["float32"], ruled_out=ruled_out)
    assert phrase.startswith(f"all have {named} = " if named else "no one trait")
