"""The line is that of the statement which chose, with an old Clang and with a new one."""

import json
import os
import re
import shutil
from pathlib import Path

import pytest

from crossrig.diagnosis.traces.helpers import names_an_order
from tests.locating.test_functions import marked_line
from tests.support import sampled

LIBRARY = Path(__file__).with_name("library")
CLANGS = sampled(["clang-19", "clang"], 0, always=["clang-19"])
RIVALS = {
    "two_widths": {"load64", "two_widths"},
    "two_functions": {"summed", "finished"},
    "read_on_trust": {"sum_of", "fill"},
    "takes_any_bytes": {"main", "put"},
}
LISTS = """\
cmake_minimum_required(VERSION 3.20)
project(sample {language})
enable_testing()
file(GLOB sources *.c *.cc)
add_executable(main ${{sources}})
foreach(name {names})
  add_test(NAME ${{name}} COMMAND main ${{name}})
endforeach()
"""


def names_in(project):
    (main,) = project.glob("main.*")
    return re.findall(r"^  TEST\((\w+)\)", main.read_text(), re.MULTILINE)


def findings_in(project, compiler, cli, tmp_path_factory):
    """By the name of each test."""
    tools, folder = tmp_path_factory.mktemp("tools"), tmp_path_factory.mktemp("project")
    clang = shutil.which(compiler)
    assert clang, f"{compiler} is not installed"
    (tools / "clang").symlink_to(clang)
    (tools / "clang++").symlink_to(clang)
    shutil.copytree(project, folder, dirs_exist_ok=True)
    language, device = ("C", "powerpc") if (project / "main.c").exists() else ("CXX", "s390x")
    lists = LISTS.format(language=language, names=" ".join(names_in(project)))
    (folder / "CMakeLists.txt").write_text(lists)
    words = "--device=x86_64", f"--device={device}", "--retries=0", "--explain=600", "--json=r.json"
    done = cli("test", *words, cwd=folder, env={"PATH": f"{tools}:{os.environ['PATH']}"})
    assert done.returncode == 1, done.stdout + done.stderr
    found = json.loads((folder / "r.json").read_text())["findings"]
    return {case: finding for finding in found for case in finding["cases"]}


@pytest.fixture(scope="module", params=CLANGS)
def findings(request, cli, tmp_path_factory):
    return findings_in(LIBRARY, request.param, cli, tmp_path_factory)


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in names_in(LIBRARY) if name not in RIVALS])
def test_the_statement_that_chose_is_named(findings, name):
    file = "main.c" if name == "the_tests_own" else "library.c"
    location = findings[name]["location"]
    assert location, findings[name]["notes"]
    assert (location["file"], location["line"]) == (file, marked_line(LIBRARY / file, name))


@pytest.mark.slow
def test_where_two_statements_fit_both_are_told_and_neither_is_the_line(findings):
    for name, functions in RIVALS.items():
        assert findings[name]["location"] is None
        assert set(re.findall(r"\(in (\w+)\)", " ".join(findings[name]["notes"]))) == functions


def test_a_name_promises_a_byte_order_only_by_a_whole_word():
    promising = ["read_le32", "MEM_readLE16", "fromBigEndian", "ntohl", "htobe64", "lfs_tole32"]
    others = ["table", "swap32", "read32", "begin", "length", "LZ4_read_ARCH"]
    assert list(filter(names_an_order, promising + others)) == promising
