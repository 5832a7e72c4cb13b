"""The schema of settings: what follows from a declaration, and the rules that all keys share."""

import dataclasses

import pytest

from crossrig import cli
from crossrig.cases.suite import Job
from crossrig.cli import flow, project_file, schema, settings
from crossrig.core.errors import InputError
from crossrig.core.kinds import whole_number
from crossrig.subjects.variants import Variant
from scripts import settings_tables


@pytest.fixture
def settled(tmp_path, monkeypatch):
    """The arguments of a command line, in a project with that pyproject.toml."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("CROSSRIG_LAB", raising=False)

    def settle(line, text=""):
        (tmp_path / "pyproject.toml").write_text(text)
        args = cli.make_parser().parse_args(line.split())
        args.command_line = line.split()
        flow.begin(args, project_file.find_settings)
        return args

    return settle


def test_the_reference_has_every_flag_and_key():
    page = settings_tables.PAGE.read_text()
    assert page == settings_tables.updated(page), "Run scripts/settings_tables.py"
    assert all(
        f"`{setting.key}`" in page for setting in schema.settings_of("test") if setting.has_key
    )


@pytest.mark.parametrize("command", ["check", "test"])
def test_a_command_has_no_flag_outside_the_schema(command):
    parsed = vars(cli.make_parser().parse_args([command]))
    declared = [setting.key for setting in schema.settings_of(command)]
    assert len(declared) == len(set(declared))
    internal = {"run_command", "command_name", "settings", "trailing", "folder"}
    internal |= {"ignored_keys", "saves_replays", "command_file"}
    assert parsed.keys() - internal <= set(declared)


def test_one_declaration_gives_a_flag_a_key_help_validation_and_a_field(
    settled, monkeypatch, capsys
):
    added = settings.Setting("warm_ups", whole_number(1), "N", "calls before timing", default=2)
    monkeypatch.setitem(schema.GROUPS, "new", [added])
    assert settled("check").warm_ups == 2
    assert settled("test", "[tool.crossrig.test]\nWarm-Ups = 3").warm_ups == 3
    args = settled("check --warm-ups 4", "[tool.crossrig]\nwarm_ups = 3")
    record = dataclasses.make_dataclass("Record", ["warm_ups"])
    assert settings.fields_of(record, args) == {"warm_ups": 4}
    with pytest.raises(InputError, match=r"line 2: .*warm_ups should be a whole number from 1"):
        settled("check", "[tool.crossrig]\nwarm_ups = 0")
    for line in ("check --warm-ups 0", "check --help"):
        with pytest.raises(SystemExit):
            settled(line)
    printed = capsys.readouterr()
    assert "'0' is not a whole number from 1 up" in printed.err
    assert "calls before timing (default: 2)" in printed.out


def test_with_no_settings_the_job_is_the_default_one(settled):
    assert flow.job_of(settled("check"), dialect=Job().dialect) == Job()


def test_a_flag_replaces_its_keys_list_but_exclude_adds_to_it(settled):
    text = '[tool.crossrig.test]\nexclude = "key.txt"\nlabel = ["slow"]'
    args = settled("test --exclude big.bin --label quick", text)
    assert (args.exclude, args.label) == (["key.txt", "big.bin"], ["quick"])


@pytest.mark.parametrize("command", ["check", "test"])
@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('[tool.crossrig.tests]\nexclude = "a"', "line 1: .*no key 'tests'. Did you mean 'test'"),
        ('[tool.crossrig]\nexclude = "a"', r"line 2: .*belongs in \[tool.crossrig.test\]"),
        ('[tool.crossrig.test]\nexclud = "a"', "line 2: .*Did you mean 'exclude'"),
        ('[tool.crosrig.test]\nexclude = "a"', "Rename it"),
        ('[tool.crossrig-test]\nexclude = "a"', "Rename it"),
        ("[tool.crossrig]\ntest = 1", "test should be a table"),
        ("[tool.crossrig.test]\nqueue-timeout = 1\nqueue_timeout = 2", "given twice"),
        ('[tool.crossrig.variants.fast]\ncflag = "-O3"', "fast.*Did you mean 'cflags'"),
        ('[[tool.crossrig.function]]\ncall = "f(x)"\nrefrence = "x"', "Did you mean 'reference'"),
    ],
)
def test_an_unknown_table_or_key_is_an_error_for_both_commands(settled, command, text, said):
    with pytest.raises(InputError, match=said):
        settled(command, text)


@pytest.mark.parametrize("command", ["check", "test"])
def test_both_commands_take_the_projects_variants(settled, tmp_path, command):
    text = '[tool.crossrig.variants.fast]\ncflags = "-O3 -Iinc"\ntoolchain = "clang"'
    job = flow.job_of(settled(f"{command} --variant fast O0", text))
    assert job.variants[0] == Variant("fast", ("-O3", f"-I{tmp_path}/inc"), "clang")
    assert ([variant.name for variant in job.variants], job.variant) == (["fast", "O0"], "")


def test_a_secret_that_lacks_its_name_is_hidden_whole(settled):
    words = ["--env", "hunter2", "--env=hunter2"]
    shown = settings.without_secrets(settled("test").settings, words)
    assert shown == ["--env", "***", "--env=***"]


def test_a_secret_is_in_no_provenance_and_no_error(settled):
    args = settled("test --env A=hunter2 --env=B=hunter2=x --case A=1")
    command = flow.request_for(args, flow.job_of(args), []).provenance.command
    assert command == "crossrig test --env 'A=***' '--env=B=***' --case A=1"
    with pytest.raises(InputError, match="env should be NAME=VALUE") as raised:
        settled("test", '[tool.crossrig.test]\nenv = { A = "hunter2" }')
    assert "hunter2" not in str(raised.value)


def test_a_seed_may_have_twenty_digits(settled):
    assert settled(f"check --seed {10**20 - 1}").seed == 10**20 - 1
