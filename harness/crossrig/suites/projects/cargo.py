"""Cargo's tests.

Cargo itself says how to start each test program: it is run with a runner that only writes down the
folder and the variables that it was given.
"""

import contextlib
import functools
import json
import os
import re
import shlex
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from crossrig.calls.programs import Command, Ended
from crossrig.core.errors import BuildError, ToolchainMissing
from crossrig.packing import debian, programs_c
from crossrig.packing.executables import target_of
from crossrig.packing.host_tools import ToolFailed
from crossrig.suites.projects import frameworks, tap
from crossrig.suites.projects.building import Build
from crossrig.suites.projects.results import How, Result, failed_start, failure, passed, text_of
from crossrig.suites.projects.session import ProjectSession, Test
from crossrig.suites.projects.stand_ins import write_script
from crossrig_devices.transports.folders import remove_tree

_WITH_A_VALUE = ("--test-threads", "--color", "--format", "--logfile", "--shuffle-seed", "-Z")
_DEBIAN_RUSTC = Path("/usr/bin/rustc")
_HOWS: dict[str, How] = {"ok": "passed", "FAILED": "failed", "ignored": "skipped"}
_NOT_CARGOS = re.compile(r"_|(OLD)?PWD|SHLVL|PATH|LD_PRELOAD|CROSSRIG_.*|RUST_RECURSION_COUNT")
_CROSS_DOC_TESTS = (1, 89)
"""Before this version they are unstable, and Cargo leaves them out in silence."""
_DOC_TESTS = "doc"


def _prefix(triple: str) -> str:
    return f"CARGO_TARGET_{triple.upper().replace('-', '_')}"


def act_as_target(build: Build) -> str:
    """Makes `cargo` build for the target. Returns advice, if that takes another Rust."""
    triple, variables = build.target.rust_triple, build.manifest.variables
    host = programs_c.host_toolchain()
    variables["CARGO_BUILD_TARGET"] = triple
    variables[f"{_prefix(host.target.rust_triple)}_LINKER"] = host.cc[0]  # For build scripts.
    variables |= {"HOST_CC": host.cc[0], "HOST_CXX": host.cxx[0]}
    variables[f"{_prefix(triple)}_LINKER"] = variables["CC"]
    rustc = os.environ.get("RUSTC", "rustc")
    asked = [rustc, "--print=target-libdir", f"--target={triple}"]
    if Path(libraries := build.run("building", asked, install="cargo").strip()).is_dir():
        return ""
    build.also_read.add(libraries)
    add_target = f"`rustup target add {triple}`"
    if not (_DEBIAN_RUSTC.exists() and build.target.in_debian):
        debians = ", or install Debian's cargo" * build.target.in_debian
        raise ToolchainMissing(
            f"Rust has no standard library for {build.target} here. Run {add_target}{debians}."
        )
    version = build.run("building", ["dpkg-query", "-W", "-f=${Version}", "rustc"])
    root = debian.unpacked(build.target, [f"libstd-rust-dev={version}"]) / "usr"
    for own in Path("/usr/lib/rustlib").glob("*-linux-*"):  # For build scripts and macros.
        with contextlib.suppress(FileExistsError):
            (root / "lib/rustlib" / own.name).symlink_to(own)
    # The flag goes in a script, since RUSTFLAGS would override those of the project.
    for name in ("rustc", "rustdoc"):
        script = build.folder / "bin" / name
        write_script(script, f'exec {_DEBIAN_RUSTC.with_name(name)} --sysroot={root} "$@"')
        variables[name.upper()] = str(script)
    write_script(build.folder / "bin/cargo", f'exec {_DEBIAN_RUSTC.with_name("cargo")} "$@"')
    if Path(shutil.which(rustc) or rustc).resolve() == _DEBIAN_RUSTC:
        return ""
    return f"built with Debian's Rust {version}. For yours, run {add_target}."


def build(build: Build) -> Any:
    build.prepare(build.packages())
    advice = act_as_target(build)
    rustc = build.manifest.variables.get("RUSTC") or os.environ.get("RUSTC", "rustc")
    build.compiler = build.run("building", [rustc, "--version"]).strip()
    build.manifest.notes += [advice] if advice else []
    for path in build.sources.regular_files():  # Cargo goes by dates.
        if not build.copy_of(path).is_symlink():
            os.utime(build.copy_of(path))
    flags = [f"--target-dir={build.kept}", *build.args]
    version = tuple(map(int, re.findall(r"\d+", build.compiler)[:2]))
    if version < _CROSS_DOC_TESTS and build.manifest.is_foreign:
        build.manifest.variables["RUSTC_BOOTSTRAP"] = "1"
        flags.append("-Zdoctest-xcompile")
    with build.step(f"building with Cargo and {build.compiler}"):
        try:
            printed, starts = _list(build, flags)
        except ToolFailed as error:
            first, _, rest = str(error).partition("\n")
            raise (BuildError(f"{first}\nIt was {advice}\n{rest}") if advice else error) from None
    messages = [json.loads(line) for line in printed.splitlines() if line.startswith('{"')]
    made = [message for message in messages if message.get("executable")]
    own = [m["executable"] for m in made if target_of(m["executable"]) == build.target]
    build.manifest.programs_aside += own
    for message in messages:  # What build scripts made, which tests find through OUT_DIR.
        if build.target.rust_triple in message.get("out_dir", ""):
            build.manifest.needs.append(message["out_dir"])
    scratch = build.kept / build.target.rust_triple / "tmp"
    remove_tree(scratch)
    build.manifest.scratch = [str(scratch), str(build.kept / "tmp")]
    return {
        "programs": [_program(build, m, starts) for m in made if m["profile"]["test"]],
        "doc_tests": re.findall(r"(?m)^(.* \(line \d+\)): test$", printed),
        "flags": flags,
    }


def _list(build: Build, flags: Sequence[str]) -> tuple[str, dict[str, tuple[str, dict[str, str]]]]:
    """Cargo's messages with the names of the doc tests, and each program's folder and variables."""
    notes, runner = build.folder / "work/tmp/starts", build.folder / "bin/cargo-runner"
    notes.mkdir()
    write_script(
        runner, f'{{ printf "%s\\0" "$1" "$(pwd)"; env -0; }} >{shlex.quote(str(notes))}/$$'
    )
    env = {f"{_prefix(build.target.rust_triple)}_RUNNER": str(runner)}
    argv = ["cargo", "test", "--message-format=json-render-diagnostics", *flags, "--", "--list"]
    printed = build.run("building", argv, env=env)
    given = {**os.environ, "LC_ALL": "C.UTF-8", **build.environment(), **env}
    starts = {}
    for note in notes.iterdir():
        program, folder, *entries = os.fsdecode(note.read_bytes()).split("\0")[:-1]
        found = dict(entry.partition("=")[::2] for entry in entries)
        added = {
            n: v for n, v in found.items() if given.get(n) != v and not _NOT_CARGOS.fullmatch(n)
        }
        starts[program] = folder, added
    return printed, starts


def _program(build: Build, message: Any, starts: Any) -> dict[str, Any]:
    """It is named by its source, since a library and a program may share a name."""
    program = message["executable"]
    folder, env = starts.get(program) or (str(Path(message["manifest_path"]).parent), {})
    return {
        "name": os.path.relpath(message["target"]["src_path"], build.copy),
        "path": program,
        "folder": folder,
        "env": env,
        "is_for_host": target_of(program) != build.target,
    }


def run(session: ProjectSession) -> Iterator[Result]:
    programs = {}
    for each in session.tests["programs"]:
        if each["is_for_host"]:
            session.notes.append(f"{each['name']} is a procedural macro's, which runs on the host")
        else:
            programs[each["name"]] = session.command([each["path"]], each["folder"], each["env"])
    args = session.project.args
    # A filter among the arguments narrows the list. Beside a test's own name, it would add tests.
    flags = [
        word
        for before, word in zip(["", *args], args, strict=False)
        if before in _WITH_A_VALUE or (word.startswith("-") and word not in ("--exact", "--skip"))
    ]
    framework = frameworks.Framework(
        [*args, "--list"], args, functools.partial(_tests, flags), _marks
    )
    yield from frameworks.run(session, framework, programs)
    if session.tests["doc_tests"] and session.owns(_DOC_TESTS) and session.keeps(_DOC_TESTS, True):
        yield from _doc_tests(session)


def _doc_tests(session: ProjectSession) -> Iterator[Result]:
    """rustdoc compiles each as it runs it."""
    if not session.in_place:
        session.notes.append("doc tests run only for a device on this machine")
        for name in session.tests["doc_tests"]:
            yield Result(f"{_DOC_TESTS}::{name}", "skipped", "it needs rustdoc")
        return
    argv = ["cargo", "test", "--doc", "--no-fail-fast", *session.tests["flags"]]
    command = session.command([*argv, "--", *session.project.args], session.manifest.project)
    yield from session.run([Test(_DOC_TESTS, command, _judge_docs)], alone=True)


def _judge_docs(test: Test, ended: Ended) -> Sequence[Result]:
    output = text_of(ended)
    results = [replace(mark, name=f"{_DOC_TESTS}::{mark.name}") for mark in _marks(output)]
    if not ended.well and not (ended.normally and any(each.how == "failed" for each in results)):
        results.append(failed_start(_DOC_TESTS, ended, test.command.timeout))
    return results


def _marks(output: str) -> list[Result]:
    line = (
        r"(?m)^test (.+?)(?: - (?:should panic|compile|compile fail))? \.\.\. (ok$|FAILED|ignored)"
    )
    accounts = re.findall(
        r"(?ms)^---- (.+?) stdout ----\n(.*?)\n(?=---- |note: run|\n?failures:)", output
    )
    said = {name: re.sub(r"(thread '.*') \(\d+\)", r"\1", text) for name, text in accounts}
    return [
        Result(name, _HOWS[mark], "failed" * (mark == "FAILED"), said.get(name, ""))
        for name, mark in re.findall(line, output)
    ]


def _tests(flags: Sequence[str], program: str, command: Command, listing: str) -> Sequence[Test]:
    command = replace(command, argv=[*command.argv, *flags])
    if not re.search(r"(?m)^\d+ tests?, \d+ benchmarks?$|: test$", listing):  # harness = false
        return [Test(program, command, tap.judge_status)]
    return [
        Test(f"{program}::{name}", replace(command, argv=[*command.argv, "--exact", name]), _judge)
        for name in re.findall(r"(?m)^(.+): test$", listing)
    ]


def _judge(test: Test, ended: Ended) -> Sequence[Result]:
    output = text_of(ended)
    counts = re.search(r"test result: ok\. (\d+) passed; 0 failed; (\d+) ignored", output)
    if counts and ended.well and counts.groups() != ("0", "0"):
        return [passed(test.name, ended, "passed" if int(counts[1]) else "skipped")]
    if said := next((mark.output for mark in _marks(output) if mark.output), ""):
        return [replace(failure(test.name, ended, test.command.timeout, "failed"), output=said)]
    why = "" if ended.status else "exited in the middle of the test"
    return [failure(test.name, ended, test.command.timeout, why)]
