import subprocess

import numpy as np
import pytest

import crossrig
from crossrig.calls.crashes import UndefinedBehaviour, explain_crash
from tests.subjects.support import BUILDS, C

SOURCE = C / "crashes.c"
DATA = b"x" * 400


def line_of(text):
    (number,) = (n for n, line in enumerate(SOURCE.read_text().splitlines(), 1) if text in line)
    return f"crashes.c:{number}"


def load(device, **options):
    return device.load(crossrig.build(SOURCE, target=device.target, **options)).options(
        errors="return"
    )


@pytest.mark.slow
@pytest.mark.parametrize(("target", "toolchain"), BUILDS)
def test_crashes_and_undefined_behaviour_name_their_place(lab, target, toolchain):
    with lab.lease(target) as device:
        lib = load(device, toolchain=toolchain)
        for export, signal, function, line in [
            ("store_to_null", "SIGSEGV", "store_to_null", "*nowhere = data[0]"),
            ("inlined", "SIGSEGV", "inlined", "*nowhere + data[0]"),
            ("aborts_later", "SIGABRT", "give_up", "abort();"),
            ("asserts", "SIGABRT", "asserts", "assert(data"),
            ("copy_to_null", "SIGSEGV", "copy_to_null", "memcpy(nowhere"),
            ("jump_to_null", "SIGSEGV", "jump_to_null", "no_function() +"),
        ]:
            error = lib.call(export, DATA)
            assert (error.signal, error.function) == (signal, function), error
            assert f"{function} ({line_of(line)})" in str(error)
        assert lib.call("recurse", DATA).function == "recurse"

        if target == "powerpc64":  # qemu lets it through, as on most targets.
            assert "survived" in str(lib.call("read_unaligned", DATA))
        error = load(device, toolchain=toolchain, sanitize=True).call("read_unaligned", DATA)
        assert isinstance(error, UndefinedBehaviour)
        assert (error.kind, error.function) == ("unaligned access", "read_unaligned")
        assert line_of("(const int64_t *)data") in str(error)


def test_other_undefined_behaviour_is_named_and_the_next_call_is_answered(lab):
    with lab.lease("powerpc") as device:
        lib = load(device, sanitize=True)
        assert lib.call("overflow", DATA).kind == "signed overflow in +"
        assert lib.call("wide_shift", DATA).kind == "shift out of range"
        assert lib.call("store_to_null", DATA).kind == "null pointer"
        assert "survived" in str(lib.call("overflow", b"\0"))


@pytest.mark.parametrize("target", ["x86_64", "powerpc64"])
def test_a_dynamic_artifact_names_its_function(lab, target):
    with lab.lease(target) as device:
        lib = load(device, link="dynamic", cflags="-fPIE -pie")
        assert lib.call("store_to_null", DATA).function == "store_to_null"
        assert lib.call("aborts_later", DATA).function == "give_up"


def test_crashes_with_threads_are_reported_and_do_not_hang(lab):
    artifact = crossrig.build(C / "threads.c", target="x86_64", cflags="-pthread")
    with lab.lease("x86_64") as device:
        lib = device.load(artifact).options(errors="return")
        assert lib.call("crash_in_threads").function == "store"
        assert "SIGABRT in free, called from free_twice" in str(lib.call("free_twice"))


def test_a_guard_page_names_the_buffer_and_the_function(lab):
    with lab.lease("x86_64") as device:
        error = load(device).call("overread", DATA)
    assert "past the end of input 0" in str(error)
    assert error.function == "overread"


def test_an_artifact_with_fewer_symbols_says_less(lab, tmp_path):
    built = crossrig.build(SOURCE, target="x86_64")
    with lab.lease("x86_64") as device:
        for option, ending in [("-g", "SIGSEGV in store_to_null"), ("-s", "with SIGSEGV")]:
            subprocess.run(["strip", option, built, "-o", tmp_path / option], check=True)
            error = device.load(tmp_path / option).options(errors="return").call("store_to_null", 0)
            assert str(error).partition(",")[0].endswith(ending)


@pytest.mark.parametrize(
    "report",
    [
        "",
        "SIGSEGV\nplaces 1 2",
        "SIGSEGV\nplaces ffff0000 0 0 0 0\nscanned zz ffffffffffffffff 1",
        "\x1b\nundefined",
    ],
)
def test_a_damaged_report_is_still_a_crash(report):
    error = explain_crash(report, crossrig.build(SOURCE, target="x86_64"), "f", "")
    assert isinstance(error, crossrig.Crashed)
    assert (error.function, "\x1b" in str(error)) == ("", False)


@pytest.mark.slow
@pytest.mark.parametrize(("target", "cpu"), [("powerpc", "750"), ("powerpc64", "970")])
def test_glibcs_sine_runs_on_an_emulated_older_powerpc(monkeypatch, target, cpu):
    monkeypatch.setenv("QEMU_CPU", cpu)
    with crossrig.Lab.open() as lab, lab.lease(target) as device:
        lib = device.load(crossrig.build(C / "libm.c", target=target, toolchain="gcc"))
        crossrig.assert_matches(lib.call("sines", np.float64(1)), np.sin(np.ones(3)), ulps=1)
        assert lib.options(errors="return").call("illegal").signal == "SIGILL"
