"""Cargo's tests."""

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
from crossrig.core.errors import ToolchainMissing
from crossrig.suites.projects import debian, frameworks
from crossrig.suites.projects.building import Build, key_of, locked
from crossrig.suites.projects.session import How, Result, Session, Test, failure
from crossrig.toolchain.artifact import Artifact

_WITH_A_VALUE = ("--test-threads", "--color", "--format", "--logfile", "--shuffle-seed", "-Z")
_DEBIAN_RUSTC = Path("/usr/bin/rustc")


def _rust(build: Build) -> tuple[str, str]:
    """cargo and rustc: the user's own if they have the target, or else Debian's."""
    triple, rustc = build.target.rust_triple, os.environ.get("RUSTC", "rustc")
    asked = [rustc, "--print=target-libdir", f"--target={triple}"]
    if Path(build.tool("building", asked, install="cargo").strip()).is_dir():
        return "cargo", rustc
    if not (_DEBIAN_RUSTC.exists() and build.target.in_debian):
        debians = ", or install Debian's cargo" * build.target.in_debian
        raise ToolchainMissing(
            f"Rust has no standard library for {build.target} here. "
            f"Run `rustup target add {triple}`{debians}."
        )
    version = build.tool("building", ["dpkg-query", "-W", "-f=${Version}", "rustc"])
    if Path(shutil.which(rustc) or rustc).resolve() != _DEBIAN_RUSTC:
        build.notes.append(
            f"built with Debian's Rust {version}. For yours, run `rustup target add`."
        )
    root = debian.unpacked(build, [f"libstd-rust-dev={version}"]) / "usr"
    for own in Path("/usr/lib/rustlib").glob("*-linux-*"):  # For build scripts and macros.
        with contextlib.suppress(FileExistsError):
            (root / "lib/rustlib" / own.name).symlink_to(own)
    wrapper = _script(root / "rustc", [str(_DEBIAN_RUSTC), f"--sysroot={root}"])
    return str(_DEBIAN_RUSTC.with_name("cargo")), wrapper


def _script(path: Path, argv: Sequence[str]) -> str:
    """Flags go in a script, since RUSTFLAGS would override those of the project."""
    if not path.exists():
        new = path.with_name(f"{path.name}.{os.urandom(4).hex()}")
        new.write_bytes(os.fsencode(f'#!/bin/sh\nexec {shlex.join(argv)} "$@"\n'))
        new.chmod(0o755)
        new.replace(path)
    return str(path)


def build(build: Build) -> Artifact:
    project, triple, toolchain = build.project, build.target.rust_triple, build.toolchain()
    cargo, rustc = _rust(build)
    build.compiler = build.tool("building", [rustc, "--version"]).strip()
    env = {
        "RUSTC": rustc,
        f"CC_{triple}": shlex.join(toolchain.cc),
        f"CXX_{triple}": shlex.join(toolchain.cxx),
    }
    lock = project.folder / "Cargo.lock"
    with (
        build.folder(build.compiler, toolchain.cc) as folder,
        locked(f"cargo-{key_of(project.folder)}"),
        build.step(f"building with Cargo and {build.compiler}"),
    ):
        linker = f"CARGO_TARGET_{triple.upper().replace('-', '_')}_LINKER"
        env[linker] = _script(folder / "cc", toolchain.cc)
        argv = [cargo, "test", "--no-run", "--message-format=json-render-diagnostics"]
        argv += [f"--target={triple}", f"--target-dir={folder}", *project.build_args]
        had_lock = lock.exists()
        try:
            printed = build.tool("building", argv, env=env)
        finally:
            if not had_lock:  # The project stays as it was.
                lock.unlink(missing_ok=True)
        messages = [json.loads(line) for line in printed.splitlines() if line.startswith("{")]
        made = [each for each in messages if each.get("executable")]
        build.tree.add_folder(project.folder, build.left_out)
        for each in messages:  # What build scripts made, which tests find through OUT_DIR.
            if triple in each.get("out_dir", ""):
                build.tree.add_folder(Path(each["out_dir"]), lambda p: p.suffix in (".o", ".a"))
        build.tree.folders.append(str(folder))
        for each in made:
            build.tree.add_file(Path(each["executable"]))
        own = (m["target"] for m in made if m["target"].get("doctest"))
        if any(
            b"```" in p.read_bytes() for t in own for p in Path(t["src_path"]).parent.rglob("*.rs")
        ):
            build.notes.append("doc tests were not run, as Cargo cannot build them for a device")
        return build.finish([_program(build, each) for each in made if each["profile"]["test"]])


def _program(build: Build, message: Any) -> dict[str, str]:
    """It is named by its source, since a library and a program may share a name."""
    return {
        "name": os.path.relpath(message["target"]["src_path"], build.project.folder),
        "path": message["executable"],
        "folder": str(Path(message["manifest_path"]).parent),
    }


def run(session: Session) -> Iterator[Result]:
    programs = {
        each["name"]: session.command(
            [each["path"]], each["folder"], {"CARGO_MANIFEST_DIR": each["folder"]}
        )
        for each in session.tests
    }
    args = session.project.args
    # A filter among the arguments narrows the list. Beside a test's own name, it would add tests.
    flags = [
        word
        for before, word in zip(["", *args], args, strict=False)
        if before in _WITH_A_VALUE or (word.startswith("-") and word not in ("--exact", "--skip"))
    ]
    tests = functools.partial(_tests, flags)
    return frameworks.run(
        session, frameworks.Framework([*args, "--list"], args, tests, _marks), programs
    )


def _marks(output: str) -> list[tuple[str, How]]:
    hows: dict[str, How] = {"ok": "passed", "FAILED": "failed", "ignored": "skipped"}
    line = r"(?m)^test (\S+)(?: - should panic)? \.\.\. (ok$|FAILED|ignored)"
    return [(name, hows[mark]) for name, mark in re.findall(line, output)]


def _tests(flags: Sequence[str], program: str, command: Command, listing: str) -> Sequence[Test]:
    command = replace(command, argv=[*command.argv, *flags])
    if not re.search(r"(?m)^\d+ tests?, \d+ benchmarks?$|: test$", listing):  # harness = false
        return [Test(program, command, _judge_whole)]
    return [
        Test(f"{program}::{name}", replace(command, argv=[*command.argv, "--exact", name]), _judge)
        for name in re.findall(r"(?m)^(.+): test$", listing)
    ]


def _judge_whole(test: Test, ended: Ended) -> Sequence[Result]:
    if ended.status or not ended.normally:
        return [failure(test.name, ended, test.command.timeout)]
    return [Result(test.name, "passed")]


def _judge(test: Test, ended: Ended) -> Sequence[Result]:
    counts = re.search(rb"test result: ok\. (\d+) passed; 0 failed; (\d+) ignored", ended.stdout)
    if counts and ended.normally and not ended.status and counts.groups() != (b"0", b"0"):
        return [Result(test.name, "passed" if int(counts[1]) else "skipped")]
    why = "" if ended.status else "exited in the middle of the test"
    if said := re.search(rb"(?s) stdout ----\n(.*?)\n(note: run with|\nfailures:)", ended.stdout):
        why, ended = (
            "failed",
            replace(ended, stdout=re.sub(rb"(thread '.*') \(\d+\)", rb"\1", said[1])),
        )
    return [failure(test.name, ended, test.command.timeout, why)]
