"""Code that is right, and only stands near a fault, is not named. Nothing false is said of it."""

import json
import re
import shutil
from pathlib import Path

import pytest

from tests.locating.test_choosers import findings_in
from tests.locating.test_functions import marked_line

PROJECT = Path(__file__).with_name("bystanders")
pytestmark = [pytest.mark.slow, pytest.mark.exhaustive]


@pytest.fixture(scope="module", params=["clang-19", "clang"])
def findings(request, cli, tmp_path_factory):
    return findings_in(PROJECT, request.param, cli, tmp_path_factory)


def is_at_its_mark(findings, name, file="library.c"):
    location = findings[name]["location"]
    assert location, findings[name]["notes"]
    return (location["file"], location["line"]) == (file, marked_line(PROJECT / file, name))


def rivals(finding):
    assert finding["location"] is None
    return set(re.findall(r"\(in (\w+)\)", " ".join(finding["notes"])))


def test_what_follows_a_computed_goto_is_not_taken_for_own_code(findings):
    assert is_at_its_mark(findings, "jumps_by_a_table")


def test_va_arg_in_a_macro_is_not_taken_for_own_code(cli, tmp_path):
    """The `va_arg` of armv7 is the least like that of x86_64."""
    shutil.copytree(PROJECT, tmp_path, dirs_exist_ok=True)
    (tmp_path / "Makefile").write_text(
        "t: main.c library.c\n\t$(CC) $(CFLAGS) $^ -o t\ncheck: t\n\t./t argument_in_a_macro\n"
    )
    words = "--device=x86_64", "--device=armv7", "--explain=300", "--json=r.json"
    assert cli("test", *words, cwd=tmp_path).returncode == 1
    (finding,) = json.loads((tmp_path / "r.json").read_text())["findings"]
    assert finding["cause"] == "char-sign"
    assert finding["location"]["line"] == marked_line(PROJECT / "library.c", "argument_in_a_macro")


def test_a_check_is_not_named_for_a_char_that_the_library_made(findings):
    assert is_at_its_mark(findings, "field_of_a_result", "library.h")
    assert rivals(findings["byte_of_a_buffer"]) == {"main", "byte_of_a_buffer"}
    assert findings["byte_of_a_buffer"]["cause"] == "char-sign"


@pytest.mark.parametrize(
    "name",
    [
        "idle_swap_after",
        "idle_swap_before",
        "idle_swap_of_a_value",
        "idle_macro",
        "swap_of_another",
    ],
)
def test_a_copy_is_not_named_for_the_swap_of_its_number(findings, name):
    assert is_at_its_mark(findings, name)


def test_an_empty_swap_with_no_test_of_the_order_gives_no_line(findings):
    assert rivals(findings["empty_swap"]) == {"empty_swap", "swap_later"}


def test_where_two_macros_compute_the_use_is_named_and_both_are_told(findings):
    name = "test_in_a_macro"
    assert is_at_its_mark(findings, name)
    header = (PROJECT / "library.h").read_text()
    for macro in ("IS_CONTROL", "IS_LOW"):
        line = header.partition(f"#define {macro}")[0].count("\n") + 1
        assert f"`{macro}` (library.h:{line})" in findings[name]["location"]["evidence"]


@pytest.mark.parametrize("name", ["other_width", "member_in_a_macro", "member_of_a_result"])
def test_no_swap_is_advised_for_a_read_at_another_width(findings, name):
    assert is_at_its_mark(findings, name, "library.h" if "macro" in name else "library.c")
    assert findings[name]["cause"] == "byte-order"
    assert "as one type" in findings[name]["advice"]
    assert "le32toh" in findings["swap_of_another"]["advice"]


def test_own_code_that_an_experiment_cures_has_a_cause(findings):
    assert is_at_its_mark(findings, "own_code")
    assert findings["own_code"]["cause"] == "own-code"
    assert findings["own_code"]["proof"] == "powerpc passes with the value from x86_64"


def test_an_assertion_is_not_said_to_make_a_wrong_value(findings):
    assert "wrong value" not in findings["own_assertion"]["location"]["evidence"]
