"""Makes a test's line under --verbose one that can be pasted after the run.

A test runs in a copy of the build, which is gone by then. So the line starts this module, which
lays out a fresh copy at the same path, and runs the test's command there.

    python -m crossrig.suites.projects.pasting BUILD EMULATOR FOLDER COMMAND...
"""

import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

from crossrig.calls.programs import Command
from crossrig.core.errors import Error
from crossrig.suites.projects.manifest import Manifest
from crossrig.suites.projects.places import in_place
from crossrig_devices import host_programs


def line_for(manifest: Manifest, emulator: Sequence[str], command: Command) -> list[str]:
    start = [sys.executable, "-m", __name__, manifest.folder, shlex.join(emulator), command.folder]
    variables = [f"{name}={value}" for name, value in command.env.items()]
    argv = [word for word in command.argv if word not in command.reporting_words]
    return [*start, "env", "-i", *variables, *argv]


def _run(build: str, emulator: str, folder: str, *argv: str) -> int:
    if not Path(build, "manifest").is_file():
        raise Error(f"the build in {build} is gone. Run `crossrig test --verbose` again.")
    with in_place(Manifest.read(Path(build, "manifest")), shlex.split(emulator)):
        status = host_programs.start(argv, cwd=folder).wait()
    return status if status >= 0 else 128 - status


if __name__ == "__main__":
    try:
        sys.exit(_run(*sys.argv[1:]))
    except Error as failure:
        sys.exit(str(failure))
