"""examples/xtensor, on Debian's package of that library."""

import shlex

import pytest

from tests.subjects.support import EXAMPLES, check
from tests.support import BUILT_IN

GLUE = EXAMPLES / "xtensor/glue.cc"


@pytest.mark.slow
def test_xtensor_broadcasts_rightly_on_the_five_cpus(cli, tmp_path):
    lines = GLUE.read_text().splitlines()
    assert len(lines) < 40
    command = " ".join(line.removeprefix("//").rstrip("\\") for line in lines[1:3])
    flags = shlex.split(command.replace("examples/xtensor/glue.cc", str(GLUE)))[2:]
    done, report = check(cli, tmp_path, *flags, devices=BUILT_IN)
    assert done.returncode == 0, done.stdout + done.stderr
    assert report["tested"] == {"subtract": ["uint64", "float32"]}
    assert all(each["suites"]["broadcast"]["passed"] > 2000 for each in report["devices"])
