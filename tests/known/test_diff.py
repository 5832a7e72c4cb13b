"""`crossrig diff`, and the flags as keys of pyproject.toml."""

import json
from pathlib import Path

import pytest

from crossrig.cases.dialect import Dialect
from crossrig.check.case_filter import CaseFilter
from crossrig.check.dialect_settings import apply_flags
from crossrig.cli import flow, main, make_parser
from crossrig.cli.project_file import find_settings
from crossrig.reports import json_report
from tests.known.runs import bug, run

EARLY = Path(__file__).parents[1] / "compat/stored/report.json"


@pytest.mark.parametrize(
    ("bugs", "how", "status", "says"),
    [
        ([bug()], {}, 0, "1 as before"),
        ([], {}, 0, "no longer fails: broadcast on powerpc"),
        ([bug(), bug("unknown", category="seeded")], {"seed": 1}, 0, "NO WORSE"),
        ([bug(), bug(dtype="int8", category="seeded")], {"seed": 1}, 1, "NEWLY FAILS"),
        ([bug(on="powerpc x86_64")], {}, 1, "NEWLY FAILS: broadcast on x86_64"),
        ([bug("shifted")], {}, 1, "NEWLY FAILS"),
        ([], {"devices": ["x86_64"]}, 1, "NO LONGER TESTED: broadcast on powerpc"),
        ([bug("unsupported", category="length large seeded")], {}, 1, "powerpc: add (float32)"),
        ([bug("unsupported")], {}, 1, "judged 11 cases, from 12"),
        ([bug()], {"case_filter": CaseFilter(("*",))}, 1, "NO LONGER TESTED: the new run had only"),
        ([bug("unsupported")], {}, 1, "fixed or not tested: broadcast on powerpc"),
    ],
)
def test_what_changed(tmp_path, capsys, bugs, how, status, says):
    (old := tmp_path / "old.json").write_text(json_report.render(run(bug())))
    (new := tmp_path / "new.json").write_text(json_report.render(run(*bugs, **how)))
    assert main(["diff", str(old), str(new)]) == status
    assert says in capsys.readouterr().out


def dialect(*flags):
    return {"job": {"dialect": apply_flags(Dialect(), flags)}}


@pytest.mark.parametrize(
    ("before", "after", "says"),
    [
        ({"cpu": {"qemu_cpu": "g4"}}, {}, "powerpc with QEMU_CPU=g4"),
        ({"cpu": {"cpu": "g4"}}, {"cpu": {"cpu": "g3"}}, "the new run had g3"),
        ({"cpu": {"cpu": "g4", "built_for": "g4"}}, {"cpu": {"cpu": "g4"}}, "the baseline build"),
        ({"job": {"sanitize": True}}, {}, "no --sanitize"),
        ({}, dialect("add.nan=unspecified"), "add.nan leaves out"),
        ({}, {"job": {"sanitize": True}}, "NO WORSE"),
        (dialect("nan=unspecified"), dialect("add.nan=unspecified"), "NO WORSE"),
        ({"cpu": {"cpu": "haswell", "emulated": False}}, {}, "NO WORSE"),
    ],
)
def test_a_failure_cannot_vanish_by_a_change_of_setup(tmp_path, capsys, before, after, says):
    (old := tmp_path / "old.json").write_text(json_report.render(run(bug(), **before)))
    (new := tmp_path / "new.json").write_text(json_report.render(run(**after)))
    assert main(["diff", str(old), str(new)]) == (says != "NO WORSE")
    assert says in capsys.readouterr().out


def test_a_report_of_the_first_release_is_read(tmp_path, capsys):
    assert main(["diff", str(EARLY), str(EARLY)]) == 0
    (clean := tmp_path / "clean.json").write_text(
        json.dumps(json.loads(EARLY.read_text()) | {"failures": []})
    )
    assert main(["diff", str(clean), str(EARLY)]) == 1
    assert "NEWLY FAILS: broadcast on ppc (5 cases)" in capsys.readouterr().out


@pytest.mark.parametrize("text", ["", "[]", "{", '{"schema": 1}', '{"schema": 2}', "[" * 100_000])
def test_what_is_no_report_is_bad_input(tmp_path, capsys, text):
    (path := tmp_path / "bad.json").write_text(text)
    assert main(["diff", str(EARLY), str(path)]) == 2
    assert str(path) in capsys.readouterr().err


def test_each_flag_of_check_is_a_key_that_gives_way_to_it(tmp_path, monkeypatch):
    words = ["check", "--priority", "0", "--no-update-known"]
    args = make_parser().parse_args(words)
    (tmp_path / "pyproject.toml").write_text(
        '[tool.crossrig]\npriority = 5\nqueue-timeout = 0\nknown = "k.toml"\nupdate_known = true'
    )
    monkeypatch.chdir(tmp_path)
    flow.begin(args, find_settings)
    assert (args.priority, args.queue_timeout, args.update_known) == (0, 0, False)
    assert args.known == tmp_path / "k.toml"
