"""`xfail_on`, `module_device` and a known-failures file, in a pytest run of its own."""

import pytest

from tests.support import free_port, write_lab

pytestmark = pytest.mark.slow
DEVICES = "--crossrig-device=x86_64", "--crossrig-device=powerpc"

HELD = """
import pytest
from hypothesis import given, settings, strategies as st

@pytest.fixture(scope="module")
def seen(module_device):
    return [module_device]

@settings(max_examples=3, deadline=None, derandomize=True, database=None)
@given(st.binary())
def test_with_hypothesis(module_device, data):
    assert module_device.put(data)

@pytest.mark.xfail_on("big-endian", reason="not ported")
def test_expected(module_device, seen):
    assert seen[0] is module_device and module_device.byteorder == "little"

@pytest.mark.xfail_on("32-bit", reason="mended since")
def test_mended(module_device):
    pass
"""


@pytest.mark.parametrize("workers", [[], pytest.param(["-n2"], marks=pytest.mark.exhaustive)])
def test_a_module_holds_a_device_and_expects_failures(pytester, workers):
    pytester.makepyfile(HELD)
    result = pytester.runpytest_subprocess(*DEVICES, *workers, "--crossrig-queue-timeout=60")
    result.assert_outcomes(passed=4, xfailed=1, failed=1)
    result.stdout.fnmatch_lines(["*XPASS(strict)* mended since", "3 ran on powerpc*1 xfailed"])


def test_an_absent_device_is_not_excused(pytester):
    dead = {"address": f"127.0.0.1:{free_port()}", "token_file": "token", "target": "powerpc"}
    (pytester.path / "token").write_text("x" * 32)
    lab = write_lab(pytester.path / "lab.toml", dead=dead)
    pytester.makepyfile("import pytest\n@pytest.mark.xfail_on('dead')\ndef test_it(device): 1 / 0")
    pytester.makefile(".toml", k='version = 1\n[[failure]]\nsuite = "pytest"\ncause = "*"')
    result = pytester.runpytest_subprocess(f"--crossrig-lab={lab}", "--crossrig-known=k.toml")
    result.assert_outcomes(errors=1)


def test_failures_are_recorded_excused_and_found_stale(pytester):
    def run(body, *flags):
        pytester.makepyfile(f"def test_it(device):\n    {body}")
        return pytester.runpytest_subprocess(*DEVICES, "--crossrig-known=k.toml", *flags)

    bug = "assert device.byteorder == 'little'"
    assert run(bug, "--crossrig-update-known").ret == 0
    assert '::test_it"\ndevice = "name=powerpc"' in (pytester.path / "k.toml").read_text()
    run(bug).assert_outcomes(passed=1, xfailed=1)
    run("assert not device").assert_outcomes(failed=2)  # Another assertion is another failure.
    known = pytester.path / "k.toml"
    known.write_text(known.read_text().partition("says")[0])
    unbounded = run(bug)
    assert unbounded.ret == 1
    unbounded.stdout.fnmatch_lines(["INCOMPLETE: *hold no limits*"])
    fixed = run("pass")
    assert fixed.ret == 1
    fixed.stdout.fnmatch_lines(["STALE: *test_it on powerpc*"])


SKIPPED = """
import crossrig, pytest

@pytest.mark.skip(reason="later")
def test_marked(device):
    pass

def test_in_its_body(device):
    pytest.skip("later")

def test_compared():
    crossrig.compare_devices(lambda device: 1)
"""


def test_the_summary_says_whether_any_test_ran_on_a_device(pytester):
    pytester.makepyfile(SKIPPED)
    result = pytester.runpytest_subprocess(DEVICES[0], "-k", "not compared")
    result.stdout.fnmatch_lines(["NO TEST RAN ON A DEVICE: 2 device tests skipped"])
    result = pytester.runpytest_subprocess(*DEVICES)
    result.stdout.fnmatch_lines(["1 ran on powerpc (powerpc, emulated)", "1 ran on x86_64 (*"])
    result.stdout.no_fnmatch_line("NO TEST RAN*")
