"""crossrig works with the oldest version that pyproject.toml allows of each dependency."""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from crossrig_devices.targets import TARGETS

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
# labgrid needs a later grpcio than crossrig does. The lock has its oldest allowed release.
EXTRAS = {k: v for k, v in PROJECT["optional-dependencies"].items() if k not in ("dev", "labgrid")}
REQUIRED = [Requirement(r) for each in (PROJECT["dependencies"], *EXTRAS.values()) for r in each]

# Between them, these use every dependency. tests/support.py needs the dev extra's psutil.
TESTS = [
    "tests/protocol/test_tls.py",
    "tests/shared_lab/test_monitoring.py",
    "tests/shared_lab/test_host_names.py",
    "tests/deploy/test_bundle.py",
    "tests/functions/test_speed.py",
    "tests/hub/test_routes.py",
    "examples/first",
]
ONNX_MODEL = """
from onnx import parser, save
save(parser.parse_model('''<ir_version: 8, opset_import: ["": 17]>
    net (float[2, 3] x) => (float[2, 3] y) { y = Relu(x) }'''), "net.onnx")
"""
WEIGHTS = """
import crossrig, ml_dtypes, numpy as np, tvm
from safetensors.numpy import save_file
save_file({"w": np.arange(6, dtype=ml_dtypes.bfloat16)}, "w.safetensors")
"""


def test_every_dependency_has_a_lower_bound():
    assert not [r.name for r in REQUIRED if ">=" not in str(r.specifier) and r.name != "crossrig"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Runs a command in an environment that has the lower bounds."""
    folder = tmp_path_factory.mktemp("oldest")
    env = os.environ | {"PATH": f"{folder}/venv/bin:{os.environ['PATH']}"}

    def run(*argv, cwd=folder):
        done = subprocess.run(argv, cwd=cwd, env=env, capture_output=True, text=True)
        assert done.returncode == 0, (done.stdout + done.stderr)[-6000:]
        return done.stdout

    run(sys.executable, "-m", "venv", "venv")
    bounds = [
        f"{requirement.name}=={bound.version}"
        for requirement in REQUIRED
        for bound in requirement.specifier
        if bound.operator == ">="
    ]
    ours = f"--editable={ROOT}[{','.join(EXTRAS)}]"
    run(
        "python",
        "-m",
        "pip",
        "-qq",
        "install",
        *bounds,
        ours,
        "psutil",
        "pytest-timeout",
        "safetensors",
    )
    return run


@pytest.mark.exhaustive
def test_check_passes_with_weights_a_model_and_reports(run):
    run("python", "-c", ONNX_MODEL + WEIGHTS)
    run("crossrig", "params", "convert", "w.safetensors", "w.gguf")
    check = "crossrig", "check", "--device=powerpc64", "--html=out.html"
    assert "PASS" in run(*check, "--suite=params", "--suite=platform")
    assert "PASS" in run(*check, "--params=w.gguf", "--params=w.safetensors", "--model=net.onnx")


@pytest.mark.exhaustive
def test_agents_and_the_plugin_pass_their_tests(run):
    run("pytest", "-x", "-pno:cacheprovider", *TESTS, cwd=ROOT)


@pytest.mark.exhaustive
@pytest.mark.parametrize("target", TARGETS)
def test_zig_builds_a_runtime_that_works(run, target):
    flags = f"--device={target}", "--toolchain=zig", "--suite=platform"
    assert "PASS" in run("crossrig", "check", *flags)
