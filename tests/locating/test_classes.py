"""A wrong value is followed through C++'s strings, streams, vectors and exceptions."""

from pathlib import Path

import pytest

from tests.locating.support import assert_at_its_mark
from tests.locating.test_choosers import CLANGS, findings_in, names_in

PROJECT = Path(__file__).with_name("classes")


@pytest.fixture(scope="module", params=CLANGS)
def findings(request, cli, tmp_path_factory):
    return findings_in(PROJECT, request.param, cli, tmp_path_factory)


@pytest.mark.slow
@pytest.mark.parametrize("name", names_in(PROJECT))
def test_the_statement_that_chose_is_named(findings, name):
    assert_at_its_mark(findings, name, PROJECT / "library.cc")
