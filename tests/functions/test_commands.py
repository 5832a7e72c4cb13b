"""The commands, the stand-alone files, the docs and the OpenBLAS example, as a user meets them."""

import json
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from tests.functions import faults
from tests.functions.support import by_setting, check_faults
from tests.project.test_docs import ROOT, blocks
from tests.support import sampled

DOT = """
#include <stddef.h>
float dot_f32(const float *a, const float *b, size_t n) {
  float sum = 0;
#if defined(FAULT) && defined(__aarch64__)
  if (n > 4) n -= n % 4;
#endif
  for (size_t i = 0; i < n; i++) sum += a[i] * b[i];
  return sum;
}
"""


def run_standalone(folder, change=lambda command: command):
    """By the two commands at its top."""
    build, run = (line[5:] for line in (folder / "repro.c").read_text().splitlines()[2:4])
    subprocess.run(change(build), shell=True, cwd=folder, check=True)
    return subprocess.run(
        f"ulimit -c 0; {run}", shell=True, cwd=folder, capture_output=True, text=True, check=False
    )


@pytest.mark.slow
def test_a_finding_is_shrunk_replayed_and_shown_without_crossrig(cli, tmp_path):
    (tmp_path / "dot.c").write_text(DOT)
    flags = "--subject=dot.c", "--function=dot_f32(a[n], b[n], n)", "--cflags=-DFAULT", "-n1"
    flags += "--device=aarch64,x86_64", "--suite=functions"
    done = cli("check", *flags, "--json=r.json", "--html=r.html", cwd=tmp_path)
    assert done.returncode == 1, done.stdout + done.stderr
    (finding,) = json.loads((tmp_path / "r.json").read_text())["findings"]
    assert (finding["cause"], list(finding["devices"])) == ("vector-tail", ["aarch64"])
    assert "n = 5, a = float32[5] [1.0, 1.0," in finding["example"]["call"]
    assert cli("replay", finding["replay"], cwd=tmp_path).returncode == 1
    assert cli("replay", finding["replay"], "--device=powerpc", cwd=tmp_path).returncode == 0
    folder = tmp_path / finding["replay"]
    assert run_standalone(folder).stdout == "return[0] is 4, expected 5\nWRONG\n"
    assert run_standalone(folder, lambda x: x.replace("-DFAULT", "")).stdout == "ok\n"

    assert cli("check", *flags, "--known=k.toml", "--update-known", cwd=tmp_path).returncode == 0
    assert cli("check", *flags, "--known=k.toml", "--seed=5", cwd=tmp_path).returncode == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", sampled([each.name for each in faults.FAULTS], 0, ["move_forward", "changes_its_input"])
)
def test_a_standalone_file_fails_with_the_fault_and_passes_without(lab, tmp_path, name):
    (group,) = by_setting(each for each in faults.FAULTS if each.name == name)
    text = check_faults(lab, group, "twin").findings[0].files["repro.c"].decode()
    (tmp_path / "repro.c").write_text(text)
    assert run_standalone(tmp_path).returncode != 0
    (tmp_path / "repro.c").write_text(
        text.replace(f"not_inlined = {name}", f"not_inlined = {name}_ok")
    )
    assert run_standalone(tmp_path).returncode == 0


def test_the_listing_gives_tables_for_pyproject(cli):
    done = cli("functions", faults.SOURCE, Path(__file__).with_name("shapes.c"))
    calls = [each["call"] for each in tomllib.loads(done.stdout)["tool"]["crossrig"]["function"]]
    assert "matmul_square(a[m, k], b[k, n], c[m, n], m, k, n)" in calls
    assert "unpack(uint8(words[n]), y[n], n)" in calls
    assert "grow(in_[1], how, by)" in calls
    assert "# Left out: it takes a variable number of arguments." in done.stdout
    assert "sqrtf" not in done.stdout


@pytest.mark.slow
def test_the_python_in_the_page_runs(tmp_path):
    (tmp_path / "dot.c").write_text(DOT)
    (tmp_path / "test_page.py").write_text(
        "\n".join(blocks(ROOT / "docs/guides/functions.md", "python"))
    )
    command = [sys.executable, "-m", "pytest", "--crossrig-device=x86_64,aarch64"]
    subprocess.run(command, cwd=tmp_path, check=True)


@pytest.mark.slow
@pytest.mark.parametrize("whole", [False, pytest.param(True, marks=pytest.mark.exhaustive)])
def test_the_openblas_example(cli, tmp_path, whole):
    example = ROOT / "examples/openblas"
    subprocess.run([sys.executable, example / "fetch.py", *["s390x"] * (not whole)], check=True)
    shutil.copytree(example, tmp_path, ignore=shutil.ignore_patterns("debian"), dirs_exist_ok=True)
    (tmp_path / "debian").symlink_to(example / "debian")
    done = cli("check", "--json=r.json", *["--device=s390x@z15"] * (not whole), cwd=tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    assert len(json.loads((tmp_path / "r.json").read_text())["tested"]) == 12
    assert ("known: " in done.stdout) == whole
