"""Which tests `--all` and `--fast` choose."""

import shutil
from pathlib import Path

import pytest

from tests.support import sampled

ROOT = Path(__file__).parents[2]
TESTS = """
import pytest

def test_plain(): pass

@pytest.mark.slow
def test_slow(): pass

@pytest.mark.exhaustive
def test_exhaustive(): pass
"""


@pytest.mark.parametrize(
    ("flags", "chosen"),
    [([], "plain slow"), (["--all"], "plain slow exhaustive"), (["--fast"], "plain")],
)
def test_an_option_chooses_by_marker(pytester, flags, chosen):
    shutil.copy(ROOT / "conftest.py", pytester.path)
    pytester.makeini("[pytest]\nmarkers = slow")
    pytester.makepyfile(test_three=TESTS)
    result = pytester.runpytest_subprocess("--strict-markers", "--collect-only", "-q", *flags)
    names = [line.split("::test_")[1] for line in result.outlines if "::" in line]
    assert names == chosen.split()


def test_a_sample_keeps_every_value_and_marks_those_left_out():
    params = sampled(range(20), 3, always=[7])
    assert [param.values for param in params] == [(value,) for value in range(20)]
    default = [param.values[0] for param in params if not param.marks]
    assert len(default) == 4
    assert 7 in default
    assert {mark.name for param in params for mark in param.marks} == {"exhaustive"}
    assert params == sampled(range(20), 3, always=[7])


def test_a_sample_keeps_ids_and_marks():
    one, two = sampled([pytest.param(1, 2, id="one", marks=pytest.mark.slow), (3, 4)], 0)
    assert (one.id, [mark.name for mark in one.marks]) == ("one", ["slow", "exhaustive"])
    assert two.values == (3, 4)
