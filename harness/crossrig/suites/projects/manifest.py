"""What a build hands to the devices that run its tests."""

import hashlib
import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from crossrig.suites.projects import stand_ins
from crossrig.toolchain import compiler
from crossrig.toolchain.artifact import Artifact
from crossrig_devices.probe import own_target
from crossrig_devices.targets import TARGETS
from crossrig_devices.user_files import replacing


@dataclass
class Manifest:
    """Its paths are those that the build saw, under `work/`."""

    target: str
    folder: str = ""
    """The build's, in the cache. Empty for a build of the user's own, which `packed` holds."""
    project: str = ""
    id: str = ""
    compiler: str = ""
    toolchain: str | None = None
    driver: str = ""
    host_driver: str = ""
    """Takes the place of `driver` on a device that this machine emulates."""
    tests: Any = None
    """For the kind's own `run`."""
    unrun: dict[str, str] = field(default_factory=dict)
    """The groups of tests that the project has and that will not run, each with why."""
    turned_off: dict[str, str] = field(default_factory=dict)
    """Those that it leaves off unless it is asked, each with the flag that asks. They are gaps too,
    but ones that a known-failures entry can accept."""
    went_without: list[str] = field(default_factory=list)
    """The sanitizers that it could not have, and the packages that it had and did not find."""
    notes: list[str] = field(default_factory=list)
    withheld: list[str] = field(default_factory=list)
    """The project's files that tests do not get."""
    variables: dict[str, str] = field(default_factory=dict)
    programs: list[str] = field(default_factory=list)
    """The executables that tests may start. Others are data."""
    all_static: bool = False
    programs_aside: list[str] = field(default_factory=list)
    """Programs and libraries that lie outside `work/`."""
    scripts: list[str] = field(default_factory=list)
    """Generated ones, whose paths are rewritten for a device that is sent the project."""
    needs: list[str] = field(default_factory=list)
    """Folders outside `work/` that tests read, such as Python's."""
    scratch: list[str] = field(default_factory=list)
    """Folders outside `work/` that tests write in. Each device gets them empty."""
    not_sent: list[str] = field(default_factory=list)
    """Folders in `work/` that stay on this machine."""
    library_dirs: list[str] = field(default_factory=list)
    packed: dict[str, Any] | None = None

    @classmethod
    def read(cls, path: Path) -> "Manifest":
        return cls(**json.loads(path.read_bytes()))

    def write(self, path: Path) -> None:
        with replacing(path) as file:
            file.write(json.dumps(vars(self)).encode())

    def artifact(self) -> Artifact:
        content = json.dumps(vars(self)).encode()
        path, digest = compiler.generated("manifest", content), hashlib.sha256(content).hexdigest()
        return Artifact(path, digest, TARGETS[self.target], self.compiler)

    @property
    def is_foreign(self) -> bool:
        return own_target() != self.target

    def inside(self, text: str, original: Path) -> str:
        """With each path into the `original` project changed to that of its copy."""
        path = rf"(?:(?<![\w./-])|(?<=-[IL])){re.escape(str(original))}(?![\w.-])"
        return re.sub(path, lambda _: self.project, text)

    def unmapped(self, text: str) -> str:
        """With the paths that the user knows."""
        if not self.folder:
            return text
        return text.replace(f"{self.folder}/work/src/", "/").replace(f"{self.folder}/work/", "")

    def starter(self, emulator: Sequence[str]) -> list[str]:
        return stand_ins.starter(Path(self.folder), TARGETS[self.target], emulator)

    def as_target(self, emulator: Sequence[str], given: Mapping[str, str]) -> dict[str, str]:
        """The variables that make this machine act as the target. They extend the `given` lists."""
        variables = dict(self.variables)
        variables["PATH"] = f"{self.folder}/bin:{given.get('PATH', os.defpath)}"
        if given.get("LD_LIBRARY_PATH") and "LD_LIBRARY_PATH" in variables:
            variables["LD_LIBRARY_PATH"] = (
                f"{given['LD_LIBRARY_PATH']}:{variables['LD_LIBRARY_PATH']}"
            )
        variables["CROSSRIG_EMULATOR"] = stand_ins.lines(self.starter(emulator))
        if emulator or self.is_foreign:
            variables["CROSSRIG_HIDDEN"] = stand_ins.lines(stand_ins.HOST_ONLY_TOOLS)
        else:
            variables["CROSSRIG_PYTHON"] = ""  # Any Python runs on the device's own CPU.
        if "-cpu" in emulator:  # For a program that the kernel itself hands to qemu.
            variables["QEMU_CPU"] = emulator[list(emulator).index("-cpu") + 1]
        # AddressSanitizer wants to be loaded first, and its leak check fails under an emulator.
        options = ["verify_asan_link_order=0", *["detect_leaks=0"] * bool(emulator)]
        variables["ASAN_OPTIONS"] = ":".join(filter(None, [given.get("ASAN_OPTIONS"), *options]))
        return variables
