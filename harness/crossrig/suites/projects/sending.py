"""A packed tree (`tree`), laid out on a device that does not share this machine's files."""

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from crossrig.calls.driver import Driver, file_request, words
from crossrig.packing.executables import hidden
from crossrig.packing.tree import PRELOADED

_SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin:/system/bin"
_BUILD_TOOLS = ("cc", "gcc", "c++", "g++", "clang", "clang++", "go", "cargo", "rustc")
"""The device's own would build without crossrig's flags, or under an emulator for another CPU."""


def noting(kind: str, name: str) -> str:
    """A line of shell that adds to the record of what a test started (see `evidence`)."""
    return f'echo {shlex.quote(f"{kind} {name}")} >>"${{CROSSRIG_STARTED:-/dev/null}}"'


class SentTree:
    def __init__(self, driver: Driver, packed: Mapping[str, Any]) -> None:
        self._driver, self._packed = driver, packed
        self.root = f"{driver.folder}/root"
        self.programs: dict[str, list[str]] = packed["programs"]
        self.folders: list[str] = packed["folders"]
        self.also_set: dict[str, str] = {}
        """More variables, with this machine's paths."""
        folders = "|".join(map(re.escape, self.folders)) or "(?!)"
        self._host_paths = re.compile(rf"(?:(?<![\w./-])|(?<=-[IL]))(?:{folders})(?![\w.-])")

    def lay_out(self) -> None:
        driver = self._driver
        for path, digest in self._packed["packs"]:
            driver.unpack(Path(path), digest)
        scripts = {f"root{path}": self._starting_script(path) for path in self.programs}
        for name in _BUILD_TOOLS:
            scripts[f"bin/{name}"] = f"{noting('N', name)}\necho {name}: not here >&2\nexit 127"
        # Under an emulator on another host, that host's programs would run.
        for path in self._packed["foreign"] if driver.emulator else ():
            scripts[f"root{path}"] = f"{noting('H', path)}\nexit 126"
        for name in ("python", "python3") if driver.emulator else ():
            scripts[f"bin/{name}"] = f'{noting("P", name)}\nPATH={_SYSTEM_PATH} exec {name} "$@"'
        requests = [words("folder", "home/", "folder", "tmp/")]
        for path, text in scripts.items():
            requests.append(file_request(path, os.fsencode(f"#!/bin/sh\n{text}\n"), True))
        driver.send(b"".join(requests))
        for path in self._packed["scripts"]:
            text = self.mapped(os.fsdecode(driver.read(f"root{path}")))
            driver.send(file_request(f"root{path}", os.fsencode(text), True))

    def _starting_script(self, program: str) -> str:
        start = shlex.join(self.start(program, "\0"))
        start = start.replace("\0:", "'\"${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}\"'")
        return f'{noting("T", program)}\nexec {start} "$@"'

    def mapped(self, text: str) -> str:
        """With each path into the tree's folders changed to where that is on the device."""
        return self._host_paths.sub(lambda found: self.root + found[0], text)

    def unmapped(self, text: str) -> str:
        return text.replace(self.root, "").replace(f"{self._driver.folder}/", "")

    def variables(self) -> dict[str, str]:
        """A whole environment."""
        folder = self._driver.folder
        env = {
            "PATH": f"{folder}/bin:{_SYSTEM_PATH}",
            "HOME": f"{folder}/home",
            "TMPDIR": f"{folder}/tmp",
            "LANG": "C.UTF-8",
            "CROSSRIG_ROOT": self.root,
            "CROSSRIG_FOLDERS": "".join(f"{each}\n" for each in self.folders),
        }
        if any(name.startswith("libasan") for name in self._packed["libraries"]):
            env["ASAN_OPTIONS"] = "verify_asan_link_order=0"  # It wants to be loaded first.
        return env | {name: self.mapped(value) for name, value in self.also_set.items()}

    def start(self, program: str, library_path: str = "") -> list[str]:
        """The words that start one of `programs`."""
        argv, lib = list(self._driver.emulator), f"{self._driver.folder}/lib"
        loader, *runpath = self.programs[program]
        own = [mapped for folder in runpath if (mapped := self.mapped(folder)) != folder]
        search = ":".join(filter(None, [library_path, *own, lib]))
        if loader.startswith("ld"):
            argv += [f"{lib}/{loader}", "--library-path", search, "--argv0", self.root + program]
            argv += ["--preload", PRELOADED] * (PRELOADED in self._packed["libraries"])
        elif argv:
            argv += ["-0", self.root + program]
            argv += ["-E", f"LD_LIBRARY_PATH={search}"] * bool(loader)
        elif loader:  # Android's `linker` is the device's own, and takes no such flags.
            argv += ["env", f"LD_LIBRARY_PATH={search}"]
        return [*argv, self.root + hidden(program)]

    def argv(self, argv: Sequence[str], env: Mapping[str, str]) -> tuple[list[str], bool]:
        """For the device, and whether it starts one of `programs` itself."""
        program, *rest = map(self.mapped, argv)
        if argv[0] in self.programs:
            return [*self.start(argv[0], env.get("LD_LIBRARY_PATH", "")), *rest], True
        if program == argv[0] and PurePosixPath(program).is_absolute():
            program = PurePosixPath(program).name  # The device's own copy may lie elsewhere.
        return [program, *rest], False

    def written(self) -> tuple[list[Path], dict[Path, str], list[Path]]:
        """The files that were made or changed in its folders, and all their links and folders."""
        files, links, folders = [], {}, []
        for name, target in self._driver.written("root"):
            path = Path(name.removeprefix("root"))
            if ".." in path.parts or not any(map(path.is_relative_to, self.folders)):
                continue
            if target:
                links[path] = target
            elif name.endswith("/"):
                folders.append(path)
            else:
                files.append(path)
        return files, links, folders

    def read(self, path: Path) -> bytes:
        return self._driver.read(f"root{path}")

    def write(self, path: Path, content: bytes, executable: bool = False) -> None:
        self._driver.send(file_request(f"root{path}", content, executable))
