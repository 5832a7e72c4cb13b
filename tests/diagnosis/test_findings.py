import json
import random
from dataclasses import replace

import numpy as np
import pytest

from crossrig.cases.case import Case, FailedCall, Survives
from crossrig.cases.compare import compare
from crossrig.cases.suite import Job, Outcome
from crossrig.diagnosis import causes
from crossrig.diagnosis.example import error_map
from crossrig.diagnosis.findings import DeviceFacts, Failure, findings, save_replays
from crossrig.diagnosis.sharing import what_they_share
from tests.checking import check_parts
from tests.planted.planting import KERNELS, SUBJECT
from tests.support import BUILT_IN


def facts(names):
    return [DeviceFacts(name, name) for name in names]


@pytest.mark.slow
def test_thousands_of_failures_read_as_two_findings(lab, tmp_path):
    right = "value a = get(j->data[0], j->in, x), b = get(j->data[1], j->in, y);"
    wrong = right + "if (j->in == I8) { a.u = (uint64_t)(char)a.u; b.u = (uint64_t)(char)b.u; }"
    tail = "for (; i < j->total; i++) one(j, i, i, i, i);"
    source = (SUBJECT / "engine.c").read_text().replace(right, wrong)
    (tmp_path / "engine.c").write_text(source.replace(tail, f"if (j->in != U16) {tail}"))
    job = Job(subjects=(str(tmp_path / "engine.c"), KERNELS[1]), cflags=(f"-I{SUBJECT}",))
    devices = ["x86_64", "aarch64"]
    results = check_parts(lab, devices, job, "broadcast", ["int8", "uint16"])
    failures = results.failures
    assert len(failures) > 4000

    found = results.findings
    assert {each.cause: each.shared for each in found} == {
        "unsigned-char": "all unsigned-char, no signed-char",
        "unwritten": "every device",
    }
    assert sum(each.count for each in found) == len(failures)
    for finding in found:
        assert finding.example["shrunk"]
        assert len(finding.example["rows"]) == 1
        assert json.loads(json.dumps(finding.to_json()))["cause"] == finding.cause
    assert all(path.stat().st_size < 2000 for path in save_replays(found, tmp_path / "found"))
    random.Random(0).shuffle(failures)
    assert replace(results, failures=failures).findings == found


def test_failures_with_no_evidence_are_grouped_by_their_wording(tmp_path):
    messages = ["output 'y' is off by 0.5", "output 'z' is off by 12", "the model did not load"]
    failures = [
        Failure("armv7", "models", Outcome(str(at), "failed", text))
        for at, text in enumerate(messages)
    ]
    found = findings(failures, facts(["armv7"]))
    assert [(each.count, each.message) for each in found] == [(2, messages[0]), (1, messages[2])]
    assert save_replays(found, tmp_path / "none") == [None, None]
    assert not (tmp_path / "none").exists()


@pytest.mark.parametrize(
    ("failing", "text"),
    [
        ("powerpc64 powerpc", "all big-endian, no little-endian"),
        ("powerpc armv7", "all 32-bit, no 64-bit"),
        ("powerpc64 powerpc aarch64 armv7", "all unsigned-char, no signed-char"),
        ("powerpc", "all that are both big-endian and 32-bit, and no other"),
        ("aarch64", "only aarch64"),
        ("x86_64 powerpc", "no one trait sets them apart"),
        (" ".join(BUILT_IN), "every device"),
    ],
)
def test_what_failing_devices_share(failing, text):
    spared = [name for name in BUILT_IN if name not in failing.split()]
    assert what_they_share(facts(failing.split()), facts(spared)) == text


def test_of_traits_that_divide_alike_the_causes_own_is_shown():
    failing, spared = facts(["powerpc"]), facts(["x86_64"])
    assert what_they_share(failing, spared).count("; also ") == 2
    assert what_they_share(failing, spared, "byteorder") == "all big-endian, no little-endian"


@pytest.mark.parametrize(
    ("shape", "wrong", "cells"),
    [
        ((), (), ["9"]),
        ((2, 3), (1, 2), ["000", "009"]),
        ((66,), 65, ["0" * 64, "09" + " " * 62]),
        ((2, 128), (0, 127), ["0" * 63 + "5", "0" * 64]),
    ],
)
def test_the_map_shows_where_errors_lie(shape, wrong, cells):
    expected, actual = np.zeros(shape), np.zeros(shape)
    actual[wrong] = 1
    assert (
        error_map(FailedCall(Case("", "", (), Survives()), compare(actual, expected)))["cells"]
        == cells
    )


def test_one_unaligned_read_is_one_finding_as_a_sigbus_and_as_a_check():
    def failure(device, cause):
        outcome = Outcome("case", "failed", "", "load", evidence={"cause": list(cause)})
        return Failure(device, "params", outcome)

    failures = [
        failure("armv7", causes.crash("SIGBUS", "load")),
        failure("x86_64", causes.undefined_behaviour("unaligned access", "load")),
        failure("x86_64", causes.undefined_behaviour("unaligned access", "save")),
    ]
    found = findings(failures, facts(["armv7", "x86_64"]))
    assert [sorted(each.devices) for each in found] == [["armv7", "x86_64"], ["x86_64"]]
