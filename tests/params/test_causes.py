"""A loader's faults are told apart, and none is told twice."""

from pathlib import Path
from types import SimpleNamespace

from crossrig.cases.suite import Job, Outcome
from crossrig.check.known import describe
from crossrig.check.known_file import parse
from crossrig.check.known_update import _new_entries
from crossrig.diagnosis.causes import REFUSED
from crossrig.diagnosis.findings import Failure, findings
from crossrig.diagnosis.sharing import DeviceFacts
from crossrig.params.tensor import quoted
from crossrig.suites.params.samples import NAMES
from crossrig.suites.params.wording import invalid_file, refusal


def failure(device, category, cause):
    evidence = {"cause": list(cause), "notes": []}
    outcome = Outcome(category, "failed", "", "load_params_tvm", "float32", evidence, category)
    return Failure(device, "params", outcome)


def test_names_do_not_change_the_cause_of_an_invalid_file():
    names = ["w", "a. b", "a (b): c", "it's", "'\"\\", *NAMES.values()]
    causes = {
        invalid_file(f"it is not a valid safetensors file: tensor {quoted(name)} follows a hole")
        for name in names
    }
    assert [each.title for each in causes] == ["saves an invalid file: tensor ... follows a hole"]


def test_names_types_and_numbers_do_not_change_a_refusals_cause():
    names = ["w", "w0", "a", "bias", " a b ", "z/a", NAMES["non-ascii"], NAMES["long"]]
    causes = {
        refusal(f"tensor {quote}{name}{quote} of type {kind} has {size} bytes, and ends late")
        for name in names
        for quote in ("", "'", "`")
        for kind, size in (("F32", 12), ("bool", "4,096"), ("int8", -1))
    }
    assert [each.title for each in causes] == [
        'refuses valid input, saying "tensor ... of type ... has ... bytes"'
    ]
    assert refusal("-22").title == "refuses valid input"


def test_refusals_in_different_words_are_one_finding_only_if_they_share_a_class():
    empty, order, short = map(refusal, ["it is empty", "out of order", "too short"])
    failures = [failure("a", "edge shapes", empty)] * 2 + [failure("a", "edge shapes", short)]
    found = findings([*failures, failure("a", "dialects", order)], [])
    assert [(each.title, each.count) for each in found] == [(empty.title, 3), (order.title, 1)]
    assert {each.cause for each in found} == {REFUSED.key}


def test_a_device_that_loads_nothing_is_not_said_to_be_spared():
    devices = [DeviceFacts("a", "x86_64"), DeviceFacts("b", "s390x", failed={("params", "names")})]
    (finding,) = findings([failure("a", "names", REFUSED)], devices)
    assert finding.spared == []
    assert "endian" not in finding.shared


def test_a_known_failure_can_be_of_a_case_with_no_dtype():
    """Most damage to a header has none."""
    text = 'version = 1\n[[failure]]\nsuite = "params"\ncause = "*"\ndtype = ""\n'
    (entry,) = parse(text, Path("known.toml"))
    assert entry.allows("dtype", "")
    assert not entry.allows("dtype", "float32")
    assert describe(entry) == "params (no dtype): *"


def test_refusals_in_different_words_are_recorded_with_their_own_reasons():
    empty, order = refusal("it is empty"), refusal("out of order")
    failures = [failure("a", "edge shapes", empty), failure("a", "dialects", order)]
    tables = _new_entries(failures, [SimpleNamespace(name="a", pool="", variant="")], Job(), [])
    reasons = {table["class"]: table["reason"] for table in tables}
    assert reasons == {"edge shapes": empty.title, "dialects": order.title}
