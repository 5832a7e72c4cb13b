"""`crossrig replay --gdb` for a project's test.

The replay runs the test as always, and its session saves the command. That is then started again
on this machine, in a fresh copy of the build, under qemu's gdb stub.
"""

import json
from collections.abc import Sequence
from pathlib import Path

from crossrig.calls.programs import Command
from crossrig.core.errors import InputError
from crossrig.diagnosis.debugger import under_gdb
from crossrig.suites.projects.manifest import Manifest
from crossrig.suites.projects.places import in_place
from crossrig_devices.targets import TARGETS
from crossrig_devices.transports.qemu import launcher


def save_command(file: Path, manifest: Manifest, command: Command, emulator: Sequence[str]) -> None:
    """For a command that itself starts a program of the target."""
    starter = manifest.starter(emulator)
    saved = {
        "manifest": vars(manifest),
        "argv": command.argv[len(starter) + 1 :] if starter else command.argv,
        "folder": command.folder,
        "env": dict(command.env),
        "emulator": emulator,
    }
    file.write_text(json.dumps(saved))


def debug_saved(file: Path) -> None:
    if not file.exists():
        raise InputError(
            "--gdb needs a test that is one compiled program, on a device of this machine. For a "
            "test on a board, add --device TARGET. For a script, use `crossrig shell`."
        )
    saved = json.loads(file.read_text())
    manifest, (program, *arguments) = Manifest(**saved["manifest"]), saved["argv"]
    emulator = saved["emulator"] or launcher(TARGETS[manifest.target])
    root = Path(manifest.folder, "root") if manifest.is_foreign else Path("/")
    with in_place(manifest, saved["emulator"]):
        argv = [*manifest.starter(emulator), program, program, *arguments]
        libraries = {str(path.parent) for path in Path(manifest.folder, "work").rglob("*.so*")}
        to_main = [
            f"set solib-search-path {':'.join(sorted(libraries))}",
            "tbreak main",
            "continue",
        ]
        under_gdb(argv, Path(program), root, to_main, cwd=saved["folder"], env=saved["env"])
