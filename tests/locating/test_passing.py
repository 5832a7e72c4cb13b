"""Where a value passes between two functions, the one that is right is not named."""

from pathlib import Path

import pytest

from tests.locating.support import assert_at_its_mark
from tests.locating.test_choosers import CLANGS, findings_in, names_in

PROJECT = Path(__file__).with_name("passing")


@pytest.fixture(scope="module", params=CLANGS)
def findings(request, cli, tmp_path_factory):
    return findings_in(PROJECT, request.param, cli, tmp_path_factory)


@pytest.mark.slow
@pytest.mark.parametrize("name", names_in(PROJECT))
def test_the_function_that_is_wrong_is_named(findings, name):
    assert_at_its_mark(findings, name, PROJECT / "library.c")
