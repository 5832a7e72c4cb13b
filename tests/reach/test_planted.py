"""Faults behind feature macros, run-time dispatch and magic numbers."""

import re
import shutil
from pathlib import Path

import pytest

from tests.subjects.support import check
from tests.support import sampled

pytestmark = pytest.mark.slow

PLANTED = Path(__file__).with_name("planted.c")
NAMES = re.findall(r"^uint32_t (\w+)", PLANTED.read_text(), re.MULTILINE)
REFERENCE = "def total(x, n):\n    return int(x.astype('uint64').sum()) % 2**32\n"
SOME = ["elif_sse4", "if_sve", "picks_second_best", "magic_pair", "magic_text"]


def run(cli, folder, names, *flags, devices=("x86_64",)):
    shutil.copy(PLANTED, folder)
    (folder / "total.py").write_text(REFERENCE)
    table = '[[tool.crossrig.function]]\ncall = "{}(x[n], n)"\nreference = "total.py:total"\n'
    (folder / "pyproject.toml").write_text("".join(map(table.format, names)))
    return check(cli, folder, "--subject=planted.c", "--suite=functions", *flags, devices=devices)


def failing(report):
    return {failure["case"].partition("/")[0] for failure in report["failures"]}


@pytest.mark.parametrize("names", sampled([(SOME,), (NAMES,)], 0, [(SOME,)]), ids=["some", "all"])
def test_each_is_caught_or_listed_with_a_device_that_then_catches_it(cli, tmp_path, names):
    assert len(NAMES) == 20
    _, first = run(cli, tmp_path, names, "--cflags=-DFAULT")
    caught = failing(first)
    # Lines are counted unasked only in a run that passes, so the first faults are mended first.
    left = [name for name in names if name not in caught]
    done, second = run(cli, tmp_path, left, "--cflags=-DFAULT")
    assert done.returncode == 0
    advised = sorted({each["device"] for each in second["unreached"]} - {None})
    assert all(f"--device {name}" in done.stdout for name in advised)
    _, third = run(cli, tmp_path, left, "--cflags=-DFAULT", devices=["x86_64", *advised])
    assert failing(third) == set(left)


@pytest.mark.parametrize(
    ("names", "seed"), sampled([(SOME, 20), *((NAMES, n) for n in range(20))], 0, [(SOME, 20)])
)
def test_correct_code_raises_no_alarm(cli, tmp_path, names, seed):
    done, _ = run(cli, tmp_path, names, f"--seed={seed}")
    assert done.returncode == 0, done.stdout
