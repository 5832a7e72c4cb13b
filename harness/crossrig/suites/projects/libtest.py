"""What Cargo's tests and Rust's doc tests share: how they are started, and what they print."""

import os
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass

from crossrig.suites.projects.building import Build
from crossrig.suites.projects.results import How, Result
from crossrig.suites.projects.stand_ins import write_script

_HOWS: dict[str, How] = {"ok": "passed", "FAILED": "failed", "ignored": "skipped"}
_NOT_CARGOS = re.compile(r"_|(OLD)?PWD|SHLVL|PATH|LD_PRELOAD|CROSSRIG_.*|RUST_RECURSION_COUNT")


def variable_for(triple: str, setting: str) -> str:
    return f"CARGO_TARGET_{triple.upper().replace('-', '_')}_{setting}"


@dataclass(frozen=True)
class NotedStart:
    program: str
    folder: str
    env: dict[str, str]
    """The variables that Cargo added."""


class NotingRunner:
    """A runner for Cargo that starts nothing, and writes down how each program was to start."""

    def __init__(self, build: Build) -> None:
        self._build, self._notes = build, build.folder / "work/tmp/starts"

    def prepare(self, then: str = "") -> dict[str, str]:
        """Gives Cargo's variables. `then` is a line of shell, which has the start's $number."""
        build, notes = self._build, shlex.quote(str(self._notes))
        build.remove(self._notes)
        self._notes.mkdir()
        script = build.folder / "bin/cargo-runner"
        write_script(
            script,
            f'number=$(ls {notes} | wc -l)\n{{ printf "%s\\0" "$1" "$(pwd)"; env -0; }} '
            f">{notes}/$number\n{then}",
        )
        return {variable_for(build.target.rust_triple, "RUNNER"): str(script)}

    def starts(self, env: Mapping[str, str]) -> dict[str, NotedStart]:
        """By their numbers. `env` is what Cargo was given beside the build's own variables."""
        given = {**os.environ, "LC_ALL": "C.UTF-8", **self._build.environment(), **env}
        starts = {}
        for note in sorted(self._notes.iterdir()):
            program, folder, *entries = os.fsdecode(note.read_bytes()).split("\0")[:-1]
            found = dict(entry.partition("=")[::2] for entry in entries)
            added = {
                name: value
                for name, value in found.items()
                if given.get(name) != value and not _NOT_CARGOS.fullmatch(name)
            }
            starts[note.name] = NotedStart(program, folder, added)
        return starts


def marks(output: str) -> list[Result]:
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
