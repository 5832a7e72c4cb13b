"""`--shard` and `crossrig merge`, against one whole run."""

import base64
import json
import shutil
import zlib
from pathlib import Path

import pytest

from crossrig.check import plain_data
from crossrig.check.merging import without_shard_flag
from crossrig.cli import main

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
DEVICES = "--device=x86_64", "--device=powerpc"
CHECK = "check", *DEVICES, "--subject=buggy.c", "--suite=broadcast", "--suite=platform"
TEST_PROGRAM = """
#include <string.h>
int main(void) { unsigned v; memcpy(&v, "\\1\\0\\0\\0", 4); return %s; }
"""


class Runs:
    """One whole run and three shards, each in a checkout of its own, as on CI's machines."""

    def __init__(self, cli, folder, files, *command):
        self.folder, self.statuses = folder, {}
        for name in ("whole", "1", "2", "3"):
            (folder / name).mkdir()
            for file, text in files.items():
                (folder / name / file).write_text(text)
            shard = [] if name == "whole" else [f"--shard={name}/3"]
            done = cli(*command, *shard, f"--json=../{name}.json", cwd=folder / name)
            assert done.returncode in (0, 1), done.stdout + done.stderr
            self.statuses[name] = done.returncode
            shutil.rmtree(folder / name)  # The machine that merges has none of their files.

    def report(self, name):
        return json.loads((self.folder / f"{name}.json").read_text())

    def merge(self, *names, flags=()):
        paths = [str(self.folder / f"{name}.json") for name in names]
        flags = [*flags, f"--json={self.folder}/merged.json", f"--findings={self.folder}/findings"]
        return main(["merge", *paths, *flags])


@pytest.fixture(scope="module")
def checks(cli, tmp_path_factory):
    files = {"buggy.c": (ROOT / "examples/kernels/buggy.c").read_text()}
    return Runs(cli, tmp_path_factory.mktemp("check"), files, *CHECK)


@pytest.fixture(scope="module")
def functions(cli, tmp_path_factory):
    files = {"f.c": "int low(int x) { return *(char *)&x; }\nint same(int x) { return x; }\n"}
    command = "check", *DEVICES, "--subject=f.c", "--function=low(x)", "--function=same(x)"
    return Runs(cli, tmp_path_factory.mktemp("function"), files, *command, "--suite=functions")


@pytest.fixture(scope="module")
def tests(cli, tmp_path_factory):
    files = {f"t{n}.c": TEST_PROGRAM % ("v != 1" if n == 0 else "!v") for n in range(6)}
    command = "test", *DEVICES, "--program=t*.c", "--env=KEY=hunter2"
    return Runs(cli, tmp_path_factory.mktemp("test"), files, *command)


def essence(report):
    def without(row, *keys):
        return {key: value for key, value in row.items() if key not in keys}

    return {
        "counts": {device["name"]: device["suites"] for device in report["devices"]},
        "findings": [without(finding, "replay") for finding in report["findings"]],
        "failures": sorted(
            (each["device"], each["case"], each["cause"]) for each in report["failures"]
        ),
        **{key: report[key] for key in ("verdict", "tested", "matrix", "incomplete", "warnings")},
    }


@pytest.mark.parametrize("kind", ["checks", "functions", "tests"])
def test_three_shards_merge_to_what_one_run_gives(request, kind):
    runs = request.getfixturevalue(kind)
    assert runs.merge("3", "1", "2") == runs.statuses["whole"] == 1
    whole, merged = runs.report("whole"), runs.report("merged")
    assert essence(merged) == essence(whole)
    assert whole["findings"]
    assert all(Path(finding["replay"]).exists() for finding in merged["findings"])
    assert (merged["shard"], "--shard" in merged["run"]["command"]) == (None, False)

    def judged(report):
        suites = (counts for each in report["devices"] for counts in each["suites"].values())
        return sum(counts["passed"] + counts["failed"] for counts in suites)

    shares = [judged(runs.report(name)) for name in "123"]
    assert sum(shares) == judged(whole) > max(shares)
    assert not any(runs.report(name)["incomplete"] for name in "123")


def state_of(report):
    return zlib.decompress(base64.b64decode(report["shard"]["state"])).decode()


def test_a_shard_holds_no_secret(tests):
    assert "KEY" in state_of(tests.report("1"))
    assert "hunter2" not in state_of(tests.report("1")) + json.dumps(tests.report("1"))


def test_shards_that_are_not_a_whole_make_the_run_incomplete(tests, checks, tmp_path):
    known = tmp_path / "known.toml"
    assert tests.merge(*"123", flags=["--known", str(known), "--update-known"]) == 0
    assert tests.merge(*"123", flags=["--known", str(known)]) == 0

    edited = tests.report("2")
    edited["shard"]["identity"]["sources"] = "other"
    (tests.folder / "edited.json").write_text(json.dumps(edited))
    (tests.folder / "died.json").touch()
    shutil.copy(checks.folder / "2.json", tests.folder / "check.json")
    for names, words in (
        (["1", "3"], "shard 2 is missing, of 3"),
        (["1", "died", "3"], "died.json is missing or empty"),
        (["1", "2", "2", "3"], "are both shard 2 of 3"),
        (["edited", "1", "3"], "they differ in sources"),
        (["1", "check", "3"], "check.json is of another run"),
    ):
        assert tests.merge(*names, flags=["--known", str(known)]) == 3, names
        assert words in str(tests.report("merged")["incomplete"])
    assert tests.merge("died") == 3
    assert tests.merge("whole") == 2
    assert tests.merge("1", flags=["--known", str(known), "--update-known"]) == 2


def test_an_edit_between_two_shards_is_noticed(cli, tmp_path):
    for number, result in ((1, "!v"), (2, "!v + 0")):
        (tmp_path / "t.c").write_text(TEST_PROGRAM % result)
        flags = "--program=t.c", "--device=x86_64", f"--shard={number}/2", f"--json={number}.json"
        done = cli("test", *flags, cwd=tmp_path)
        assert (done.returncode, f"(shard {number} of 2)" in done.stdout) == (0, True), done.stdout
    done = cli("merge", "1.json", "2.json", cwd=tmp_path)
    assert (done.returncode, "they differ in sources" in done.stdout) == (3, True), done.stdout


@pytest.mark.parametrize(
    "name",
    ["os:system", "subprocess:Popen", "crossrig.__main__:main", "crossrig.cli.parser:Parser",
     "crossrig.check.run:run_check", "crossrig.check.execute:Worker", "crossrig.check.plan:Path"],
)  # fmt: skip
def test_a_file_cannot_name_anything_but_a_record(name):
    with pytest.raises(ValueError, match="is not one of crossrig's records"):
        plain_data.decode({"value": ["record", name, {}], "bytes": []})


def test_a_damaged_shard_is_named(tests, capsys):
    report = tests.report("1")
    report["shard"]["state"] = report["shard"]["state"][:-40]
    (tests.folder / "cut.json").write_text(json.dumps(report))
    assert tests.merge("cut", "2", "3") == 2
    assert "cut.json is damaged" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--shard=0/3 --json=a", "K from 1 to N"),
        ("--shard=4/3 --json=a", "K from 1 to N"),
        ("--shard=/ --json=a", "such as 2/3"),
        ("--shard=1/3", "needs --json"),
        ("--shard=1/3 --json=a --known=k --update-known", "give --update-known to `merge`"),
    ],
)
def test_a_mistake_is_named_before_anything_runs(flags, words, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(["check", *flags.split()]) == 2
    assert words in capsys.readouterr().err


def test_the_merged_command_keeps_what_is_meant_for_the_tests():
    words = ["test", "--shard", "1/2", "--shard=1/2", "-v", "--", "--shard", "x"]
    assert without_shard_flag(words) == ["test", "-v", "--", "--shard", "x"]
