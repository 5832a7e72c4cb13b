"""pytest runs that touch no device, or not those asked for, must not exit 0."""

import pytest

import crossrig
from tests.support import write_lab

pytestmark = pytest.mark.slow

LOCAL = {"via": "local"}
ALLOW = "--crossrig-allow-missing"


@pytest.fixture
def run(pytester):
    def run(tests, *args):
        pytester.makepyfile(test_user=f"import os, crossrig, pytest\n{tests}")
        return pytester.runpytest_subprocess(*args)

    return run


def test_compare_devices_uses_the_runs_lab_and_devices(run, pytester):
    write_lab(pytester.path / "lab.toml", a=LOCAL, b=LOCAL, c=LOCAL)
    tests = """
def names(**keywords): return list(crossrig.compare_devices(lambda device: 1, **keywords))
def test_default(): assert names() == ["a", "b"]
def test_fixture(crossrig_lab): assert names(lab=crossrig_lab) == ["a", "b"]
@pytest.mark.device("a")
def test_while_one_is_held(device): assert names() == ["a", "b"]
def test_not_chosen():
    with pytest.raises(crossrig.DeviceUnavailable, match="chose none"): names(devices=["a", "c"])
@pytest.mark.xfail
def test_expected_to_fail(device): assert False
"""
    result = run(tests, "--crossrig-lab=lab.toml", "--crossrig-device=a,b")
    result.assert_outcomes(passed=4, xfailed=2)
    result.stdout.fnmatch_lines(["4 ran on a (*), of which 1 xfailed"])


def test_compare_devices_reads_the_variable(tmp_path, monkeypatch):
    monkeypatch.setenv("CROSSRIG_LAB", str(write_lab(tmp_path / "lab.toml", a=LOCAL, b=LOCAL)))
    assert list(crossrig.compare_devices(lambda device: 1)) == ["a", "b"]


def test_two_entries_for_one_agent_are_one_device(start_agent, open_lab):
    agent = start_agent()
    alias = agent.entry(address=agent.address.replace("127.0.0.1", "localhost"))
    lab = open_lab(a=agent.entry(), b=alias, c=LOCAL)
    with pytest.raises(crossrig.DeviceUnavailable, match=r"b is the same agent as a. Give each"):
        crossrig.compare_devices(lambda device: 1, lab=lab, devices=["a", "b"])
    with pytest.warns(UserWarning, match="b is the same agent as a"):
        assert list(crossrig.compare_devices(lambda device: 1, lab=lab)) == ["a", "c"]


@pytest.mark.parametrize("workers", ["0", pytest.param("1", marks=pytest.mark.exhaustive)])
def test_a_lost_device_is_not_a_missing_one(run, pytester, start_agent, workers):
    agent = start_agent()
    write_lab(pytester.path / "lab.toml", d=agent.entry())
    tests = f"""
def test_before(device): pass
def test_power_cut(device): device.release(); os.kill({agent.process.pid}, 9)
@pytest.mark.xfail
@pytest.mark.parametrize("n", range(2))
def test_after(device, n): assert False
"""
    result = run(
        tests, "--crossrig-lab=lab.toml", ALLOW, "--crossrig-queue-timeout=1", "-n", workers
    )
    assert result.ret == 1
    result.stdout.fnmatch_lines(["*served only part of the run*Bring it back*"])


def test_skipping_everything_is_no_pass(run):
    tests = '@pytest.mark.device("typo")\ndef test_it(device): pass\ndef test_plain(): pass\n'
    result = run(tests, ALLOW)
    assert result.ret == 1
    result.stdout.fnmatch_lines(["INCOMPLETE: no test ran on a device*Correct the selector*"])
    assert run(tests, ALLOW, "--crossrig-device=typo").ret == pytest.ExitCode.USAGE_ERROR
    assert run(tests + "def test_more(device): pass", ALLOW, "--crossrig-device=x86_64").ret == 0


def test_a_marker_without_the_fixture_fails(run, pytester):
    tests = """
@pytest.mark.xfail
@pytest.mark.device("big-endian")
def test_forgot(): pass
@pytest.mark.device("big-endian")
class TestInherited:
    def test_forgot(self): pass
@pytest.mark.device("cuda")
@pytest.mark.parametrize("device", ["cuda"])
def test_own(device): pass
"""
    result = run(tests)
    result.assert_outcomes(errors=2, passed=1)
    result.stdout.fnmatch_lines(["*the marker checks nothing. Add the argument*"])
    pytester.makeini("[pytest]\nmarkers = device(name): the project's own")
    assert run(tests).ret == 0
