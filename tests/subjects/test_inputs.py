"""The kinds of file that `crossrig.build` takes."""

import pytest

import crossrig
from tests.subjects.support import C, archive, compile_with_gcc
from tests.support import BUILT_IN

ANSWER = C / "answer.c"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("target", "toolchain"), [*((target, "gcc") for target in BUILT_IN), ("powerpc64", "clang")]
)
def test_c_and_cxx_share_an_artifact_and_flags(lab, target, toolchain):
    artifact = crossrig.build(
        [ANSWER, C / "words.cc"],
        target=target,
        toolchain=toolchain,
        cflags="-std=c99 -std=c++17 -Wall -Wextra -Werror -lm",
    )
    with lab.lease(target) as device:
        lib = device.load(artifact).options(errors="return")
        assert (lib.call("answer"), lib.call("length", 1)) == (42, 5)
        assert lib.call("length", 2).reason == "no such word"
        uncaught = lib.call("careless_length", 2)
        assert (uncaught.signal, uncaught.function) == ("SIGABRT", "shelf::length_of")


def test_each_target_gets_its_own_objects_and_libraries(lab, tmp_path):
    files = []
    for number, target in enumerate(("x86_64", "powerpc")):

        def built(name, number=number, target=target):
            flags = "-c", f'-DNAME="{name}"', f"-DANSWER={number}"
            return compile_with_gcc(target, ANSWER, tmp_path / f"{target}-{name}.o", *flags)

        files += [built("loose"), archive(target, tmp_path / f"{target}.a", built("a"), built("b"))]
    for number, target in enumerate(("x86_64", "powerpc")):
        with lab.lease(target) as device:
            lib = device.load(crossrig.build([ANSWER, *files], target=target))
            assert lib.exports == ("a", "answer", "b", "loose")
            assert lib.call("b") == lib.call("loose") == number
    with pytest.raises(
        crossrig.BuildError, match=r"is for armv7: .*powerpc.a is built for powerpc"
    ):
        crossrig.build(files, target="armv7")


def test_a_prebuilt_cxx_library_brings_its_runtime(lab, tmp_path):
    member = compile_with_gcc("x86_64", C / "words.cc", tmp_path / "words.o", "-c", driver="g++")
    artifact = crossrig.build(archive("x86_64", tmp_path / "libw.a", member), target="x86_64")
    with lab.lease("x86_64") as device:
        assert device.load(artifact).call("length", 0) == 4


@pytest.mark.parametrize("target", ["x86_64", "powerpc64"])
def test_a_dynamic_link_uses_the_shared_library_at_run_time(lab, tmp_path, target):
    def make_library(value):
        (tmp_path / "lib.c").write_text(f"int from_library(void) {{ return {value}; }}")
        return compile_with_gcc(
            target, tmp_path / "lib.c", tmp_path / "libv.so", "-shared", "-fPIC"
        )

    flags = "-shared", "-fPIC", '-DNAME="inside"'
    exporting = compile_with_gcc(target, ANSWER, tmp_path / "libe.so.1", *flags)
    sources, options = [ANSWER, make_library(1), exporting], {"cflags": "-DANSWER=from_library()"}
    with pytest.raises(crossrig.BuildError, match="needs --link dynamic"):
        crossrig.build(sources, target=target, **options)
    artifact = crossrig.build(sources, target=target, link="dynamic", **options)
    make_library(2)
    with lab.lease(target) as device:
        lib = device.load(artifact)
        assert (lib.call("answer"), lib.call("inside")) == (2, 42)


def test_files_that_cannot_be_built_are_named(tmp_path):
    (tmp_path / "notes.txt").write_text("hello")
    (tmp_path / "empty.o").touch()
    (tmp_path / "only.h").touch()
    objects = [compile_with_gcc(t, ANSWER, tmp_path / f"{t}.o", "-c") for t in ("x86_64", "mips")]
    for sources, message in [
        (tmp_path / "absent.c", "there is no file .*absent.c"),
        (tmp_path, "is a folder"),
        (tmp_path / "notes.txt", "cannot build .*notes.txt"),
        (tmp_path / "empty.o", "cannot build .*empty.o"),
        (tmp_path / "only.h", "sources is empty"),
        ([], "sources is empty"),
        ([3], "a file's path, not 3"),
        (archive("x86_64", tmp_path / "mixed.a", *objects), "mixes objects for mips and x86_64"),
        (crossrig.build(ANSWER, target="x86_64"), "is an executable"),
    ]:
        with pytest.raises(crossrig.BuildError, match=message):
            crossrig.build(sources, target="x86_64")


@pytest.mark.parametrize("toolchain", ["gcc", "clang"])
@pytest.mark.parametrize(
    ("code", "first_line", "advice"),
    [
        (
            "#warning noise\n" * 300 + "int x = nope;",
            r"compiling bad.c .*bad.c:301:9: error: .*nope",
            "",
        ),
        ('#include "gone.h"', "gone.h", "--cflags=-I"),
        ("int gone(void); int f(void) { return gone(); }", "linking .*undefined.*gone", "Add the"),
        ("int main(void) { return 0; }", "linking .*main", "its own main()"),
    ],
    ids=["after warnings", "header", "undefined", "main"],
)
def test_a_failed_build_starts_with_its_first_error(tmp_path, toolchain, code, first_line, advice):
    (tmp_path / "bad.c").write_text(code)
    with pytest.raises(crossrig.BuildError, match=f"^.*{first_line}") as raised:
        crossrig.build(tmp_path / "bad.c", target="x86_64", toolchain=toolchain)
    assert advice in str(raised.value)
    assert len(str(raised.value).splitlines()) < 50
