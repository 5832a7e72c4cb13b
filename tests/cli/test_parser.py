import shlex

import pytest

from crossrig import cli
from crossrig.cli.overview import ACTION_EXAMPLES, EXAMPLES


def parse(line):
    return cli.make_parser().parse_args(line.split())


@pytest.mark.parametrize(
    ("line", "key", "value"),
    [
        ("hold board -- git log -- src", "command", ["git", "log", "--", "src"]),
        ("hold board --priority 1 -- ls -l -- -x", "command", ["ls", "-l", "--", "-x"]),
        ("hold board --priority 1 bash", "command", ["bash"]),
        ("hold board --queue-timeout 0.0", "queue_timeout", 0),
        ("devices drain a --reason why b", "selectors", ["a", "b"]),
        ("certificates tls a --client ci b", "hosts", ["a", "b"]),
        ("run program --timeout 1 -- -x", "args", ["--timeout", "1", "--", "-x"]),
        ("replay file --subject a.c b.c", "subject", ["a.c", "b.c"]),
        ("replay file --cflags=-O3 --cflags=-g", "cflags", ["-O3", "-g"]),
    ],
)
def test_no_word_is_lost(line, key, value):
    assert getattr(parse(line), key) == value


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("check --devcie armv7", "crossrig check: error: unrecognized arguments: --devcie armv7."),
        ("check --sanitise", "Did you mean '--sanitize'?"),
        ("check --subjects=a.c", "Did you mean '--subject'?"),
        ("check a.c", "crossrig check: error: unrecognized arguments: a.c\n"),
        ("check --cflags -O3", "Write --cflags='FLAGS'"),
        ("deploy ssh://board --agent-args --insecure", "Write --agent-args='FLAGS'"),
        ("params convert a b --forc", "Did you mean '--force'?"),
        ("hold board ls -l", "unrecognized arguments: -l"),
        ("certificates", "required: FOLDER\n"),
    ],
)
def test_a_mistake_is_named_with_its_remedy(line, words, capsys):
    with pytest.raises(SystemExit, match="2"):
        parse(line)
    assert words in capsys.readouterr().err


@pytest.mark.parametrize(
    "mistake", ["--env KEY hunter2", "--env hunter2", "--evn KEY=hunter2", "--evn=KEY=hunter2"]
)
def test_a_mistyped_variable_is_refused_without_its_value(mistake, capsys):
    with pytest.raises(SystemExit, match="2"):
        parse(f"test {mistake}")
    assert "hunter2" not in capsys.readouterr().err


def test_ctrl_c_while_the_commands_load(monkeypatch, capsys):
    def interrupted(command):
        raise KeyboardInterrupt

    monkeypatch.setattr(cli, "make_parser", interrupted)
    try:
        assert cli.main(["check"]) == 130
    except KeyboardInterrupt:
        pytest.fail("it would end in a traceback")
    assert capsys.readouterr().err == "crossrig: interrupted\n"


def test_each_command_is_listed_and_its_help_ends_with_an_example_that_parses(capsys):
    parser = cli.make_parser()
    for name, example in EXAMPLES.items():
        assert f"\n  {name} " in parser.format_help()
        with pytest.raises(SystemExit):
            parser.parse_args([name, "--help"])
        assert capsys.readouterr().out.endswith(f"example:\n  {example}\n")
        parser.parse_args(shlex.split(example.partition(" >")[0])[1:])


@pytest.mark.parametrize("example", ACTION_EXAMPLES)
def test_an_actions_help_ends_with_an_example_that_parses(capsys, example):
    parser = cli.make_parser()
    with pytest.raises(SystemExit):
        parser.parse_args([*example.split()[:2], "--help"])
    assert capsys.readouterr().out.endswith(f"example:\n  crossrig {example}\n")
    parser.parse_args(example.split())
