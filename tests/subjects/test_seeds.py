"""The correct examples and the benchmarks' subjects pass under 20 seeds, with every default on.

Each seed takes one device in turn, or x86_64 and another where devices are compared.
"""

import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import crossrig
from tests.subjects.test_own_builds import WITH_CROSSRIG

pytestmark = pytest.mark.exhaustive

ROOT = Path(__file__).parents[2]
ALONE = [["x86_64"], ["powerpc"], ["armv7"]]
PAIRS = [["x86_64", "powerpc"], ["x86_64", "armv7"]]
WITH_NUMPY = [["x86_64"]] * 9 + [["s390x"]]
TWO_FUNCTIONS = "--function 'dot(a[n], b[n], n)' --function 'scale_0(x[n], y[n], n)'"
VIEWS = "--subject kernels.c --suite broadcast --dialect strides=true"
FEW = "--dialect dtypes=int32,float32 --dialect max_elements=5000 --cflags=-DNO_ASTYPE"
MOSTLY_HERE = [["x86_64"]] * 9 + [["powerpc"]]
SUBJECTS = {
    "examples/kernels": ("--subject fixed.c", ALONE),
    "examples/loader": ("--subject fixed.c", ALONE),
    "examples/format": ("--subject glue.c weights.c", PAIRS),
    "examples/known": ("--subject scale.c --cflags=-DFIXED", ALONE),
    "examples/onnx_runtime": ("--subject export.c load.c ops.c", ALONE),
    "examples/plugin": ("--subject activations.c --plugin crossrig_activations.py", ALONE),
    "examples/xtensor": (
        "--subject glue.cc --suite broadcast --cflags='-O1 -g0 -idirafter /usr/include'",
        ALONE,
    ),
    "examples/gguf": ("--dialect dtypes=float32,bfloat16,Q4_K", WITH_NUMPY),
    "examples/openblas": ("", [["aarch64@cortex-a53"], ["s390x@z15"], ["powerpc64le@power9"]]),
    "examples/safetensors": ("", WITH_NUMPY),
    "benchmarks/subjects:kernels": ("--subject kernels.c", ALONE),
    "benchmarks/subjects:loader": ("--subject loader.c", ALONE),
    "benchmarks/subjects:runtime": ("--subject runtime.c", ALONE),
    "benchmarks/subjects:functions": (f"--subject functions.c {TWO_FUNCTIONS}", PAIRS),
    "tests/views": (
        f"{VIEWS} --dialect promotion=numpy --dialect dtypes=int8,float16,float64",
        MOSTLY_HERE,
    ),
    "tests/views:outer": (
        f"{VIEWS} {FEW} --cflags=-DRULE=outer --dialect broadcast=outer",
        MOSTLY_HERE,
    ),
    "tests/views:same-rank": (
        f"{VIEWS} {FEW} --cflags=-DRULE=same_rank --dialect broadcast=same-rank",
        MOSTLY_HERE,
    ),
    "tests/views:torch": (
        f"{VIEWS} {FEW} --cflags=-DRULE=torch --dialect promotion=torch",
        MOSTLY_HERE,
    ),
}
DEFAULTS = {"CROSSRIG_ADDED_BUILDS": "1", "CROSSRIG_STEER": "1"}


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("name", SUBJECTS)
def test_a_correct_subject_passes(cli, tmp_path, name, seed):
    if name == "examples/openblas" and not (ROOT / name / "debian").exists():
        subprocess.run([sys.executable, ROOT / name / "fetch.py"], check=True)
    flags, turns = SUBJECTS[name]
    devices = [f"--device={device}" for device in turns[seed % len(turns)]]
    arguments = *shlex.split(flags), *devices, f"--seed={seed}", f"--findings={tmp_path}"
    done = cli("check", "-n1", *arguments, cwd=ROOT / name.partition(":")[0], env=DEFAULTS)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture(scope="module")
def own_build(tmp_path_factory):
    folder = shutil.copytree(ROOT / "examples", tmp_path_factory.mktemp("own") / "examples")
    subprocess.run(["make"], cwd=folder / "own_build", env=WITH_CROSSRIG, check=True)
    return folder / "own_build"


@pytest.mark.parametrize("seed", range(20))
def test_the_finished_artifact_passes(cli, own_build, seed):
    arguments = "--subject=artifact", "--device=x86_64", f"--seed={seed}"
    done = cli("check", "-n1", *arguments, cwd=own_build, env=DEFAULTS)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("seed", range(20))
def test_the_first_example_passes_on_other_messages(lab, monkeypatch, seed):
    example = runpy.run_path(str(ROOT / "examples/first/test_checksum.py"))
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(np.random, "default_rng", lambda _: rng)
    with lab.lease(ALONE[seed % len(ALONE)][0]) as device:
        artifact = crossrig.build(ROOT / "examples/first/checksum.c", target=device.target)
        example["test_checksum"](device.load(artifact))
