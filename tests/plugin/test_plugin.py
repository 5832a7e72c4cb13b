"""The plugin, from outside: pytest runs in a process of its own on a user's files."""

import itertools
import json
import subprocess
import sys

import pytest

from tests.support import BUILT_IN, write_lab

pytestmark = pytest.mark.slow

RECORD = """
import json, os, pathlib, time, pytest

def record(device, name):
    start = time.monotonic()
    device.put(b"some work")
    line = [name, device.name, os.environ.get("PYTEST_XDIST_WORKER"), start, time.monotonic()]
    with open(pathlib.Path(__file__).with_name("ran"), "a") as file:
        file.write(json.dumps(line) + "\\n")
"""


@pytest.fixture
def run(pytester):
    def run(tests, *args):
        pytester.makepyfile(test_user=RECORD + tests)
        result = pytester.runpytest_subprocess(*args)
        ran = pytester.path / "ran"
        result.ran = (
            [json.loads(line) for line in ran.read_text().splitlines()] if ran.exists() else []
        )
        return result

    return run


def test_a_test_runs_once_a_device_and_markers_narrow_it(run, pytester):
    result = run(
        """
def test_all(device): record(device, "all")

@pytest.mark.device("big-endian")
class TestBig:
    def test_big(self, device): record(device, "big")

    @pytest.mark.device("32-bit")
    def test_both(self, device): record(device, "both")

@pytest.mark.device("s390x", "arm64")
def test_either(device): record(device, "either")

def test_lab(crossrig_lab):
    with crossrig_lab.lease_many(["x86_64", "armv7"]) as (_, second): record(second, "lab")
""",
        "--junitxml=out.xml",
    )
    result.assert_outcomes(passed=11)
    by_test = {}
    for name, device, *_ in result.ran:
        by_test.setdefault(name, []).append(device)
    assert by_test == {
        "all": BUILT_IN,
        "big": ["powerpc64", "powerpc"],
        "both": ["powerpc"],
        "either": ["s390x", "aarch64"],
        "lab": ["armv7"],
    }
    result.stdout.fnmatch_lines(
        ["3 ran on powerpc (powerpc, emulated)", "1 ran on x86_64 (x86_64)"]
    )
    assert 'name="crossrig_emulated" value="True"' in (pytester.path / "out.xml").read_text()


def test_workers_share_the_agents_and_a_pool_shares_the_work(run, pytester):
    local = {"via": "local"}
    write_lab(
        pytester.path / "lab.toml", lone=local, a={**local, "pool": "p"}, b={**local, "pool": "p"}
    )
    pytester.makeini("[pytest]\ncrossrig_lab = lab.toml")
    tests = """
@pytest.mark.parametrize("n", range(15))
def test_it(device, n): record(device, n)

def test_plain(): pass

@pytest.mark.device("lone")
def test_worker_dies(device): os._exit(1)
"""
    # Four workers for three devices: waiting for each other must not count as a timeout.
    result = run(tests, "-n", "4", "--crossrig-queue-timeout", "0")
    result.assert_outcomes(passed=31, failed=1)
    assert sorted(n for n, device, *_ in result.ran if device != "lone") == list(range(15))
    assert len({worker for _, _, worker, *_ in result.ran}) > 1
    for name in ("lone", "a", "b"):
        spans = sorted((start, end) for _, device, _, start, end in result.ran if device == name)
        assert spans
        assert all(one[1] <= following[0] for one, following in itertools.pairwise(spans))


def test_a_marker_that_no_chosen_device_fits_fails_unless_skipping_is_asked_for(run):
    tests = '@pytest.mark.xfail\n@pytest.mark.device("big-endian")\ndef test_it(device): pass'
    result = run(tests, "--crossrig-device", "x86_64")
    result.assert_outcomes(errors=1)
    result.stdout.fnmatch_lines(["*needs a device that matches 'big-endian'*", "*allow-missing*"])
    result = run(tests, "--crossrig-device", "x86_64", "--crossrig-allow-missing", "-n", "1")
    result.assert_outcomes(skipped=1)
    result.stdout.fnmatch_lines(["1 SKIPPED, proving nothing: *big-endian*"])


@pytest.mark.parametrize("workers", ["0", "2"])
def test_it_is_idle_in_a_project_that_does_not_use_it(run, workers):
    tests = """
import sys

@pytest.mark.parametrize("device", ["cpu"])
def test_own_parameter(device): assert device == "cpu"

class TestOwnFixture:
    @pytest.fixture
    def device(self): return "cuda"

    def test_it(self, device):
        assert device == "cuda"
        assert "crossrig.plugin" in sys.modules
        assert not {"grpc", "numpy", "crossrig_rpc"} & sys.modules.keys()
"""
    result = run(tests, "-n", workers, "-p", "no:hypothesispytest")
    result.assert_outcomes(passed=2)
    result.stdout.no_fnmatch_line("*crossrig devices*")


def test_help_imports_neither_grpc_nor_numpy():
    argv = [sys.executable, "-X", "importtime", "-m", "crossrig", "--help"]
    done = subprocess.run(argv, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "crossrig.cli" in imported
    assert not {"grpc", "numpy", "pytest", "google.protobuf"} & imported
