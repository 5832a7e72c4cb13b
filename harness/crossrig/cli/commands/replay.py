"""`crossrig replay`."""

import argparse
import dataclasses
import os
from pathlib import Path
from typing import TYPE_CHECKING

from crossrig.cli import options
from crossrig.cli.outcome import BAD_INPUT, FAILED, INCOMPLETE, PASSED, say, status_after
from crossrig.core.errors import DeviceUnavailable, Error, InputError
from crossrig.core.text import printable

if TYPE_CHECKING:
    from crossrig.cases.suite import Job
    from crossrig.diagnosis.replay import Replay
    from crossrig.lab.api import Lab

HELP = "run a finding's case again, under gdb if asked"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "file",
        type=Path,
        metavar="FILE",
        help="a replay that `crossrig check` saved, or its whole folder",
    )
    options.add_lab(parser)
    options.add_one_device(parser, "default: the one that failed, or one of its target and CPU")
    options.add_queueing(parser)
    add("--subject", action="extend", nargs="+", metavar="FILE", help="in place of the file's")
    add("--cflags", action="append", metavar="FLAGS", help="in place of the file's")
    options.add_plugins(add)
    add("--gdb", action="store_true", help="then run it under qemu, stopped in gdb at the export")


def _job(job: "Job", args: argparse.Namespace) -> "Job":
    cflags = options.compiler_flags(args.cflags) if args.cflags else job.cflags
    return dataclasses.replace(job, subjects=tuple(args.subject or job.subjects), cflags=cflags)


def _selector(lab: "Lab", replay: "Replay") -> str:
    """Another CPU of the target is no stand-in: the case may pass there."""
    kind = f"{replay.target}@{replay.cpu}" if replay.cpu else replay.target
    try:
        return replay.device if replay.device in lab.names(kind) else kind
    except DeviceUnavailable:
        return kind  # Leasing it says what is missing.


def run(args: argparse.Namespace) -> int:
    from crossrig.diagnosis.findings import IN_FOLDER
    from crossrig.lab.api import Lab

    def replay_in(path: Path) -> Path:
        return path / IN_FOLDER if path.is_dir() else path

    options.load_plugins(args.plugin, from_project=False)
    if not args.file.is_dir() or replay_in(args.file).exists():
        with Lab.open(args.lab, agent=args.agent) as lab:
            return _replay(replay_in(args.file), lab, args)
    found = [each for each in map(replay_in, args.file.iterdir()) if each.is_file()]
    paths = sorted(each for each in found if each.suffix == ".json")
    if not paths:
        raise InputError(f"{args.file} holds no replay. `crossrig check` saves one for a finding.")
    if args.gdb:
        raise InputError(f"--gdb takes one replay, such as {paths[0]}")
    statuses = []
    with Lab.open(args.lab, agent=args.agent) as lab:
        for path in paths:
            print(printable(f"\n{path}"), flush=True)
            try:
                statuses.append(_replay(path, lab, args))
            except Error as error:  # The others still run.
                say(error)
                statuses.append(status_after(error))
    passed, failed = statuses.count(PASSED), statuses.count(FAILED)
    print(f"\n{passed} passed, {failed} failed, {len(paths) - passed - failed} not run")
    return next(each for each in (FAILED, BAD_INPUT, INCOMPLETE, PASSED) if each in statuses)


def _replay(path: Path, lab: "Lab", args: argparse.Namespace) -> int:
    from crossrig.diagnosis.debugger import debug, find_gdb
    from crossrig.diagnosis.replay import load_replay, rerun
    from crossrig.subjects.settings import subject_artifact

    replay = load_replay(path)
    job = _job(replay.job, args)
    if args.gdb:
        find_gdb()
        job = job if job.subjects else dataclasses.replace(job, cflags=(*job.cflags, "-g"))
    print(printable(f"{replay.case}: {replay.title}"), flush=True)
    if replay.qemu_cpu and not args.device:
        print(printable(f"QEMU_CPU={os.environ.setdefault('QEMU_CPU', replay.qemu_cpu)}"))
    selector = args.device or _selector(lab, replay)
    with lab.lease(selector, timeout=args.queue_timeout, priority=args.priority) as device:
        artifact = subject_artifact(job, device.target)
        status, lines = rerun(device.load(artifact).options(timeout=job.timeout), replay.calls)
    print(*map(printable, lines), sep="\n", flush=True)
    if args.gdb and status != "unsupported":
        debug(artifact, replay.calls, device.cpu)
    return {"passed": PASSED, "failed": FAILED}.get(status, INCOMPLETE)
