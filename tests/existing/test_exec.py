"""CTest, Cargo and Go, with `crossrig exec` as their runner."""

import os
import re
import subprocess
import sys

import pytest

from tests.calls.fixtures import program
from tests.existing.support import copied
from tests.remote.fixtures import rig as rig
from tests.remote.rigs import Board

pytestmark = pytest.mark.slow
EXEC = [sys.executable, "-m", "crossrig", "exec"]


def said(*argv, cwd, **env):
    done = subprocess.run(argv, cwd=cwd, env=os.environ | env, capture_output=True, text=True)
    return done.stdout + done.stderr


@pytest.fixture
def runner(rig):
    """On a board that cannot see the project."""
    rig.lab(agent="host")
    return [*EXEC, f"--lab={rig.folder}/lab.toml"]


def test_ctest_calls_it(tmp_path):
    folder = copied("cmake", tmp_path)
    flags = ["-DCMAKE_SYSTEM_NAME=Linux", "-DCMAKE_C_COMPILER=powerpc64-linux-gnu-gcc"]
    flags.append(f"-DCMAKE_CROSSCOMPILING_EMULATOR={';'.join(EXEC)}")
    said("cmake", "-S", folder, "-B", "build", *flags, cwd=tmp_path)
    said("cmake", "--build", "build", cwd=tmp_path)
    output = said("ctest", "-R", "reads|crashes", cwd=tmp_path / "build")
    assert dict(re.findall(r"#\d+: (\w+) \.+[ *]*(\w+)", output)) == {
        "reads_length": "Failed",
        "reads_data_file": "Passed",
        "crashes": "Exception",
    }, output


@pytest.mark.parametrize("rig", [Board], indirect=True)
def test_cargo_calls_it(runner, tmp_path):
    env = {"CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_RUNNER": " ".join(runner)}
    output = said("cargo", "test", "--test=files", "reads", cwd=copied("cargo", tmp_path), **env)
    assert "test reads_data_file ... ok" in output


@pytest.mark.exhaustive
@pytest.mark.parametrize("rig", [Board], indirect=True)
def test_go_calls_it(runner, tmp_path):
    folder, flags = copied("go", tmp_path), ["-v", "-run=Reads", "-coverprofile=cover.out"]
    output = said("go", "test", "-exec", " ".join(runner), *flags, cwd=folder)
    assert "--- PASS: TestReadsDataFile" in output
    assert (folder / "cover.out").read_text().startswith("mode:")


def test_files_come_back_and_only_the_callers_variables_go(tmp_path):
    (tmp_path / "a").write_text("text")
    subprocess.run(
        [*EXEC, program("powerpc"), "copy", "a", tmp_path / "b"], cwd=tmp_path, check=True
    )
    assert (tmp_path / "b").read_text() == "text"
    script = 'SET=1 "$@" env SET; SET=1 "$@" env OF_THE_HOST; true'
    assert (
        said("sh", "-c", script, "sh", *EXEC, program(), cwd=tmp_path, OF_THE_HOST="1") == "1unset"
    )
