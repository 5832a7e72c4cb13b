"""No part of what a function does goes unjudged: its buffers, its pointer, its small inputs."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import crossrig
from tests.functions.support import by_function, check
from tests.functions.test_commands import run_standalone
from tests.support import sampled

pytestmark = pytest.mark.slow

SOURCE = Path(__file__).with_name("untested.c")
DEVICES = ["x86_64", "powerpc"]
SHORT = {"sizes": {"n": [0, 40]}}
MAP = "(x[n], y[n], n)"
MIX = {"call": "mix(bytes[2 * n], n, seed)", "reference": "mix_plain"}


def first_negative(x):
    return int(np.argmax(x < 0)) if (x < 0).any() else None


def size_name(x):
    return "negative" if x < 0 else "some" if x else None


def wide(x):
    return np.asarray(x, np.float64)


BETWEEN_DEVICES = [
    {"call": "negate_in_place(x[n], n)"},
    MIX,
    {"call": "first_negative(x[n], n)"},
    {"call": "first_negative(x[n], n)", "name": "by_index", "reference": first_negative},
    {"call": f"copy_to_end{MAP}", "reference": lambda x: x},
    {"call": f"copy_to_end{MAP}", "name": "by_name", "reference": lambda x, n: ({"y": n}, x)},
    {"call": f"signs{MAP}"},
    {"call": "count_nonzero(x[n], n)"},
    {"call": "size_name(x)", "sizes": {}},
    {"call": "size_name(x)", "name": "by_text", "reference": size_name, "sizes": {}},
    {"call": f"copy_and_tell{MAP}"},
    {"call": "replace_returns(text[n], n)", "sizes": {"n": [0, 300]}},
    {"call": "spread_bytes(x[n], n, z[2 * n]); unpad_and_spoil(z, n, y[n])", "name": "spoils"},
]
UNSTABLE = [
    {"call": f"exp_less_one{MAP}", "reference": lambda x: np.expm1(wide(x)), **SHORT},
    {"call": "versine(x)", "reference": lambda x: 2 * np.sin(x / 2) ** 2},
    {
        "call": "hypot_less_x(x)",
        "reference": lambda x: np.exp(-np.arcsinh(wide(x))),
    },
]


def short(tables):
    return [SHORT | table for table in tables]


@pytest.fixture(scope="module")
def found(lab):
    return by_function(check(lab, DEVICES, SOURCE, *short(BETWEEN_DEVICES), cflags=("-DFAULT",)))


def test_each_fault_fails_on_just_its_device(found):
    assert len(found) == len(BETWEEN_DEVICES)
    assert {device for finding in found.values() for device in finding.devices} == {"powerpc"}


def test_a_fault_that_the_reference_shares_says_so(found):
    assert found["mix"].cause == "not-swapped"
    assert "compare_devices = false" in " ".join(found["mix"].notes)


def test_a_pointer_is_shown_as_a_place(found):
    assert (
        found["first_negative"].example["message"] == "it returns byte 8 of x, expected byte 6 of x"
    )
    assert "it returns NULL, expected byte 1 of y" in found["by_name"].example["message"]


def test_returned_text_is_compared_and_shown(found):
    assert found["copy_and_tell"].example["message"] == (
        'it returns the text "no", expected the text "ok"'
    )
    assert 'a text that starts with "nega"' in found["size_name"].example["message"]


def test_what_could_not_be_compared_is_no_pass(lab):
    tables = [
        {"call": f"copy_and_look_up{MAP}"},
        {"call": "first_copied(x[n], n)"},
        {"call": "decode_header(bytes[n], n, length[1])"},
        {"call": "validate(bytes[n], n)"},
        {"call": f"k = keeps_none{MAP}", "expect": "y[:k] == x[:k]"},
        {"call": f"k = keeps_none{MAP}", "name": "sums", "expect": "sum(y[n:]) == k"},
        {"call": f"k = keeps_none{MAP}", "name": "fine", "expect": "y[k:] == -1 - x"},
    ]
    blocks = {"call": "block_copy(x[BLOCK], y[BLOCK])", "reference": "block_copy_plain"}
    results = check(lab, DEVICES, SOURCE, *short(tables), blocks)
    assert (results.verdict, results.findings) == ("incomplete", [])
    gaps = " ".join(gap.message for gap in results.gaps)
    for name in ("copy_and_look_up", "first_copied"):
        assert f"{name} returns a pointer to data" in gaps
    for name in ("decode_header", "validate"):
        assert f"{name} gave only answers" in gaps
    assert "of keeps_none, x[:k]" in gaps
    assert "of sums, y[n:] had no element" in gaps
    assert "block_copy has other types or extents" in gaps
    assert "fine" not in gaps


def test_a_flushed_input_is_named_with_its_key(found):
    assert found["signs"].cause == found["count_nonzero"].cause == "flushed-to-zero"
    assert "`extremes = false`" in " ".join(found["signs"].notes)


@pytest.mark.parametrize("name", ["negate_in_place", "first_negative", "size_name"])
def test_the_standalone_file_agrees(found, tmp_path, name):
    (tmp_path / "repro.c").write_bytes(found[name].files["repro.c"])
    assert run_standalone(tmp_path).stdout.endswith("WRONG\n")
    assert run_standalone(tmp_path, lambda line: line.replace("-DFAULT", "")).stdout.endswith(
        "ok\n"
    )


@pytest.mark.parametrize("seed", sampled(range(20), 0, [0]))
def test_without_their_faults_they_pass(lab, seed):
    others = [{"call": f"writes_first{MAP}"}, {"call": "angle_between(a[n], b[n], n)"}]
    others.append({"call": "pad_bytes(x[n], n, z[2 * n]); unpad_bytes(z, n, y[n])"})
    results = check(lab, DEVICES, SOURCE, *short(BETWEEN_DEVICES + others), *UNSTABLE, seed=seed)
    assert (results.verdict, results.findings) == ("pass", [])
    notes = [note for note in results.devices["powerpc"].notes if "inout" in note]
    assert sorted(notes) == [
        "negate_in_place reads x, so that was taken as inout",
        "replace_returns reads text, so that was taken as inout",
    ]


def test_keys_accept_what_is_meant(lab):
    tables = [MIX | {"compare_devices": False}, {"call": f"signs{MAP}", "extremes": False}]
    tables.append(UNSTABLE[0] | {"tolerance": {"rtol": 1e-5, "atol": 1e-6}})
    assert check(lab, DEVICES, SOURCE, *short(tables), cflags=("-DFAULT",)).verdict == "pass"


def test_an_unstable_formula_fails_against_a_reference(lab):
    found = by_function(check(lab, "x86_64", SOURCE, *UNSTABLE, cflags=("-DFAULT",)))
    assert found["exp_less_one"].cause == found["versine"].cause == "unstable-formula"
    for finding in (found["exp_less_one"], found["hypot_less_x"]):
        assert "`tolerance = " in " ".join([finding.advice, *finding.notes])


def test_an_unstable_reference_does_not_blame_the_function(lab):
    table = UNSTABLE[0] | {"reference": lambda x: np.exp(x) - 1}
    assert check(lab, "x86_64", SOURCE, table).verdict == "pass"


def test_a_call_gives_a_lone_pointer_as_an_index(lab):
    function = crossrig.Function("first_negative(x[n], n)", SOURCE)
    with lab.lease("x86_64") as device:
        assert [function(device, x) for x in ([4, 5, -1], [4])] == [2, None]


READ_KINDS_IN_THREADS = """
import sys, types
from concurrent.futures import ThreadPoolExecutor
from clang import cindex
from crossrig.subjects.functions.prototypes import _kind

sys.setswitchinterval(1e-6)
nodes = [types.SimpleNamespace(kind=kind) for kind in cindex.CursorKind.get_all_kinds()]
with ThreadPoolExecutor(8) as threads:
    names = list(threads.map(lambda _: [_kind(node) for node in nodes], range(8)))
assert all("FUNCTION_DECL" in each for each in names)
"""


def test_threads_can_read_libclangs_kinds_at_once():
    subprocess.run([sys.executable, "-c", READ_KINDS_IN_THREADS], check=True)
