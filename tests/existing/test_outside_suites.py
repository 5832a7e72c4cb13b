"""Suites that others wrote give, test for test, what their own runners give natively."""

import json
import os
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest

from crossrig.packing import debian
from crossrig.packing.python_root import interpreter, python_packages
from crossrig_devices.targets import get_target
from tests.existing.support import matrix
from tests.support import write_lab

pytestmark = [pytest.mark.slow, pytest.mark.exhaustive]
MAX_BYTES = 2 << 30
# Not test_histograms, one of whose tests takes 20 GB.
NUMPY = [
    f"numpy.lib.tests.test_{name}"
    for name in (
        *(
            "arraypad",
            "arraysetops",
            "arrayterator",
            "ufunclike",
            "polynomial",
            "index_tricks",
            "packbits",
            "recfunctions",
        ),
        *("shape_base", "stride_tricks", "twodim_base", "type_check"),
    )
]


def on_both(cli, tmp_path, *flags):
    limit = {"agent_args": [f"--max-memory={MAX_BYTES}"]}
    devices = {"here": {"via": "local"}, "big": {"via": "qemu", "target": "s390x"}}
    lab = write_lab(tmp_path / "lab.toml", **{name: keys | limit for name, keys in devices.items()})
    done = cli("test", f"--lab={lab}", "--json=report.json", *flags, cwd=tmp_path)
    assert done.returncode in (0, 1), done.stdout + done.stderr
    print(done.stdout)
    return matrix(json.loads((tmp_path / "report.json").read_text()))


def twice(case):
    """The result of a JUnit case, for both devices."""
    tags = {child.tag for child in case}
    result = (
        "failed" if tags & {"failure", "error"} else "skipped" if "skipped" in tags else "passed"
    )
    return f"{result} {result}"


def test_googletests_samples(cli, tmp_path):
    source, options = "/usr/src/googletest", ["-Dgtest_build_samples=ON", "-DBUILD_GMOCK=OFF"]
    flags = "--kind=cmake", "--program=sample*_unittest", *(f"--build-arg={x}" for x in options)
    ours = on_both(cli, tmp_path, source, *flags)
    subprocess.run(["cmake", "-S", source, "-B", tmp_path / "native", *options], check=True)
    subprocess.run(["cmake", "--build", tmp_path / "native"], check=True)
    theirs = {}
    for program in tmp_path.glob("native/googletest/sample*_unittest"):
        subprocess.run([program, f"--gtest_output=xml:{program}.xml"], capture_output=True)
        for case in ElementTree.parse(f"{program}.xml").iter("testcase"):
            theirs[f"{program.name}::{case.get('classname')}.{case.get('name')}"] = twice(case)
    assert len(theirs) > 50
    assert ours == theirs


def test_a_part_of_numpys_tests(cli, tmp_path):
    packages = "numpy", "hypothesis"
    (tmp_path / "empty").mkdir()
    flags = "--kind=pytest", *(f"--with={name}" for name in packages)
    ours = on_both(cli, tmp_path, "empty", *flags, "--", "--pyargs", *NUMPY)
    python = interpreter(get_target("x86_64"))
    root = python_packages(get_target("x86_64"), [*packages, "pytest"])
    folders = [*debian.library_dirs(root.folder), *debian.library_dirs(python.folder)]
    libraries = [each for each in folders if "/usr/lib/" in str(each)]
    env = {"LD_LIBRARY_PATH": os.pathsep.join(map(str, libraries)), "PATH": os.defpath}
    env["PYTHONPATH"] = os.pathsep.join(map(str, root.sites))
    site, report = root.sites[-1], tmp_path / "native.xml"
    argv = [python.executable, "-B", "-m", "pytest", "-q", "-p", "no:cacheprovider"]
    argv += [f"--rootdir={site}", f"--junitxml={report}", "-o", "junit_family=xunit1"]
    paths = [site / f"{name.replace('.', '/')}.py" for name in NUMPY]
    subprocess.run(["prlimit", f"--as={2 * MAX_BYTES}", *argv, *paths], cwd=tmp_path, env=env)
    theirs = {}
    for case in ElementTree.parse(report).iter("testcase"):
        parts = case.get("classname").split(".")
        module = Path(*parts[:4]).with_suffix(".py")
        theirs["::".join([str(module), *parts[4:], case.get("name")])] = twice(case)
    assert len(theirs) >= 1000
    assert ours == theirs
