"""`pytest examples/first` works in a checkout where only `scripts/demo` has installed anything."""

import json
import os
import subprocess
import sys
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[2]

# Python runs sitecustomize.py in each process that it starts.
HIDE = """
import sys

class Hider:
    def find_spec(self, name, *_):
        if name in {}:
            raise ModuleNotFoundError(name, name=name)

sys.meta_path.insert(0, Hider())
"""


def installed_with(name, extras=(), found=None):
    """The distributions that `pip install name[extras]` installs."""
    found = set() if found is None else found
    found.add(canonicalize_name(name))
    for each in map(Requirement, metadata.requires(name) or ()):
        wanted = not each.marker or any(each.marker.evaluate({"extra": e}) for e in ("", *extras))
        if wanted and canonicalize_name(each.name) not in found:
            installed_with(each.name, each.extras, found)
    return found


def test_the_first_example_needs_nothing_from_the_dev_extra(tmp_path):
    demo = installed_with("crossrig", ["ziglang"])
    hidden = [
        module
        for module, owners in metadata.packages_distributions().items()
        if demo.isdisjoint(map(canonicalize_name, owners))
    ]
    assert {"psutil", "pytest_timeout", "hypothesis", "onnx"} <= set(hidden)
    (tmp_path / "sitecustomize.py").write_text(HIDE.format(json.dumps(hidden)))
    plugins = metadata.entry_points(group="pytest11")
    absent = [f"-pno:{p.name}" for p in plugins if canonicalize_name(p.dist.name) not in demo]

    def python(*args):
        env = {**os.environ, "PYTHONPATH": str(tmp_path)}
        command = [sys.executable, *args]
        return subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)

    assert "ModuleNotFoundError" in python("-c", "import psutil").stderr
    flags = "--strict-config", "--crossrig-device=powerpc64", "-pno:cacheprovider"
    done = python("-m", "pytest", *absent, *flags, "examples/first")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "3 passed" in done.stdout
    assert "warning" not in done.stdout
