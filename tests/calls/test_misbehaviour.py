"""Whatever a subject does harms one case at most."""

import numpy as np
import pytest

import crossrig
from crossrig.calls import wire
from crossrig.calls.crashes import StackOverflow
from crossrig.core.errors import MemoryFault, UnusableReply
from tests.calls.fixtures import program, subject


@pytest.mark.parametrize(
    ("what", "kind", "words"),
    [
        ("segfault", crossrig.Crashed, "SIGSEGV"),
        ("overflow", StackOverflow, "SIGSEGV"),
        ("abort", crossrig.Crashed, "SIGABRT"),
        ("kill", crossrig.Crashed, "SIGKILL"),
        ("exit", crossrig.Crashed, "exited with status 0"),
        ("_exit", crossrig.Crashed, "exited with status 7"),
        ("hang", crossrig.Timeout, "within 2 s"),
        ("refuse", crossrig.CallError, r"bad \x1b[2J150"),
        ("status", crossrig.CallError, "status 42"),
        ("unsupported", crossrig.Unsupported, "does not support"),
        ("dtype", UnusableReply, "dtype that NumPy lacks"),
    ],
)
def test_the_case_is_named_and_the_others_are_answered(leased, lib, what, kind, words):
    cases = [(what if n == 150 else "", n) for n in range(400)]
    results = list(lib.options(timeout=2, errors="return").map("act", cases))
    error = results.pop(150)
    assert type(error) is kind
    assert f"act (case 150) on {leased.name}" in str(error)
    assert words in str(error)
    assert results == [n for n in range(400) if n != 150]


def test_map_raises_at_the_case_and_can_go_on(lib):
    results = lib.map("act", [("", 1), ("abort", 2), ("abort", 3), ("", 4)])
    assert next(results) == 1
    for case in (1, 2):
        with pytest.raises(crossrig.Crashed, match=f"case {case}") as caught:
            next(results)
        assert caught.value.signal == "SIGABRT"
    assert list(results) == [4]


def test_printing_and_reading_harm_nothing(lib, capsys):
    cases = [(("print", "read", "")[n % 3], n) for n in range(300)]
    assert list(lib.map("act", cases)) == list(range(300))
    assert "stdout \\x1b[31m3\n" in capsys.readouterr().err


def test_endless_printing_is_cut_off_and_still_times_out(lib, capsys):
    with pytest.raises(crossrig.Timeout):
        lib.options(timeout=1.5).call("act", "spew", 0)
    assert len(capsys.readouterr().err) < 1.1 * 2**20


def test_the_timeout_is_for_each_call_and_not_for_the_batch(lab):
    with lab.lease("x86_64") as device:
        lib = device.load(subject()).options(timeout=1.5)
        assert list(lib.map("nap", [100] * 20)) == [100] * 20


def test_calls_behind_a_crash_are_dropped_with_their_iterator(lib):
    replies = lib.replies([("act", ("abort", 0))] + [("tick", ())] * 100)
    assert isinstance(next(replies).error, crossrig.Crashed)
    replies.close()
    assert lib.call("tick") == 1


def test_state_that_died_with_the_runner_is_never_used_empty(lib):
    pinned = lib.pinned()
    assert pinned.call("tick") == 1
    replies = pinned.replies([("tick", ()), ("act", ("abort", 0)), ("tick", ())])
    assert [type(reply.error) for reply in replies] == [
        type(None),
        crossrig.Crashed,
        crossrig.Crashed,
    ]
    assert lib.call("tick") == 1
    with pytest.raises(crossrig.Crashed, match=r"state died with the runner.*SIGABRT"):
        pinned.call("tick")
    assert lib.pinned().call("tick") == 2


@pytest.mark.parametrize(
    ("where", "size", "offset", "words"),
    [
        ("output", 10, 10, "wrote past the end of output 0"),
        ("output", 64, 64, "past the end of output 0"),
        ("output", 0, 0, "past the end of output 0"),
        ("output", 10, 1000, "past the end of output 0"),
        ("output", 10, -1, "wrote before the start of output 0"),
        ("input", 10, 10, "wrote past the end of input 2"),
        ("input", 10, -64, "wrote before the start of input 2"),
        ("input", 10, 9, "changed its read-only input 2"),
        ("input", 1 << 20, 77_777, "changed its read-only input 2"),
    ],
)
def test_a_stray_write_is_caught(lib, where, size, offset, words):
    with pytest.raises(MemoryFault, match=words):
        lib.call("poke", where, offset, np.zeros(size, np.uint8))
    assert lib.call("poke", "output", 9, np.zeros(10, np.uint8))[9] == wire.POISON ^ 0x80


def test_a_read_past_a_blob_is_caught(lib):
    assert lib.call("peek", b"abc", 2) == ord("c")
    with pytest.raises(MemoryFault, match="past the end of input 0"):
        lib.call("peek", b"abc", 3)


def test_outputs_are_poisoned_even_where_the_last_call_left_the_answer(lib):
    zeros = np.zeros(5, np.uint8)
    lib.call("echo", zeros)
    assert lib.call("unwritten", zeros).tolist() == [wire.POISON] * 5


def test_a_program_with_no_runner_is_refused(leased):
    with pytest.raises(crossrig.Crashed, match=r"exited with status 0.*Device\.run"):
        leased.load(program(leased.target))
