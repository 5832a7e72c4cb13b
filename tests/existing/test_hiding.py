"""A value of --env is hidden however a test prints it."""

import base64
import html
import json
import shlex
from urllib.parse import quote, quote_plus

import pytest

from crossrig.suites.projects.hiding import Secrets

ENCODINGS = {
    "plain": lambda text: text,
    "repr": lambda text: repr(text)[1:-1],
    "bytes": lambda text: repr(text.encode())[2:-1],
    "json": lambda text: json.dumps(text)[1:-1],
    "json twice": lambda text: json.dumps(json.dumps(text)[1:-1])[1:-1],
    "go's json": lambda text: json.dumps(text)[1:-1].replace("&", "\\u0026").replace("/", "\\/"),
    "url": lambda text: quote(text, safe=""),
    "form": quote_plus,
    "xml": html.escape,
    "shell": lambda text: shlex.quote(text).removeprefix("'").removesuffix("'"),
    "hex": lambda text: text.encode().hex(),
    "hex bytes": lambda text: text.encode().hex(" ").upper(),
    "base64": lambda text: base64.b64encode(text.encode()).decode(),
    "base64 of a line": lambda text: base64.encodebytes(f"{text}\n".encode()).decode().strip(),
    "base64url": lambda text: base64.urlsafe_b64encode(text.encode()).decode().rstrip("="),
}
VALUES = [
    "hunter2hunter2",
    "p@ss w/\"r'd&<ü>\\x??>>~😀",
    "a\tb\ncdefg",
    "k" * 70 + "9",
    "4711",
    "x7z",
]


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_value_is_hidden_in_each_encoding(encoding):
    for value in VALUES:
        printed = f"sent [{ENCODINGS[encoding](value)}] and failed"
        assert Secrets({"KEY": value}).hide(printed) == "sent [$KEY] and failed", value


@pytest.mark.parametrize("user", ["a", "ab", "abc"])
def test_a_value_is_hidden_inside_longer_base64(user):
    header = base64.b64encode(f"{user}:hunter2hunter2!".encode()).decode()
    before, after = Secrets({"KEY": "hunter2hunter2"}).hide(header).split("$KEY")
    assert len(before + after) <= len(header) - 17


def test_what_is_left_of_a_value_that_was_cut_short_is_hidden():
    secrets = Secrets({"KEY": "tok_0123456789abcdefghij"})
    assert secrets.hide("assert 'tok_0123...fghij' == ''") == "assert '$KEY...$KEY' == ''"


def test_a_long_piece_of_a_value_and_a_urls_password_are_hidden():
    env = {"KEY": "tok_0123456789abcdefghij", "DB": "pg://app:open%2Fsesame@db/x?token=letmein"}
    secrets = Secrets(env | {"DATA": "/home/ann/project1/data", "MODE": "reference kernels"})
    assert secrets.hide("[tok_012345] [6789abcdef]") == "[$KEY] [$KEY]"
    assert secrets.hide("password open/sesame, letmein") == "password $DB, $DB"
    spared = "/home/ann/project1/t.c: the reference differs"
    assert secrets.hide(spared) == spared


def test_a_value_is_hidden_line_by_line():
    secrets = Secrets({"KEY": "first line\nsecond"})
    assert secrets.hide("> first line\n> second;") == "> $KEY\n> $KEY;"
    assert secrets.hide_in_name("test[second]") == "test[$KEY]"


def test_a_short_value_spares_other_text():
    secrets = Secrets({"N": "1", "PIN": "42", "MODE": "fast", "CODE": "4711"})
    spared = "1 of 10, at f.c:42, in 0.42 s and 1420 steps"
    assert secrets.hide(f"N=1, pin 42; {spared}") == f"N=$N, pin $PIN; {spared}"
    assert secrets.hide_in_name("fast_login[4711]::42") == "fast_login[$CODE]::42"


def test_a_value_of_many_backslashes_does_not_backtrack():
    assert Secrets({"KEY": "a" + "\\" * 60 + "b"}).hide("a" + "\\" * 200) == "$KEY"
