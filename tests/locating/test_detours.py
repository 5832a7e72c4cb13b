"""The line is found where a wrong value takes a long way, or where a declaration is the fault."""

import re
from pathlib import Path

import pytest

from tests.locating.support import finding_under_make
from tests.locating.test_choosers import findings_in, names_in
from tests.locating.test_functions import marked_line
from tests.support import sampled

PROJECT = Path(__file__).with_name("detours")
IN_THE_HEADER = ("bit_field", "misnamed_type", "array_in_a_struct", "macro_in_a_test")
PROGRAMS = {
    "stray_write": "aarch64",
    "vectors": "aarch64",
    "left_out_cpu": "aarch64",
    "unsigned_in_a_char": "aarch64",
    "tag_for_each_order": "s390x",
    "ifdef_of_a_zero": "s390x",
    "formatted_twice": "armv7",
}
pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", params=sampled(["clang-19", "clang"], 0))
def findings(request, cli, tmp_path_factory):
    return findings_in(PROJECT, request.param, cli, tmp_path_factory)


@pytest.mark.parametrize("name", [name for name in names_in(PROJECT) if name != "tag_of_letters"])
def test_the_marked_line_is_named(findings, name):
    file = "library.h" if name in IN_THE_HEADER else "library.c"
    location = findings[name]["location"]
    assert location, findings[name]["notes"]
    assert (location["file"], location["line"]) == (file, marked_line(PROJECT / file, name))


def test_a_variadic_argument_is_told_with_both_widths(findings):
    finding = findings["narrow_argument"]
    assert finding["cause"] == "variadic-argument"
    assert re.search(
        r"2 of 4 .* has 4 bytes, and `va_arg` takes 8", finding["location"]["evidence"]
    )


def test_a_tests_tag_is_not_named_if_the_library_had_it_too(findings):
    finding = findings["tag_of_letters"]
    assert finding["location"] is None
    assert set(re.findall(r"\(in (\w+)\)", " ".join(finding["notes"]))) == {"main", "copy_cue"}


@pytest.mark.parametrize("name", sampled(PROGRAMS, 0, always=["vectors"]))
def test_the_marked_line_of_a_program_is_named(cli, tmp_path, name):
    source = PROJECT.with_name("programs") / f"{name}.c"
    finding = finding_under_make(cli, tmp_path, source.read_text(), PROGRAMS[name], "-O2")
    assert finding["location"], finding["notes"]
    assert finding["location"]["line"] == marked_line(source, "fault")


@pytest.mark.exhaustive
def test_a_number_that_is_kept_in_network_order_has_two_places(cli, tmp_path):
    (tmp_path / "net.c").write_text((PROJECT.with_name("programs") / "net.c").read_text())
    source = """\
void parse(unsigned *address), allow(const unsigned *address, int *is_allowed);
int main(void) {
  unsigned address;
  int is_allowed;
  parse(&address);
  allow(&address, &is_allowed);
  return !is_allowed;
}
"""
    finding = finding_under_make(cli, tmp_path, source, "s390x", "net.c")
    assert finding["location"] is None
    assert set(re.findall(r"\(in (\w+)\)", " ".join(finding["notes"]))) == {"parse", "allow"}


@pytest.mark.exhaustive
def test_a_check_that_the_compiler_decides_is_not_the_line(cli, tmp_path):
    source = """\
#include <stdlib.h>
enum { CHAR_IS_SIGNED = 1 };
int main(void) {
  if (CHAR_IS_SIGNED != ((char)255 < 0)) exit(1);
  return 0;
}
"""
    finding = finding_under_make(cli, tmp_path, source, "aarch64")
    assert (finding["location"], finding["cause"]) == (None, "char-sign")
    assert "t.c:4, and its source is unclear" in " ".join(finding["notes"])


def test_many_calls_of_sscanf_on_one_buffer_are_each_looked_at_once(cli, tmp_path):
    source = """\
#include <stdio.h>
#include <string.h>
int main(void) {
  unsigned char key[64];
  unsigned first;
  for (int at = 0; at < 64; at++) sscanf(at ? "00" : "01", "%2hhx", key + at);
  memcpy(&first, key, 4);
  return first != 1;
}
"""
    assert finding_under_make(cli, tmp_path, source, "s390x")["location"]["line"] == 7
