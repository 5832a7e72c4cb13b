import json
import shutil

import pytest

from crossrig import InputError
from crossrig.diagnosis.findings import save_replays
from crossrig.diagnosis.replay import load_replay
from tests.broadcast.subjects import narrow
from tests.checking import check_parts
from tests.planted.planting import FAULTS, LOADER

WRONG_END = "if (total > 16) out[total - 1] = 0"


def saved(lab, folder, job, device, suite="broadcast", parts=("float32",)):
    found = check_parts(lab, device, job, suite, parts).findings
    return save_replays(found, folder)[0]


@pytest.fixture(scope="module")
def file(lab, tmp_path_factory):
    return saved(lab, tmp_path_factory.mktemp("found"), narrow(1, WRONG_END), "powerpc64")


def test_fails_again_until_it_is_fixed(cli, file):
    again = cli("replay", file)
    assert again.returncode == 1, again.stderr
    assert "float32[17]" in again.stdout
    assert "It fails on powerpc64 (emulated)." in again.stdout
    fixed = cli("replay", file, "--cflags=-DRANK=1", "--device", "aarch64")
    assert (fixed.returncode, fixed.stdout.splitlines()[-1]) == (
        0,
        "It passes on aarch64 (emulated).",
    )


@pytest.mark.parametrize(
    ("option", "text"),
    [("--cflags=-DRANK=2", "does not support"), (f"--subject={LOADER[0]}", "does not export")],
)
def test_a_case_that_is_not_judged_does_not_pass(cli, file, option, text):
    done = cli("replay", file, option)
    assert done.returncode == 3
    assert text in done.stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["plan-kept-from-last-call", "saver-skips-uint16", "second-count-ignored"]
)
def test_each_sort_of_case_replays_in_another_checkout(cli, lab, tmp_path, monkeypatch, name):
    fault, first = FAULTS[name], tmp_path / "first"
    first.mkdir()
    monkeypatch.chdir(first)
    path = saved(lab, tmp_path, fault.plant(first), fault.device, fault.suite, fault.parts)
    monkeypatch.chdir(tmp_path)
    done = cli("replay", path, cwd=first.rename(tmp_path / "second"))
    assert done.returncode == 1, done.stdout + done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("device", ["powerpc64", "armv7", "x86_64"])
def test_gdb_stops_in_the_export_and_then_at_the_crash(cli, lab, tmp_path, device):
    job = narrow(1, "if (total == 48) *(volatile int *)16 = 0")
    path = saved(lab, tmp_path, job, "x86_64")
    commands = "info source\nprint in[0].ndim + in[1].ndim + 1000\ncontinue\nbacktrace 1\nquit\n"
    done = cli("replay", path, "--device", device, "--gdb", stdin=commands)
    assert done.returncode == 1, done.stderr
    before, _, after = done.stdout.partition("Program received signal SIGSEGV")
    assert "Current source file is " in before
    assert "narrow.c" in before.partition("Current source file is ")[2].splitlines()[0]
    assert "$1 = 100" in before
    assert "subtract" in after


def test_missing_gdb_is_named_with_its_remedy(cli, file, tmp_path):
    assert shutil.which("gdb-multiarch")
    done = cli("replay", file, "--gdb", env={"PATH": str(tmp_path)})
    assert done.returncode == 3
    assert "apt-get install gdb-multiarch" in done.stderr


def change(*path, to):
    def changed(text):
        document = place = json.loads(text)
        for key in path[:-1]:
            place = place[key]
        place[path[-1]] = to
        return json.dumps(document)

    return changed


@pytest.mark.parametrize(
    ("damage", "text"),
    [
        (lambda text: text[:-20], "is damaged"),
        (lambda text: "[]", "not a replay file"),
        (lambda text: "[" * 100_000, "not a replay file"),
        (change("version", to=3), "Upgrade crossrig"),
        (change("calls", to=[]), "holds no call"),
        (change("data", 0, to="AAAA"), "is damaged"),
        (change("calls", 0, "expect", to="other"), "'other' is missing or unknown"),
        (change("calls", 0, "fields", "op", to="nope"), "'nope' is missing or unknown"),
        (change("calls", 0, "args", 0, "shape", to=[10**12]), "is damaged"),
        (change("build", "cflags", to="-O2"), "should be text"),
        (change("build", "timeout", to="soon"), "is damaged"),
    ],
)
def test_a_damaged_file_is_refused_by_name(file, tmp_path, damage, text):
    damaged = tmp_path / "damaged.json"
    damaged.write_text(damage(file.read_text()))
    with pytest.raises(InputError, match=r"damaged\.json") as caught:
        load_replay(damaged)
    assert text in str(caught.value)


def test_a_missing_file_is_bad_input(cli):
    done = cli("replay", "absent.json")
    assert done.returncode == 2
    assert "cannot read absent.json" in done.stderr
