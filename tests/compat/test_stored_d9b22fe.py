"""What users stored with commit d9b22fe still opens. write_stored_d9b22fe.py says how it was made.

test_stored.py opens its store, etcd entry and deploy record, and tests/hub its history.
"""

import json
import os
import shutil
import tarfile
from dataclasses import replace

import pytest

from crossrig.calls.speed_gate import read_speeds
from crossrig.cases.dialect import Dialect
from crossrig.check.dialect_settings import apply_file
from crossrig.check.known_file import read_known
from crossrig.cli import main
from crossrig.cli.project_file import read_settings
from crossrig.lab.file import read_lab_file
from crossrig_devices.images import store
from crossrig_devices.targets import get_target
from crossrig_rpc.access import Role, read_access_file
from tests.compat import write_stored
from tests.compat.test_stored import lost
from tests.compat.write_stored_d9b22fe import STORED, WRONG_PRODUCT
from tests.runtimes.support import SOURCES, planted


@pytest.fixture
def project(tmp_path):
    return shutil.copytree(STORED, tmp_path / "project")


def test_the_typed_files_mean_what_they_did():
    _, phone, guest = read_lab_file(STORED / "lab.toml")
    assert (phone.cpu.name, phone.pool, phone.tags) == ("cortex-a53", "phones", ("nightly",))
    assert (guest.target.name, guest.vm.memory) == ("s390x", 512 << 20)

    rules = apply_file(Dialect(), STORED / "dialect.toml").rules("remainder")
    assert (rules.broadcast, rules.max_rank, rules.op) == ("repeat", 3, "fmod")
    assert rules.dtypes == ("float32", "int8")

    settings = read_settings(STORED / "pyproject.toml", command="test")
    assert settings == {"program": ["t.c"], "exclude": ["key.txt"], "retries": 0}


def test_the_access_file_admits_its_user():
    token = (STORED / "access.txt").read_text().strip()
    user = read_access_file(STORED / "access.toml").with_token(token)
    assert (user.name, user.role) == ("ann.lee", Role.OPERATE)


def test_the_speeds_are_read_whole():
    ((name, written),) = json.loads((STORED / "speeds.json").read_text())["speeds"]["desk"].items()
    read = read_speeds(STORED / "speeds.json")["desk"][name]
    assert {key: getattr(read, key) for key in written} == written


def test_an_image_is_found_in_the_cache_and_imported(tmp_path, monkeypatch):
    written = json.loads((STORED / "image/image.json").read_text())
    monkeypatch.setenv("CROSSRIG_CACHE_DIR", str(tmp_path / "old"))
    shutil.copytree(STORED / "image", tmp_path / "old/images/v1/mips")
    cached = store.cached_image(get_target("mips"))

    monkeypatch.setenv("CROSSRIG_CACHE_DIR", str(tmp_path / "new"))
    with tarfile.open(tmp_path / "image.tar.gz", "w:gz", format=tarfile.USTAR_FORMAT) as archive:
        for path in sorted(path for path in (STORED / "image").rglob("*") if path.is_file()):
            archive.add(path, path.relative_to(STORED / "image"))
    imported = store.import_image(tmp_path / "image.tar.gz")

    for image in (cached, imported):
        read = image.target.name, image.python, image.stack, image.digest
        assert read == tuple(written[key] for key in ("target", "python", "stack", "digest"))
    assert os.access(imported.root / "bin/python3", os.X_OK)


def test_the_report_can_be_compared():
    report = str(STORED / "report.json")
    assert main(["diff", report, report]) == 0


@pytest.mark.slow
def test_the_known_failures_still_excuse_their_cases(cli, project):
    done = cli("check", "--known=known.toml", cwd=project)
    assert (done.returncode, "hold no limits" in done.stdout) == (3, True), done.stdout
    (old,) = read_known(project / "known.toml").entries
    done = cli("check", "--known=known.toml", "--update-known", cwd=project)
    assert done.returncode == 0, done.stdout + done.stderr
    (new,) = read_known(project / "known.toml").entries
    assert replace(new, limits={}).__dict__ == old.__dict__
    fixed = cli("check", "--known=known.toml", "--cflags=-DFIXED", cwd=project)
    assert (fixed.returncode, "STALE" in fixed.stdout) == (1, True)


@pytest.mark.slow
def test_the_report_and_the_cases_keep_their_keys_and_can_be_run_again(cli, project):
    done = cli("check", "--json=new.json", "--cases=new.jsonl", cwd=project)
    assert done.returncode == 1, done.stdout + done.stderr
    old, new = (json.loads((project / name).read_text()) for name in ("report.json", "new.json"))
    assert lost(without_nulls(old), new) == []
    old_lines, new_lines = (
        [json.loads(line) for line in (project / name).read_text().splitlines()[:2]]
        for name in ("cases.jsonl", "new.jsonl")
    )
    assert lost(old_lines, new_lines) == []

    assert cli("check", "--rerun=report.json", "--json=again.json", cwd=project).returncode == 1
    again = json.loads((project / "again.json").read_text())
    assert {failure["case"] for failure in again["failures"]} == {
        failure["case"] for failure in old["failures"]
    }


def without_nulls(value):
    """A later release may know what this one did not, such as a commit or a cause. The features
    and traits are those of the machine that ran it."""
    if isinstance(value, list):
        return list(map(without_nulls, value))
    if isinstance(value, dict):
        kept = value.keys() - {"features", "traits"}
        return {key: without_nulls(value[key]) for key in kept if value[key] is not None}
    return value


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["function", "op", "model"])
def test_a_replay_fails_on_a_wrong_subject_and_passes_on_a_right_one(cli, project, kind):
    subject = shutil.copy(write_stored.STORED / "subject.c", project)
    wrong, right = {
        "function": (["--subject=sum.c"], ["--subject=sum.c", "--cflags=-DFIXED"]),
        "op": (["--subject", subject], ["--subject", subject, "--device=x86_64"]),
        "model": (["--subject", *planted(project, WRONG_PRODUCT)], ["--subject", *SOURCES]),
    }[kind]
    for flags, status in ((wrong, 1), (right, 0)):
        done = cli("replay", f"replays/{kind}.json", *flags, cwd=project)
        assert done.returncode == status, done.stdout + done.stderr
