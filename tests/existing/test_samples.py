"""In a project of each kind, just the right tests fail on just the right devices."""

import json
import subprocess
from xml.etree import ElementTree

import pytest

from crossrig_devices.targets import get_target
from tests.existing.support import (
    SAMPLES,
    contents,
    copied,
    expected,
    matrix,
    run_tests,
    with_read_only,
)
from tests.remote.fixtures import rig as rig
from tests.remote.rigs import Board, Phone
from tests.support import BUILT_IN

pytestmark = pytest.mark.slow


def exhaustive(*values):
    return pytest.param(*values, marks=pytest.mark.exhaustive)


@pytest.mark.parametrize(
    ("name", "devices"),
    [
        ("googletest", "x86_64 powerpc64"),
        ("pytest", "s390x"),
        ("cargo", "x86_64"),
        ("go", "x86_64"),
        exhaustive("googletest", "x86_64 s390x aarch64@cortex-a53"),
        exhaustive("pytest", "x86_64 s390x"),
        exhaustive("pytest", "aarch64 armv7 powerpc64le"),
        exhaustive("cargo", "x86_64 s390x"),
        exhaustive("go", "x86_64 s390x powerpc64"),
    ],
)
def test_a_sample(tmp_path, name, devices):
    folder, on = copied(name, tmp_path), devices.split()
    before = contents(folder)
    # Starting an emulated Python again takes seconds, and test_pytest.py tests that.
    ran = run_tests(with_read_only(folder), folder, *["--retries=0"] * (name == "pytest"), on=on)
    big = [get_target(each.partition("@")[0]).byteorder == "big" for each in on]
    assert ran.matrix == expected(name, big)
    assert all("little_endian_only" in gap["message"] for gap in ran.report["incomplete"])
    assert contents(folder) == before


def test_cmake_with_no_flag_and_every_report(cli, tmp_path):
    reports = [f"--{name}={name}" for name in ("junit", "html", "markdown")]
    folder = copied("cmake", tmp_path)
    before = contents(folder)
    ran = run_tests(cli, folder, *reports, on=())
    assert contents(folder) == before
    assert f"on {', '.join(BUILT_IN)}." in ran.err
    narrow = {"fits_a_pointer": "passed passed skipped passed skipped"}
    assert ran.matrix == expected("cmake", [0, 1, 1, 0, 0]) | narrow
    titles = [
        "fails on powerpc64, powerpc: all big-endian, no little-endian",
        "fails everywhere",
        "skipped on powerpc, armv7: all 32-bit, no 64-bit",
    ]
    assert [line for line in ran.out.splitlines() if line in titles] == titles
    assert [f["cases"] for f in ran.report["findings"]] == [["reads_length"], ["crashes"]]
    assert "the length is 83886080" in ran.out
    assert titles[0] in (tmp_path / "html").read_text()
    assert "| reads_length | passed | FAILED | FAILED |" in (tmp_path / "markdown").read_text()
    cases = ElementTree.parse(tmp_path / "junit").findall(".//testcase")
    tags = {(c.get("classname"), c.get("name")): [x.tag for x in c] for c in cases}
    assert len(cases) == len(tags) == 25 + 2  # Each device that skips a test has a gap.
    assert tags["powerpc.tests", "reads_length"] == ["failure", "system-out"]
    assert tags["powerpc.tests", "fits_a_pointer"] == ["skipped"]
    assert tags["armv7.tests", "reads_length"] == []
    readme = (SAMPLES.parents[2] / "README.md").read_text()
    shown = readme.partition("$ crossrig test\n")[2].partition("```")[0].splitlines()
    assert shown
    assert set(shown) <= set(ran.out.splitlines())


@pytest.mark.exhaustive
def test_tests_that_cmake_discovers(cli, tmp_path):
    folder = copied("googletest", tmp_path)
    ran = run_tests(cli, folder, "--build-arg=-DDISCOVER=ON", on=["x86_64", "s390x"])
    rows = expected("googletest", [0, 1]).items()
    assert ran.matrix == {name.removeprefix("codec::"): row for name, row in rows}


@pytest.mark.parametrize(
    ("rig", "name"),
    [(Board, "cmake"), *(exhaustive(Board, n) for n in ("pytest", "googletest", "cargo", "go")),
     exhaustive(Phone, "cmake")],
    indirect=["rig"],
)  # fmt: skip
def test_on_a_device_that_cannot_see_the_project(rig, name):
    """It has no C library and no Python either."""
    folder = copied(name, rig.folder)
    if isinstance(rig, Board):
        assert subprocess.run(["ssh", "board", "test", "-e", folder]).returncode == 1
    if name == "googletest":  # Its death tests write there, whatever TMPDIR says.
        (rig.root / "tmp").mkdir()
        (rig.root / "tmp").chmod(0o1777)
    rig.run("test", folder, rig.lab(agent="host"), "--json=report.json", status=1)
    report = json.loads((rig.folder / "report.json").read_text())
    assert matrix(report) == expected(name, [False])
    assert not rig.running()
