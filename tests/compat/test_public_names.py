"""Today's public API only adds to that of commit 4cacc35.

tests/project/test_public_api.py holds its own public_api.txt equal to the code, so comparing the
two files is enough. The stored one never changes.
"""

import ast
import re
from pathlib import Path

import pytest

RELEASED = Path(__file__).with_name("stored") / "public_api.txt"
TODAY = Path(__file__).parents[1] / "project/public_api.txt"


def parameters(text):
    """(name, kind, default) of each. The default is source text, or None if there is none."""
    args = ast.parse(f"def f({text}): pass").body[0].args
    ordered = [(arg.arg, "positional only") for arg in args.posonlyargs]
    ordered += [(arg.arg, "positional") for arg in args.args]
    defaults = [None] * (len(ordered) - len(args.defaults)) + args.defaults + args.kw_defaults
    ordered += [(arg.arg, "keyword") for arg in args.kwonlyargs]
    found = [
        (name, kind, default and ast.unparse(default))
        for (name, kind), default in zip(ordered, defaults, strict=True)
    ]
    return found + [
        (star, star, "") for star, arg in (("*", args.vararg), ("**", args.kwarg)) if arg
    ]


def takes_every_old_call(old, new):
    old, new = parameters(old), parameters(new)

    def kept(name, kind, default):
        became_optional = default is None and any(each[:2] == (name, kind) for each in new)
        return became_optional or (name, kind, default) in new

    def by_position(found):
        return [name for name, kind, _ in found if kind.startswith("positional") or kind == "*"]

    old_names = {name for name, _, _ in old}
    return (
        all(kept(*each) for each in old)
        and by_position(new)[: len(by_position(old))] == by_position(old)
        and all(default is not None for name, _, default in new if name not in old_names)
    )


def is_kept(line, today):
    if line in today:
        return True
    if call := re.fullmatch(r"([\w.]+\()(.*)\)", line):
        news = [each[len(call[1]) : -1] for each in today if each.startswith(call[1])]
        return any(takes_every_old_call(call[2], new) for new in news)
    if error := re.fullmatch(r"(\w+ < )(.*)", line):
        news = [each.removeprefix(error[1]) for each in today if each.startswith(error[1])]
        return any(set(error[2].split(", ")) <= set(new.split(", ")) for new in news)
    return False


def test_nothing_was_removed_or_changed():
    released, today = RELEASED.read_text().splitlines(), TODAY.read_text().splitlines()
    assert "Lab.close(self)" in released
    assert [line for line in released if not is_kept(line, today)] == []


@pytest.mark.parametrize(
    ("old", "new", "kept"),
    [
        ("f(a, b=1)", "f(a, b=1, c=2, *, d=None)", True),
        ("f(a, *, b)", "f(a, *, c=1, b=2)", True),
        ("f(a, b=1)", "f(a, c=2, b=1)", False),
        ("f(a, b=1)", "f(a, b=2)", False),
        ("f(a, b=1)", "f(a, b)", False),
        ("f(a, b=1)", "f(a, *, b=1)", False),
        ("f(a)", "f(a, *, b)", False),
        ("f(a)", "f(b)", False),
        ("f(a)", "g(a)", False),
        ("f(a, *rest)", "f(a, b=1, *rest)", False),
        ("f(a, **named)", "f(a)", False),
        ("E < Error, Exception", "E < Error, OSError, Exception", True),
        ("E < Error, Exception", "E < Exception", False),
        ("crossrig check --json", "crossrig check --jsonl", False),
    ],
)
def test_a_break_is_told_from_an_addition(old, new, kept):
    assert is_kept(old, [new]) == kept
