"""The correct examples and the benchmarks' subjects pass under 20 seeds, with every default on.

Each seed takes one device in turn, or x86_64 and another where devices are compared.
"""

import shlex
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.exhaustive

ROOT = Path(__file__).parents[2]
ALONE = [["x86_64"], ["powerpc"], ["armv7"]]
PAIRS = [["x86_64", "powerpc"], ["x86_64", "armv7"]]
WITH_NUMPY = [["x86_64"]] * 9 + [["s390x"]]
TWO_FUNCTIONS = "--function 'dot(a[n], b[n], n)' --function 'scale_0(x[n], y[n], n)'"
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
}


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("name", SUBJECTS)
def test_a_correct_subject_passes(cli, tmp_path, name, seed):
    if name == "examples/openblas" and not (ROOT / name / "debian").exists():
        subprocess.run([sys.executable, ROOT / name / "fetch.py"], check=True)
    flags, turns = SUBJECTS[name]
    devices = [f"--device={device}" for device in turns[seed % len(turns)]]
    arguments = *shlex.split(flags), *devices, f"--seed={seed}", f"--findings={tmp_path}"
    defaults = {"CROSSRIG_ADDED_BUILDS": "1", "CROSSRIG_STEER": "1"}
    done = cli("check", "-n1", *arguments, cwd=ROOT / name.partition(":")[0], env=defaults)
    assert done.returncode == 0, done.stdout + done.stderr
