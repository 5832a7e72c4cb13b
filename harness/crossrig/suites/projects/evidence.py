"""What a test started, and so whether its result says anything of the device.

The preloaded library, the stand-ins and the scripts that start a sent tree's programs write a line
for each start: a letter, a space and a name.
"""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath

from crossrig.core.text import listed
from crossrig.suites.projects.results import FAILURES, Result, ThreadUse
from crossrig_devices.targets import Target

TARGET = "T"
HOST_BUILT = "H"
"""The project's own program, built for this machine."""
HOST_TOOL = "X"
HIDDEN_TOOL = "V"
"""A tool that cannot work on the target's code was looked for."""
HOST_PYTHON = "P"
READ_BY_HOST_PYTHON = "Y"
"""A source of the project, though the target has a Python."""
COMPILED, DID_NOT_COMPILE = "C", "E"
LEFT_OUT = "S"
"""A sanitizer's flag, which the compiler's stand-in did not pass on."""
NOT_ON_DEVICE = "N"
"""A build tool was asked for on a device that was sent the project."""
_WRONG_CPU = re.compile(
    r"wrong ELF class|ELF file data encoding not|(?i:exec format error)|cannot execute binary file"
)
_SANITIZER_CANNOT_START = re.compile(
    r"FATAL: \w+Sanitizer:? (unsupported VMA range|unexpected memory mapping)"
    r"|\w+Sanitizer failed to allocate 0x\w+ \(\d+\) bytes at address"
    r"|ReserveShadowMemoryRange failed|Shadow memory range interleaves"
)
"""It needs its own layout of the address space, which qemu often cannot give it."""
_NO_MODULE = re.compile(r"(?m)(?:ModuleNotFoundError|python[\d.]*): No module named '?(\w+)")
_HOST_LINKERS = {"collect2", "ld", "ld.bfd", "ld.gold", "ld.lld", "mold"}
_OF_THE_STAND_INS = {"env", "sh", "dash", "bash"}
RACED, _HID_RACES, _CAN_START_THREADS, _RAN_THREADS = "R", "Z", "W", "O"
"""Written by c/races/notes.c."""


@dataclass
class Started:
    names: dict[str, list[str]] = field(default_factory=dict)
    """By their letter."""
    after_host_linker: list[str] = field(default_factory=list)
    """The paths of the host's programs that started after its own linker had run."""
    last_compiled: bool = True
    """False if the compiler failed the last time that it ran."""

    @classmethod
    def read(cls, record: bytes) -> "Started":
        started, has_linked = cls(), False
        for line in os.fsdecode(record).splitlines():
            kind, name = line[:1], PurePosixPath(line[2:]).name
            if kind in (COMPILED, DID_NOT_COMPILE):
                started.last_compiled = kind == COMPILED
            if kind == HOST_BUILT and name.startswith("build-script-"):  # Cargo's run on the host.
                continue
            if kind == HOST_TOOL and has_linked and name not in _HOST_LINKERS:
                started.after_host_linker.append(line[2:])
            has_linked |= kind == HOST_TOOL and name in _HOST_LINKERS
            if name not in started.names.setdefault(kind, []):
                started.names[kind].append(name)
        return started

    def note_new_programs(self, since: float) -> None:
        """A program that the test has just linked for the host is its own, wherever it lies."""
        for path in map(Path, dict.fromkeys(self.after_host_linker)):
            if not (path.is_absolute() and path.exists()) or path.stat().st_ctime >= since:
                self.names.setdefault(HOST_BUILT, []).append(path.name)

    def of(self, *kinds: str) -> list[str]:
        return [name for kind in kinds for name in self.names.get(kind, ())]

    @property
    def threads(self) -> ThreadUse | None:
        """What its programs with ThreadSanitizer did with threads."""
        if self.of(_HID_RACES):
            return "races hidden"
        if self.of(_RAN_THREADS):
            return "ran"
        return "not started" if self.of(_CAN_START_THREADS) else None

    def ran_code_of(self, target: Target) -> bool:
        emulators = f"qemu-{target.qemu}", f"qemu-{target.qemu}-static"
        return bool(self.of(TARGET)) or any(name in emulators for name in self.of(HOST_TOOL))


def about_left_out(flags: Sequence[str], target: Target) -> str:
    return f"it was compiled without {listed(flags)}, which cannot work on an emulated {target}"


def weighed(result: Result, started: Started, target: Target, tools_are_foreign: bool) -> Result:
    """`tools_are_foreign` is False if the shell and the tools run on the device's own CPU."""
    failed = result.how in (*FAILURES, "no-start")

    def gap(why: str) -> Result:
        return replace(result, how="unstarted", why=why)

    if names := started.of(HOST_BUILT):
        return gap(f"it ran {listed(names, 3)}, which is not built for {target}")
    if names := started.of(READ_BY_HOST_PYTHON):
        return gap(
            f"{listed(names, 3)} ran on this machine's Python. Start a tool as `python3 -m TOOL`, "
            "and add it with --with python3-TOOL."
        )
    if (names := started.of(NOT_ON_DEVICE)) and failed:
        return gap(f"it needs {names[0]}, and only a device on this machine can build in a test")
    if not tools_are_foreign or result.how in ("skipped", "unstarted"):
        return result
    if started.of(HOST_PYTHON):
        return gap(f"it ran Python on the host, as there is none for {target}")
    ran_target = started.ran_code_of(target)
    if failed:
        for tool in started.of(HIDDEN_TOOL):
            if not ran_target or re.search(rf"{tool}\b.*(not found|No such file)", result.output):
                return gap(f"it needs {tool}, a host tool that cannot work on {target} code")
        if sign := _SANITIZER_CANNOT_START.search(result.output):
            return gap(f"its sanitizer cannot start on an emulated {target}: {sign[0]}")
        ran_python = any(name.startswith("python") for name in started.of(TARGET))
        if ran_python and (module := _NO_MODULE.search(result.output)):
            return gap(
                f"the Python of {target} has no module {module[1]}. "
                f"Add its Debian package, as in --with python3-{module[1].lower()}."
            )
        if sign := _WRONG_CPU.search(result.output):
            return gap(f"a host tool or a static program could not load {target} code: {sign[0]}")
        return result
    if ran_target:
        return result
    if started.of(COMPILED, DID_NOT_COMPILE):
        return replace(result, how="no program", why=f"it only compiled for {target}")
    tools = [name for name in started.of(HOST_TOOL) if name not in _OF_THE_STAND_INS]
    only = listed(tools, 3) if tools else "a script"
    return replace(result, how="host only", why=f"it ran no {target} code, only {only} on the host")
