"""What a build tried and went on without, whichever tool tried it and whatever that printed."""

import contextlib
import marshal
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from crossrig.packing import debian
from crossrig.suites.projects.on_host.compile import read_trace
from crossrig_devices import host_programs


def failed_compilations(folder: Path) -> Iterator[tuple[list[str], bytes]]:
    """The inputs and the errors of each in a build's `folder`, from on_host/compile.py."""
    log = folder / "work/tmp/failures"
    with contextlib.suppress(FileNotFoundError, EOFError), log.open("rb") as file:
        while True:
            yield marshal.load(file)


def missed_packages(folder: Path) -> dict[str, str]:
    """This machine's packages that have what the compiler or pkg-config did not find.

    Each comes with the name of such a file.
    """
    said = os.fsdecode(b"\n".join(errors for _, errors in failed_compilations(folder)))
    libraries = re.findall(r"(?:cannot find|unable to find library) -l([\w.+-]+)", said)
    headers = re.findall(r"fatal error: '?(\w[\w./+-]*)(?:: No such file|' file not found)", said)
    wanted = {f"lib/*/lib{name}.so" for name in libraries} | {f"include/{h}" for h in headers}
    sought = [Path(path) for path in read_trace(str(folder / "reads"))[0] if path.endswith(".pc")]
    for name in {path.name for path in sought} - {path.name for path in sought if path.exists()}:
        wanted |= {f"lib/*/pkgconfig/{name}", f"share/pkgconfig/{name}"}
    files = sorted(str(path) for pattern in wanted for path in Path("/usr").glob(pattern))
    if not files or not shutil.which("dpkg-query"):
        return {}
    owners = host_programs.run_for_text(["dpkg-query", "--search", *files]).stdout
    return {
        package: Path(file).name
        for package, file in re.findall(r"(?m)^([a-z0-9+.-]+)(?::\w+)?(?:, .*)?: (/.*)$", owners)
        if not re.fullmatch(debian.OF_THE_COMPILER, package)
    }
