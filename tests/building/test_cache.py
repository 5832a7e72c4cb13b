import os
import shutil
import subprocess
import sys

import pytest

import crossrig
from tests.subjects.support import C, archive, compile_with_gcc


@pytest.fixture
def folder(tmp_path):
    """Its name has what a make rule must escape."""
    made = tmp_path / "my $ource #1"
    made.mkdir()
    shutil.copy(C / "answer.c", made)
    return made


@pytest.fixture
def answer(lab, folder):
    with lab.lease("x86_64") as device:

        def build_and_call(*cflags, **options):
            artifact = crossrig.build(
                folder / "answer.c", target="x86_64", cflags=cflags, **options
            )
            return device.load(artifact).call("answer")

        yield build_and_call


def define(header, value):
    """The size and the modification time stay the same, as after a quick edit or a checkout."""
    header.parent.mkdir(exist_ok=True)
    header.write_text(f"#define ANSWER {value}\n")
    os.utime(header, (1e9, 1e9))


@pytest.mark.parametrize("toolchain", ["gcc", "clang"])
def test_a_changed_or_shadowing_header_is_noticed(answer, folder, toolchain):
    flags = "-DWITH_HEADER", f"-I{folder / 'first'}", "-I", str(folder / "second")
    for value, place in enumerate(["second", "second", "first", "."]):
        define(folder / place / "answer.h", value)
        assert answer(*flags, toolchain=toolchain) == value
    (folder / "answer.h").unlink()
    assert answer(*flags, toolchain=toolchain) == 2


def test_flags_response_files_variables_and_the_current_folder_count(answer, folder, monkeypatch):
    for value in (1, 2):
        assert answer(f"-DANSWER={value}") == value
        (folder / "flags").write_text(f"-DANSWER={value}")
        assert answer(f"@{folder / 'flags'}") == value
        define(folder / str(value) / "answer.h", value)
        monkeypatch.chdir(folder / str(value))
        assert answer("-DWITH_HEADER", "-I.") == value
        with monkeypatch.context() as patch:
            patch.setenv("CPATH", str(folder / str(value)))
            assert answer("-DWITH_HEADER") == value


def test_a_changed_library_is_linked_again(answer, folder):
    for value in (1, 2):
        (folder / "lib.c").write_text(f"int from_library(void) {{ return {value}; }}")
        member = compile_with_gcc("x86_64", folder / "lib.c", folder / "lib.o", "-c")
        archive("x86_64", folder / "libv.a", member)
        assert answer("-DANSWER=from_library()", f"-L{folder}", "-lv") == value


def test_a_damaged_product_is_made_again(answer, folder):
    crossrig.build(folder / "answer.c", target="x86_64").path.write_bytes(b"cut short")
    assert answer() == 42


@pytest.mark.slow
def test_processes_that_start_together_compile_each_file_once(folder, tmp_path):
    log, compiler = tmp_path / "log", tmp_path / "cc"
    compiler.write_text(f'#!/bin/sh\necho "$*" >> {log}\nexec gcc "$@"\n')
    compiler.chmod(0o755)
    code = (
        "import crossrig; "
        f"print(crossrig.build('answer.c', target='x86_64', toolchain='{compiler}').digest)"
    )

    def start():
        environment = {**os.environ, "CROSSRIG_CACHE_DIR": str(tmp_path / "cache")}
        argv = [sys.executable, "-c", code]
        return subprocess.Popen(argv, cwd=folder, env=environment, stdout=subprocess.PIPE)

    def commands():
        """Without those that only ask the compiler what it would read."""
        lines = [line for line in log.read_text().splitlines() if " -o " in line]
        return [line.partition(" -M")[0] for line in lines if not {"-###", "-E"} & {*line.split()}]

    (digest,) = {process.communicate()[0] for process in [start() for _ in range(4)]}
    first = commands()
    assert len(digest.strip()) == 64
    assert len(set(first)) == len(first) > 2
    assert sum("-static" in command for command in first) == 1
    assert start().communicate()[0] == digest
    assert commands() == first
