"""An entry holds what was seen: a worse or another failure in the same place is new."""

import json
import random
import sys
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import pytest

from crossrig.cases.case import FailedCall
from crossrig.cases.cell import Cell
from crossrig.cases.compare import wrong_values
from crossrig.cases.suite import Job, Outcome
from crossrig.check.case_filter import CaseFilter
from crossrig.check.case_trials import setup_of
from crossrig.check.known_cases import SeenCases
from crossrig.check.known_file import read_known
from crossrig.check.plan import Plan, PlannedDevice, Request
from crossrig.diagnosis.findings import Failure
from crossrig.diagnosis.measures import measure
from crossrig.lab.groups import DeviceGroup
from crossrig.lab.spec import Spec
from crossrig.reports import json_report, junit, terminal
from crossrig_devices.targets import get_target
from tests.known.runs import bug, judged, run


@pytest.fixture
def known(tmp_path):
    return tmp_path / "known.toml"


def function(known, share=0.25, seed=0, salt=0, measures=None, cause="unknown", **how):
    """600 seeded cases. Which of them fail depends on the seed and on `salt`, as on the bug."""
    draw, outcomes = random.Random(f"{seed} {salt}"), []
    for number in range(600):
        outcome = Outcome(f"f/{number}", "passed", "", "f", "int32", None, "seeded", (), True)
        if draw.random() < share:
            evidence = {"cause": [cause, "wrong"], "measures": measures or {}}
            outcome = outcome._replace(status="failed", evidence=evidence)
        outcomes.append(outcome)
    return judged({"x86_64": outcomes}, known=known, job=Job(seed=seed), **how)


def failed(name, message, cause="test-failed"):
    return Outcome(name, "failed", message, evidence={"cause": [cause, "a test fails"]})


def project(known, *outcomes, **how):
    return judged({"powerpc": list(outcomes)}, "tests", known, **how)


@pytest.mark.parametrize("share", [0.004, 0.05, 0.5, 0.95])
def test_the_same_bug_stays_known_under_every_seed(known, share):
    function(known, share, update=True)
    assert {function(known, share, seed).verdict for seed in range(30)} == {"pass"}


@pytest.mark.parametrize("seed", [0, 1])
def test_a_bug_that_spreads_is_new(known, seed):
    function(known, update=True)
    results = function(known, 0.6, seed)
    assert results.verdict == "fail"
    assert "WORSE: " in terminal.render(results)
    assert json.loads(json_report.render(results))["known"][0]["worse"]


def test_under_the_recorded_seed_other_cases_are_new_however_few(known):
    function(known, update=True)
    assert function(known, 0.01, salt=1).verdict == "fail"
    assert function(known, 0.1).verdict == "pass"  # Some of the same cases: it is partly fixed.
    known.write_text(known.read_text().partition("seen = ")[0] + 'seen = ""\n')
    assert function(known, 0.01, salt=1, update=True).verdict == "pass"
    assert read_known(known).entries[0].limits["seen"] == ("",)


def failing(known, numbers, suite="broadcast", category="length", total=3000, **how):
    """`numbers` has the cases that fail, by device."""
    evidence = {"cause": ["negated", "wrong"]}
    passed = [
        Outcome(f"f/{at}", "passed", "", "f", "int8", None, category, (), True)
        for at in range(total)
    ]
    outcomes = {
        device: [
            each._replace(status="failed", evidence=evidence) if at in own else each
            for at, each in enumerate(passed)
        ]
        for device, own in numbers.items()
    }
    return judged(outcomes, suite, known, **how)


@pytest.mark.parametrize("count", [1, 150, 5000])
def test_one_further_case_is_always_new(known, count):
    cases = set(range(count))
    failing(known, {"powerpc": cases}, total=count + 1, update=True)
    (entry,) = read_known(known).entries
    seen = SeenCases(Job(), {"powerpc": "powerpc"}, lambda _: False)
    old = [Failure("powerpc", "broadcast", Outcome(f"f/{at}", "failed")) for at in cases]
    new = [Failure("powerpc", "broadcast", Outcome(f"g/{at}", "failed")) for at in range(3000)]
    assert list(seen.others(entry, old)) == []
    named = {each.outcome.case for found, _ in seen.others(entry, new) for each in found}
    unnamed = [each for each in new if each.outcome.case not in named]
    assert len(unnamed) <= (30 if count > 1000 else 0)
    for each in unnamed[:3]:  # The filter takes it for an old one, and the count tells.
        assert list(seen.others(entry, [*old, each]))


def test_a_case_that_now_fails_on_a_further_device_is_new(known):
    failing(known, {"powerpc": {1, 2}, "s390x": {2, 3}}, update=True)
    assert failing(known, {"powerpc": {1}, "s390x": {2, 3}}).verdict == "pass"
    assert failing(known, {"powerpc": {1, 3}, "s390x": {2, 3}}).verdict == "fail"
    assert failing(known, {"powerpc": {1, 2}}).verdict == "pass"
    assert failing(known, {"powerpc": {1, 4}}).verdict == "fail"


def test_the_failed_cases_are_compared_though_an_edit_changes_the_steered_inputs(known):
    failing(known, {"powerpc": {1}}, "functions", "seeded", update=True)
    job = Job(steered=(("f", "other inputs"),))
    assert failing(known, {"powerpc": {2}}, "functions", "seeded", job=job).verdict == "fail"
    assert failing(known, {"powerpc": {2}}, "functions", "seeded steered").verdict == "pass"


@pytest.mark.parametrize(
    ("name", "had", "alike", "worse"),
    [
        ("slowdown", 2.0, 2.4, 8.0),
        ("relative_error", 1e-6, 3e-6, 0.5),
        ("absolute_error", 1, 2, 4096),
        ("wrong_share", 0.1, 0.15, 1.0),
    ],
)
def test_answers_that_are_further_off_are_new(known, name, had, alike, worse):
    function(known, measures={name: had}, update=True)
    assert function(known, seed=1, measures={name: alike}).verdict == "pass"
    assert name.replace("_", " ") in function(known, measures={name: worse}).reviews[0].why_worse
    assert function(known, measures={name: worse}).verdict == "fail"


def test_an_update_raises_the_limits_in_place_and_then_changes_nothing(known):
    function(known, update=True)
    assert "0 added" in function(known, 0.9, update=True).known_update
    assert len(read_known(known).entries) == 1
    assert function(known, 0.9, seed=2).verdict == "pass"
    for seed in 0, 3:
        assert "no change" in function(known, 0.9, seed, update=True).known_update


def test_a_rerun_does_not_excuse_what_was_beyond_the_limits(known):
    function(known, update=True)
    case = function(known, 1.0, seed=1).failures[0].outcome.case
    chosen = CaseFilter(
        report="r.json", failed={"functions": {case}}, failed_on={"x86_64": {("functions", case)}}
    )
    assert function(known, 1.0, seed=1, case_filter=chosen).verdict == "fail"


def test_a_file_of_version_1_matches_but_is_no_pass_until_it_is_upgraded(known):
    entry = '[[failure]]\nsuite = "functions"\ncause = "lost-tail"  # Ours.\n'
    known.write_text(f"version = 1\n{entry}")
    results = function(known, cause="vector-tail")
    assert (results.verdict, results.failures) == ("incomplete", [])
    assert "hold no limits" in terminal.render(results)
    assert function(known, cause="vector-tail", update=True).verdict == "pass"
    assert known.read_text().startswith(f"version = 2\n{entry}failing_share = ")
    assert function(known, 1.0, seed=1, cause="vector-tail").verdict == "fail"


@pytest.mark.parametrize(
    ("limits", "verdict"),
    [("", "incomplete"), ("wrong_share = 0.1", "incomplete"), ("failing_share = 1", "pass")],
)
def test_a_typed_entry_passes_only_if_it_says_how_far_the_bug_may_spread(known, limits, verdict):
    known.write_text(f'version = 2\n[[failure]]\nsuite = "functions"\ncause = "*"\n{limits}')
    assert function(known).verdict == verdict


@pytest.mark.parametrize(("limits", "verdict"), [("", "incomplete"), ('says = "*"', "pass")])
def test_a_typed_entry_for_a_test_passes_only_if_it_has_what_that_may_say(known, limits, verdict):
    known.write_text(f'version = 1\n[[failure]]\nsuite = "tests"\ncause = "*"\n{limits}')
    assert project(known, failed("t", "exited with status 1")).verdict == verdict


def test_an_entry_for_a_flaky_test_holds_only_if_a_retry_passes(known):
    causes = '["test-flaky", "test-failed"]'
    known.write_text(f'version = 1\n[[failure]]\nsuite = "tests"\ncase = "t"\ncause = {causes}\n')
    assert project(known, failed("t", "passed when tried again", "test-flaky")).verdict == "pass"
    assert project(known, Outcome("t", "passed")).verdict == "pass"
    assert project(known, failed("t", "exited with status 1")).verdict == "fail"


GO = "failed\n--- FAIL: TestA\n  --- FAIL: TestA/one (0.01s)\n    a_test.go:12: got 1, want 2"


@pytest.mark.parametrize(
    ("message", "verdict"),
    [
        (GO.replace("0.01s", "3.20s").replace(":12:", ":47:"), "pass"),
        (GO + "\n  --- PASS: TestA/two (0.00s)", "pass"),
        (GO + "\n    a_test.go:20: row 2 has 7", "fail"),
        (GO + "\n    a_test.go:20: got 1, want 2", "fail"),
        (GO + "\n  --- FAIL: TestA/two (0.00s)", "fail"),
        (GO.replace("got 1", "got 16777216"), "fail"),
        (GO.replace("failed", "exited with status 2"), "fail"),
    ],
)
def test_a_test_that_fails_in_a_further_way_is_new(known, message, verdict):
    project(known, failed("p::TestA", GO), update=True)
    assert project(known, failed("p::TestA", message)).verdict == verdict
    assert project(known, failed("p::TestA", message), update=True).verdict == "pass"
    assert len(read_known(known).entries) == 1


@pytest.mark.parametrize(("rows", "verdict"), [(1, "pass"), (2, "pass"), (3, "fail")])
def test_a_line_that_is_printed_more_often_is_new(known, rows, verdict):
    def said(count, value):
        lines = [f"row {at}: {value} vs 2.5" for at in range(count)]
        return failed("t", "\n".join(["exited with status 1", *lines, "FAILED"]))

    project(known, said(2, "2.501"), update=True)
    assert project(known, said(rows, "-1e+09")).verdict == verdict


@pytest.mark.parametrize("seed", [0, 1])
def test_many_failures_that_lack_an_entrys_cause_are_new(known, seed):
    function(known, cause="not-swapped", update=True)
    results = function(known, seed=seed, cause="unknown")
    assert (results.verdict, results.total("known")) == ("fail", 0)
    assert function(known, 0.02, seed=1, cause="unknown").verdict == "pass"


@pytest.mark.parametrize(
    ("other", "verdict"),
    [
        ("exited with status 1\nno data at 0x10020 on powerpc after 0.9 s", "pass"),
        ("exited with status 2\nno data at 0x10020 on powerpc after 0.9 s", "fail"),
        ("exited with status 1\nwrong byte order", "fail"),
    ],
)
def test_only_differences_sets_aside_only_what_fails_alike(other, verdict):
    own = "exited with status 1\nno data at 0x7f0012345678 on x86_64 after 0.1 s"
    outcomes = {"x86_64": [failed("t", own)], "powerpc": [failed("t", other)]}
    assert judged(outcomes, "tests", only_differences=True).verdict == verdict


def crashed_test(printed="", **evidence):
    crash = failed("t", f"was killed by SIGSEGV{printed}", "test-crashed")
    return [crash._replace(evidence={**crash.evidence, **evidence})]


@pytest.mark.parametrize(
    ("crash", "verdict"),
    [
        (crashed_test(), "incomplete"),
        (crashed_test("\nlog.c:12: starting"), "incomplete"),
        (crashed_test(crash_site=["parse (t.c:3)"]), "pass"),
        (crashed_test("\nt: t.c:3: main: Assertion `n' failed."), "pass"),
        (crashed_test("\nAssertion failed: n (t.c: main: 3), file t.c, line 3"), "pass"),
        (crashed_test("\nFatal Python error: Segmentation fault"), "pass"),
    ],
)
def test_a_known_crash_of_a_test_needs_its_place_or_a_wildcard(known, crash, verdict):
    known.unlink(missing_ok=True)
    assert judged({"powerpc": crash}, "tests", known, update=True).verdict == verdict
    assert judged({"powerpc": crash}, "tests", known).verdict == verdict
    known.write_text(known.read_text().replace("a function that was not found", "*"))
    assert judged({"powerpc": crash}, "tests", known).verdict == "pass"


def test_a_known_crash_in_a_helper_excuses_none_from_another_caller(known):
    late, early = (
        {"x86_64": crashed_test(crash_site=["get (t.c:1)", f"{x} (t.c:2)"])} for x in "le"
    )
    known.unlink(missing_ok=True)
    assert judged(late, "tests", known, update=True).verdict == "pass"
    assert judged(early, "tests", known).verdict == "fail"


def test_a_crash_in_a_stripped_artifact_is_neither_known_nor_alike(known):
    known.unlink(missing_ok=True)
    results = run(bug("crash-sigsegv"), known=known, update=True)
    assert results.verdict == "incomplete"
    assert 'cause = "crash-sigsegv*"' in results.gaps[0].message
    known.write_text(known.read_text().replace('"crash-sigsegv"', '"crash-sigsegv*"', 1))
    assert run(bug("crash-sigsegv"), known=known).verdict == "pass"
    for cause, verdict in [("crash-sigsegv", "fail"), ("crash-sigsegv-add", "pass")]:
        everywhere = bug(cause, on="x86_64 powerpc powerpc64")
        assert run(everywhere, only_differences=True).verdict == verdict


@pytest.mark.parametrize(("line", "verdict"), [(3, "pass"), (4, "fail")])
def test_only_differences_compares_the_lines_at_which_a_test_crashes(line, verdict):
    sites = {"x86_64": "parse (t.c:3)", "powerpc": f"parse (t.c:{line})"}
    outcomes = {device: crashed_test(crash_site=[site]) for device, site in sites.items()}
    assert judged(outcomes, "tests", only_differences=True).verdict == verdict


def test_a_pools_crash_is_run_again_on_the_device_that_had_it():
    group, target = DeviceGroup("boards", (Spec("a"), Spec("b"))), get_target("powerpc")
    devices = [PlannedDevice(name, "boards", "boards", target, True) for name in "ab"]
    plan = Plan(Request(Job()), devices=devices, cells=[Cell(group, target)])
    setup = setup_of(plan, "b")
    assert ([spec.name for spec in setup.cell.group.specs], setup.emulated) == (["b"], True)


@pytest.mark.parametrize(
    ("printed", "verdict"),
    [("", "fail"), ("\nlog.c:12: starting", "fail"), ("\nt.c:3: assertion", "pass")],
)
def test_only_differences_sets_a_crash_aside_only_if_it_says_where(printed, verdict):
    crash = [failed("t", f"was killed by SIGABRT{printed}", "test-crashed")]
    results = judged({"x86_64": crash, "powerpc": crash}, "tests", only_differences=True)
    assert results.verdict == verdict


def test_only_differences_looks_past_the_first_wrong_element():
    def wrong(checksum):
        evidence = {"cause": ["unknown", ""], "measures": {"checksum": checksum}}
        return [Outcome("f/0", "failed", "y[0] is 7", "f", "int8", evidence, answered=True)]

    assert judged({"x86_64": wrong(1), "powerpc": wrong(2)}, only_differences=True).failures


def test_wrong_floats_are_alike_only_if_their_later_elements_are():
    def checksum(*values):
        actual, expected = np.float32(values), np.ones(3, "f4")
        mismatch = wrong_values(actual, expected, actual != expected)
        return measure(FailedCall(SimpleNamespace(expect=None), mismatch))["checksum"]

    assert checksum(7, 2, 1) == checksum(7, 2.0000002, 1)
    assert len({checksum(7, *rest) for rest in [(2, 1), (1, 2), (3, 1), (-2, 1), (np.nan, 1)]}) == 5


@pytest.mark.parametrize("own", [[Outcome("b", "unsupported")], []], ids=["skipped", "absent"])
def test_a_test_that_one_device_does_not_run_is_a_gap_until_it_is_known(known, own):
    both = [Outcome("a", "passed", evidence={"seconds": 1.5}), Outcome("b", "passed")]
    outcomes = {"x86_64": both, "powerpc": [both[0], *own]}
    results = judged(outcomes, "tests")
    assert (results.verdict, [gap.device for gap in results.gaps]) == ("incomplete", ["powerpc"])
    assert ElementTree.fromstring(junit.render(results)).find("*/testcase").get("time") == "1.500"
    assert judged(outcomes, "tests", known, update=True).verdict == "pass"
    assert judged(outcomes, "tests", known).total("known") == 0
    assert judged({"x86_64": both, "powerpc": both}, "tests", known).reviews[0].stale


@pytest.mark.parametrize("one_entry", [False, True])
@pytest.mark.parametrize("status", ["failed", "passed"])
def test_the_work_grows_with_the_entries_and_not_their_square(known, status, one_entry):
    def calls_for(count):
        names = [f"t::{number}" for number in range(count)]
        lists = [names] if one_entry else [[name] for name in names]
        entry = '[[failure]]\nsuite = "tests"\ncause = "test-failed"\ncase = {}\n'
        known.write_text("version = 2\n" + "".join(entry.format(json.dumps(x)) for x in lists))
        outcomes = [failed(name, "not ok")._replace(status=status) for name in names]
        calls = []
        sys.setprofile(lambda *_: calls.append(None))
        try:
            project(known, *outcomes)
        finally:
            sys.setprofile(None)
        return len(calls)

    calls_for(2)  # The first call loads the suites.
    assert calls_for(200) < 5 * calls_for(50)
