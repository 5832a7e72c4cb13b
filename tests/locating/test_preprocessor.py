"""A fault in a macro or an #if is placed there, and a fault in a macro's use is not."""

import json
from pathlib import Path

import pytest

from tests.locating.support import assert_at_its_mark, finding_under_make
from tests.locating.test_choosers import CLANGS, findings_in, names_in

PROJECT = Path(__file__).with_name("preprocessor")


@pytest.fixture(scope="module", params=CLANGS)
def findings(request, cli, tmp_path_factory):
    return findings_in(PROJECT, request.param, cli, tmp_path_factory)


@pytest.mark.slow
@pytest.mark.parametrize("name", names_in(PROJECT))
def test_a_macro_is_named_only_if_its_text_is_the_fault(findings, name):
    file = "bytes.h" if f"/* {name} */" in (PROJECT / "bytes.h").read_text() else "library.c"
    assert_at_its_mark(findings, name, PROJECT / file)


@pytest.mark.slow
def test_a_macro_that_is_named_has_its_use_in_the_evidence(findings):
    finding = findings["two_definitions"]
    assert finding["location"]["function"] == "LOAD16"
    assert "used at library.c:7, in two_definitions" in finding["location"]["evidence"]
    assert finding["cause"] != "byte-order"


ASKS_CLANGS_WAY = """\
#include <stdint.h>
#include <string.h>
uint32_t count(const uint8_t *file) {
  uint32_t word;
  memcpy(&word, file, 4);
#ifdef __BIG_ENDIAN__
  word = __builtin_bswap32(word);
#endif
  return word;
}
"""


@pytest.mark.slow
def test_a_macro_that_gcc_lacks_is_not_blamed_on_gcc(cli, tmp_path):
    (tmp_path / "count.c").write_text(ASKS_CLANGS_WAY)
    words = "--subject=count.c", "--function=count(file[4])", "--explain=300", "--json=r.json"
    devices = "--device=x86_64", "--device=s390x"
    assert cli("check", "--suite=functions", *words, *devices, cwd=tmp_path).returncode == 1
    (finding,) = json.loads((tmp_path / "r.json").read_text())["findings"]
    assert finding["cause"] == "missing-macro"
    assert (finding["location"]["line"], finding["location"]["function"]) == (6, "count")
    assert "compiler" not in " ".join(finding["notes"])


ONE_SIDE_IS_SOUND = """\
#include <stdio.h>
#include <string.h>
static void forgets(char *to, const char *from) {}
static void put(char *to, const char *from) {
#if __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__
  strncpy(to, from, 2);
#else
  forgets(to, from);
#endif
}
int main(void) {
  char text[4] = {0};
  put(text, "ab");
  return strcmp(text, "ab") != 0;
}
"""


@pytest.mark.slow
def test_sound_code_that_only_the_right_run_has_is_not_named(cli, tmp_path):
    finding = finding_under_make(cli, tmp_path, ONE_SIDE_IS_SOUND, "powerpc")
    assert finding["location"] is None or finding["location"]["line"] in (3, 8)
    assert "t.c:6" in " ".join(finding["notes"])
