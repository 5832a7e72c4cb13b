import shutil
import sys

import pytest
from elftools.elf.elffile import ELFFile

import crossrig
from crossrig.cases.suite import Job
from crossrig.cli.project_file import read_settings
from crossrig.core.errors import ToolchainMissing
from crossrig.diagnosis import replay
from crossrig.toolchain.toolchains import find_toolchain
from crossrig_devices.targets import TARGETS
from tests.subjects.support import BUILDS, C

ANSWER = C / "answer.c"


def script(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


def answer(lab, artifact):
    with lab.lease(artifact.target.name) as device:
        return device.load(artifact).call("answer")


@pytest.mark.slow
@pytest.mark.parametrize(("target", "name"), BUILDS)
def test_each_compiler_builds_for_each_target(lab, name, target):
    artifact = crossrig.build(ANSWER, target=target, toolchain=name)
    assert name in artifact.compiler
    assert answer(lab, artifact) == 42


@pytest.mark.slow
def test_a_compiler_is_named_by_its_command_or_by_a_variable(lab, tmp_path, monkeypatch):
    wrapper = script(tmp_path / "my tools/cc", 'exec powerpc-linux-gnu-gcc -DANSWER=1 "$@"')
    assert answer(lab, crossrig.build(ANSWER, target="powerpc", toolchain=wrapper)) == 1
    monkeypatch.setenv("CROSSRIG_TOOLCHAIN", "clang")
    monkeypatch.setenv("CROSSRIG_CC_POWERPC", "powerpc-linux-gnu-gcc -DANSWER=2")
    assert answer(lab, crossrig.build(ANSWER, target="powerpc")) == 2
    assert "clang" in crossrig.build(ANSWER, target="x86_64").compiler


def test_a_compiler_for_another_target_is_refused():
    with pytest.raises(crossrig.BuildError, match="builds for x86_64, not for powerpc"):
        crossrig.build(ANSWER, target="powerpc", toolchain="x86_64-linux-gnu-gcc")


@pytest.mark.slow
def test_an_ndk_is_asked_for_the_android_triple(lab, tmp_path):
    """A folder laid out as an NDK. Its clang is the system's, which links with glibc."""
    log = tmp_path / "targets"
    body = f'echo "$1" >> {log}; shift; exec clang --target=aarch64-linux-gnu "$@"'
    script(tmp_path / "ndk/toolchains/llvm/prebuilt/linux-x86_64/bin/clang", body)
    assert answer(lab, crossrig.build(ANSWER, target="arm64", toolchain=tmp_path / "ndk")) == 42
    assert set(log.read_text().split()) == {"--target=aarch64-linux-android24"}
    with pytest.raises(ToolchainMissing, match=r"the NDK builds for .*, not for powerpc"):
        crossrig.build(ANSWER, target="powerpc", toolchain=tmp_path / "ndk")
    with pytest.raises(ToolchainMissing, match="is not an Android NDK"):
        crossrig.build(ANSWER, target="aarch64", toolchain=tmp_path)


def test_a_missing_compiler_comes_with_its_remedy(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert find_toolchain(TARGETS["mips"]).kind == "zig"
    monkeypatch.setitem(sys.modules, "ziglang", None)
    for source, toolchain, message in [
        (ANSWER, None, "install gcc-s390x-linux-gnu libc6-dev-s390x-cross .*crossrig setup"),
        (C / "words.cc", None, r"no C\+\+ compiler for s390x.*g\+\+-s390x-linux-gnu"),
        (ANSWER, "clang", "no clang compiler for s390x.*install clang"),
        (ANSWER, "no-such-cc --flag", "'no-such-cc --flag' does not run"),
    ]:
        with pytest.raises(ToolchainMissing, match=message):
            crossrig.build(source, target="s390x", toolchain=toolchain)


def test_cxx_passes_over_a_gcc_that_has_none(tmp_path, monkeypatch):
    script(tmp_path / "mips-linux-gnu-gcc", f'exec {shutil.which("mips-linux-gnu-gcc")} "$@"')
    monkeypatch.setenv("PATH", str(tmp_path))
    assert find_toolchain(TARGETS["mips"]).kind == "gcc"
    assert find_toolchain(TARGETS["mips"], cxx=True).kind == "zig"


@pytest.mark.parametrize("name", ["./gcc", "./gcc -O1"])
def test_a_relative_toolchain_is_the_file_in_the_current_folder(tmp_path, monkeypatch, name):
    for folder in ("one", "two"):
        wrapper = script(tmp_path / folder / "gcc", f"echo the compiler in {folder}")
        monkeypatch.chdir(wrapper.parent)
        assert find_toolchain(TARGETS["x86_64"], name).version == f"the compiler in {folder}"
        assert find_toolchain(TARGETS["x86_64"], "gcc").cc[0] != str(wrapper)


def test_a_relative_toolchain_in_settings_or_a_replay_starts_from_their_folder(tmp_path):
    wrapper = script(tmp_path / "gcc", "")
    (tmp_path / "pyproject.toml").write_text('[tool.crossrig]\ntoolchain = "./gcc -O1"\n')
    assert read_settings(tmp_path / "pyproject.toml", frozenset())["toolchain"] == f"{wrapper} -O1"
    build = {name: getattr(Job(), name) for name in replay._BUILD_SETTINGS}
    build.update(subjects=[], cflags=[], toolchain="./gcc")
    assert replay._job(build, str(tmp_path)).toolchain == str(wrapper)


@pytest.mark.slow
def test_an_ndk_links_for_large_pages_and_with_its_own_cxx_library(tmp_path):
    """The system's Clang stands in for the NDK's, on a target whose pages are 4 KiB."""
    for name in ("clang", "clang++"):
        body = f'shift; exec {name} "$@"'
        script(tmp_path / "toolchains/llvm/prebuilt/linux-x86_64/bin" / name, body)
    (tmp_path / "a.cc").write_text("int *made = new int;")
    artifact = crossrig.build(
        tmp_path / "a.cc", target="x86_64", toolchain=tmp_path, link="dynamic"
    )
    with artifact.path.open("rb") as file:
        elf = ELFFile(file)
        assert {segment["p_align"] for segment in elf.iter_segments("PT_LOAD")} == {16384}
        needed = [tag.needed for tag in elf.get_section_by_name(".dynamic").iter_tags("DT_NEEDED")]
    assert "libc.so.6" in needed
    assert not any("c++" in name for name in needed)
