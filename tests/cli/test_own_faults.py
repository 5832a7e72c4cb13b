"""No fault of crossrig's own may look like a failure of the user's code."""

import pytest

from crossrig.cli import main
from crossrig.cli.commands import functions
from crossrig.core.errors import Error


@pytest.mark.parametrize("error", [KeyError("ELABORATED"), Error("the runner said nonsense")])
def test_an_unplanned_error_is_incomplete(monkeypatch, capsys, error):
    def run(args):
        raise error

    monkeypatch.setattr(functions, "run", run)
    assert main(["functions", "any.c"]) == 3
    said = capsys.readouterr().err
    assert error.args[0] in said
    assert "Traceback" not in said
