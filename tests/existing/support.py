"""Runs `crossrig test`, and reads its JSON report."""

import json
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

SAMPLES = Path(__file__).with_name("samples")


def matrix(report):
    """Test -> its results, in the order of the devices."""
    return {row["test"]: " ".join(row["results"].values()) for row in report["matrix"]}


def run_tests(cli, folder, *flags, on=("x86_64",), status=1, env=None, cwd=None):
    path = folder.parent / f"{folder.name}.json"
    devices = [f"--device={name}" for name in on]
    # Workers take seconds to start. A later -n overrides this one.
    done = cli(
        "test", folder, "-n1", f"--json={path}", *devices, *flags, cwd=cwd or folder.parent, env=env
    )
    assert done.returncode == status, done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    report = json.loads(path.read_text())
    failures = {(f["case"], f["device"]): f["message"] for f in report["failures"]}
    return SimpleNamespace(
        out=done.stdout, err=done.stderr, report=report, matrix=matrix(report), failures=failures
    )


def with_read_only(folder):
    """Stands for the `cli` fixture. The folder is mounted read-only, which binds root too."""

    def run(*args, cwd, env):
        assert not env
        mount = 'mount --bind -o ro "$0" "$0" && cd "$PWD" && ! touch "$0" 2>&- && exec "$@"'
        argv = [
            "unshare",
            "-rm",
            "sh",
            "-c",
            mount,
            folder,
            sys.executable,
            "-m",
            "crossrig",
            *args,
        ]
        return subprocess.run(argv, cwd=cwd, capture_output=True, text=True, check=False)

    for path in (folder, *folder.rglob("*")):
        path.chmod(path.stat().st_mode & ~0o222)
    return run


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def copied(name, tmp_path):
    return Path(shutil.copytree(SAMPLES / name, tmp_path / name))


def written(tmp_path, files):
    """A project from name -> text."""
    for name, text in files.items():
        path = tmp_path / "project" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(0o755 if text.startswith("#!") else 0o644)
    return tmp_path / "project"


def expected(name, big):
    """The matrix of a sample. `big` says of each device whether it is big-endian."""

    def row(little, other=None):
        return " ".join(other if each and other else little for each in big)

    bug, fine, crash, skip = row("passed", "failed"), row("passed"), row("crashed"), row("skipped")
    prefix, rows = {
        "cmake": ("", {"reads_length": bug, "reads_data_file": fine, "crashes": crash,
                       "fits_a_pointer": fine, "starts_a_child": fine}),
        "googletest": ("codec::", {"Codec.ReadsLength": bug, "Codec.ReadsDataFile": fine,
                                   "Codec.Crashes": crash, "Codec.Skips": skip,
                                   "CodecDeathTest.Aborts": fine}),
        "pytest": ("tests/test_packing.py::test_",
                   {"numpy_reads_values": bug, "extension_reads_length": bug, "crashes": crash,
                    "reads_data_file": fine, "a_child_has_the_same_cpu": fine,
                    "little_endian_only": row("passed", "skipped")}),
        "cargo": ("", {"src/lib.rs::reads_length": bug, "tests/files.rs::reads_data_file": fine,
                       "tests/files.rs::crashes": crash, "tests/files.rs::skips": skip}),
        "go": ("codec::Test", {"ReadsLength": bug, "ReadsDataFile": fine, "Crashes": crash,
                               "Skips": skip}),
    }[name]  # fmt: skip
    return {prefix + test: results for test, results in rows.items()}
