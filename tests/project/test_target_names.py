"""Facts about a target live in its row, so no other source names a target."""

import ast
import re
from pathlib import Path

import pytest

from crossrig_devices.targets import TARGETS

ROOT = Path(__file__).parents[2]
PACKAGES = ("devices/crossrig_devices", "rpc/crossrig_rpc", "harness/crossrig")
TABLE = ROOT / "devices/crossrig_devices/targets.py"


def names_a_target(text):
    """A sentence may give a target as an example. A name, a triple or a list of names may not."""
    names = set(re.findall(r"\w+", text)) & TARGETS.keys()
    is_sentence = " " in text and not set(re.findall(r"\w+", text)) <= names
    return bool(names) and not is_sentence


def lines_that_name_a_target(source):
    return [
        node.lineno
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.Constant)
        and isinstance(node.value, str)
        and names_a_target(node.value)
    ]


@pytest.mark.parametrize(
    ("source", "lines"),
    [
        ('strict = target.name == "armv7"', [1]),
        ('FLAGS = {"i686": "-msse2"}', [1]),
        ('STRICT = "armv7 mips".split()', [1]),
        ('triple = f"aarch64-linux-{libc}"', [1]),
        ("raise InputError('name a target, such as powerpc64')", []),
    ],
)
def test_a_name_is_told_from_an_example(source, lines):
    assert lines_that_name_a_target(source) == lines


def test_only_the_table_names_a_target():
    found = {
        path: lines
        for package in PACKAGES
        for path in (ROOT / package).rglob("*.py")
        if (lines := lines_that_name_a_target(path.read_text()))
    }
    assert found.pop(TABLE)
    assert not found, "add a field to Target, and read that"
