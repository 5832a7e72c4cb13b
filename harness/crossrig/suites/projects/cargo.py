"""Cargo's tests.

Cargo itself says how to start each test program: it is run with a runner that only writes down the
folder and the variables that it was given.
"""

import contextlib
import functools
import json
import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from crossrig.calls.programs import Command, Ended
from crossrig.core.errors import BuildError, ToolchainMissing
from crossrig.packing import debian
from crossrig.packing.executables import target_of
from crossrig.packing.host_tools import ToolFailed
from crossrig.suites.projects import doc_tests, frameworks, libtest, tap
from crossrig.suites.projects.building import Build, inner_projects
from crossrig.suites.projects.results import Result, failure, passed, text_of
from crossrig.suites.projects.session import ProjectSession, Test
from crossrig.suites.projects.stand_ins import write_script
from crossrig.toolchain.toolchains import host_toolchain
from crossrig_devices.transports.folders import remove_tree
from crossrig_devices.typed_files import read_source, read_toml

_WITH_A_VALUE = ("--test-threads", "--color", "--format", "--logfile", "--shuffle-seed", "-Z")
_WORKSPACE = "the other members of its workspace"
_NEEDS_A_FEATURE = re.compile(r'(?m)^#!\[cfg\(feature *= *"([^"]+)"\)\]')
_DEBIAN_RUSTC = Path("/usr/bin/rustc")
_LISTS_TESTS = b"List all tests and benchmarks"
"""In the help of Rust's test harness, and of those that imitate it."""
_CROSS_DOC_TESTS = (1, 89)
"""Before this version, rustdoc takes a target or a runner only with an unstable flag."""


def act_as_target(build: Build) -> str:
    """Makes `cargo` build for the target. Returns advice, if that takes another Rust."""
    triple, variables = build.target.rust_triple, build.manifest.variables
    host = host_toolchain()
    variables["CARGO_BUILD_TARGET"] = triple
    # Build scripts run on this machine.
    variables[libtest.variable_for(host.target.rust_triple, "LINKER")] = host.cc[0]
    variables |= {"HOST_CC": host.cc[0], "HOST_CXX": host.cxx[0]}
    variables[libtest.variable_for(triple, "LINKER")] = variables["CC"]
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
    if version < _CROSS_DOC_TESTS:
        build.manifest.variables["RUSTC_BOOTSTRAP"] = "1"
        flags.append("-Zdoctest-xcompile")
    runner = libtest.NotingRunner(build)
    env = runner.prepare()
    with build.step(f"building with Cargo and {build.compiler}"):
        try:
            flags, printed = _build_tests(build, flags, env)
        except ToolFailed as error:
            first, _, rest = str(error).partition("\n")
            raise (BuildError(f"{first}\nIt was {advice}\n{rest}") if advice else error) from None
    messages = [json.loads(line) for line in printed.splitlines() if line.startswith('{"')]
    made = [message for message in messages if message.get("executable")]
    starts = {start.program: start for start in runner.starts(env).values()}
    if not _chooses_packages(build) and _WORKSPACE not in build.manifest.unrun:
        build.manifest.unrun |= _crates_apart(build, messages)
    if not any(re.match(r"--(lib|bins?|test|examples?|bench(es)?|doc)\b", x) for x in build.args):
        build.manifest.turned_off |= _behind_features(build, made)
    docs = None
    # rustdoc lists its tests itself, or starts a program that it has merged them into.
    if re.search(r"(?m)\(line \d+\): test$", printed) or starts.keys() - {
        m["executable"] for m in made
    }:
        with build.step("building the doc tests"):
            docs = doc_tests.build(build, flags, runner, _own_crates(build, messages))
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
        "doc_tests": docs,
    }


def _build_tests(build: Build, flags: list[str], env: Mapping[str, str]) -> tuple[list[str], str]:
    """Gives the flags that it took, and what Cargo printed.

    A plain `cargo test` may leave out members of a workspace. If those do not build, they are a
    gap, and the others still run.
    """

    def listing(words: Sequence[str]) -> str:
        argv = ["cargo", "test", "--message-format=json-render-diagnostics", *words, "--", "--list"]
        return build.run("building", argv, env=env)

    manifest = build.copy / "Cargo.toml"
    document = read_toml(manifest, "Cargo.toml")[1] if manifest.is_file() else {}
    workspace = document.get("workspace")
    leaves_some_out = workspace is not None and (
        "package" in document or "default-members" in workspace
    )
    if leaves_some_out and not _chooses_packages(build):
        try:
            return [*flags, "--workspace"], listing([*flags, "--workspace"])
        except ToolFailed as error:
            first, _, rest = str(error).partition("\n")
            advice = "To leave one out, give --build-arg=--workspace --build-arg=--exclude=NAME."
            build.manifest.unrun[_WORKSPACE] = f"{first}\n{advice}\n{rest}"
    return flags, listing(flags)


def _own_crates(build: Build, messages: Sequence[Any]) -> dict[str, Path]:
    """The folder of each library in the project, by its name."""
    return {
        message["target"]["name"].replace("-", "_"): Path(message["manifest_path"]).parent
        for message in messages
        if message.get("target", {}).get("doctest")
        and Path(message["manifest_path"]).is_relative_to(build.copy)
    }


def _behind_features(build: Build, made: Sequence[Any]) -> dict[str, str]:
    """The test programs that Cargo left out, or built empty, for want of a feature."""
    tested = [message for message in made if message["profile"]["test"]]
    built = {(message["manifest_path"], message["target"]["name"]) for message in tested}
    found = {}
    for path in sorted({path for path, _ in built}):
        document = read_toml(Path(path), "Cargo.toml")[1]
        for test in document.get("test", ()):
            if test.get("required-features") and (path, test.get("name")) not in built:
                source = Path(path).parent / test.get("path", f"tests/{test.get('name')}.rs")
                features = ",".join(test["required-features"])
                found[os.path.relpath(source, build.copy)] = f"--build-arg=--features={features}"
    for message in tested:
        source = Path(message["target"]["src_path"])
        needed = _NEEDS_A_FEATURE.findall(read_source(source))
        if features := ",".join(name for name in needed if name not in message["features"]):
            found[os.path.relpath(source, build.copy)] = f"--build-arg=--features={features}"
    return found


def _chooses_packages(build: Build) -> bool:
    chooses = r"-p|--(package|workspace|all|manifest-path)\b(?!-)"
    return any(re.match(chooses, word) for word in build.args)


def _crates_apart(build: Build, messages: Sequence[Any]) -> dict[str, str]:
    """The crates in the project that have tests and belong to no workspace of its own."""
    tested = {
        build.original_of(message["manifest_path"]).parent
        for message in messages
        if message.get("profile", {}).get("test")
    }
    crates = inner_projects(build, "Cargo.toml")
    gaps = {}
    for crate in set(crates) - tested:
        others = [other for other in crates if crate in other.parents]
        sources = (
            path
            for path in build.sources.regular_files()
            if path.suffix == ".rs" and crate in path.parents
        )
        own = (path for path in sources if not any(map(path.is_relative_to, others)))
        if any(b"#[test]" in path.read_bytes() for path in own):
            name = os.path.relpath(crate, build.project.folder)
            gaps[f"the crate in {name}"] = (
                f"`cargo test` leaves it out. Run `crossrig test {name}` for it, and give "
                f"--exclude {name}/Cargo.toml here."
            )
    return dict(sorted(gaps.items()))


def _program(
    build: Build, message: Any, starts: Mapping[str, libtest.NotedStart]
) -> dict[str, Any]:
    """It is named by its source, since a library and a program may share a name."""
    program = message["executable"]
    package = str(Path(message["manifest_path"]).parent)
    start = starts.get(program) or libtest.NotedStart(program, package, {})
    return {
        "name": os.path.relpath(message["target"]["src_path"], build.copy),
        "path": program,
        "folder": start.folder,
        "env": start.env,
        "has_harness": _LISTS_TESTS in Path(program).read_bytes(),
        "is_for_host": target_of(program) != build.target,
    }


def run(session: ProjectSession) -> Iterator[Result]:
    programs, plain, args = {}, [], session.project.args
    for each in session.tests["programs"]:
        name, argv = each["name"], [each["path"]]
        if each["is_for_host"]:
            session.notes.append(f"{name} is a procedural macro's, which runs on the host")
        elif each["has_harness"]:
            programs[name] = session.command(argv, each["folder"], each["env"])
        elif session.owns(name) and session.keeps(name):
            command = session.command([*argv, *args], each["folder"], each["env"])
            plain.append(Test(name, command, tap.judge_status))
    yield from session.run(plain)
    # A filter among the arguments narrows the list. Beside a test's own name, it would add tests.
    flags = [
        word
        for before, word in zip(["", *args], args, strict=False)
        if before in _WITH_A_VALUE or (word.startswith("-") and word not in ("--exact", "--skip"))
    ]
    framework = frameworks.Framework(
        [*args, "--list"], args, functools.partial(_tests, flags), libtest.marks
    )
    yield from frameworks.run(session, framework, programs)
    if session.tests["doc_tests"]:
        yield from doc_tests.run(session, session.tests["doc_tests"])


def _tests(flags: Sequence[str], program: str, command: Command, asked: Ended) -> Sequence[Test]:
    listing = text_of(asked)
    command = replace(command, argv=[*command.argv, *flags])
    if not re.search(r"(?m)^\d+ tests?, \d+ benchmarks?$|: test$", listing):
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
    if said := next((mark.output for mark in libtest.marks(output) if mark.output), ""):
        return [replace(failure(test.name, ended, test.command.timeout, "failed"), output=said)]
    why = "" if ended.status else "exited in the middle of the test"
    return [failure(test.name, ended, test.command.timeout, why)]
