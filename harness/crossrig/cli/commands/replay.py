"""`crossrig replay`."""

import argparse
import dataclasses
import os
from pathlib import Path
from typing import TYPE_CHECKING

from crossrig.cli import options
from crossrig.cli.outcome import FAILED, INCOMPLETE, PASSED
from crossrig.core.errors import DeviceUnavailable
from crossrig.core.text import printable

if TYPE_CHECKING:
    from crossrig.cases.suite import Job
    from crossrig.diagnosis.replay import Replay
    from crossrig.lab.api import Lab

HELP = "run a finding's case again, under gdb if asked"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", type=Path, metavar="FILE", help="a file or folder that `crossrig check` saved")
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
    from crossrig.diagnosis.debugger import debug, find_gdb
    from crossrig.diagnosis.findings import IN_FOLDER
    from crossrig.diagnosis.replay import load_replay, rerun
    from crossrig.lab.api import Lab
    from crossrig.subjects.settings import subject_artifact

    options.load_plugins(args.plugin, from_project=False)
    replay = load_replay(args.file / IN_FOLDER if args.file.is_dir() else args.file)
    job = _job(replay.job, args)
    if args.gdb:
        find_gdb()
        job = job if job.subjects else dataclasses.replace(job, cflags=(*job.cflags, "-g"))
    print(printable(f"{replay.case}: {replay.title}"), flush=True)
    if replay.qemu_cpu and not args.device:
        print(printable(f"QEMU_CPU={os.environ.setdefault('QEMU_CPU', replay.qemu_cpu)}"))
    with Lab.open(args.lab, agent=args.agent) as lab:
        selector = args.device or _selector(lab, replay)
        with lab.lease(selector, timeout=args.queue_timeout, priority=args.priority) as device:
            artifact = subject_artifact(job, device.target)
            status, lines = rerun(device.load(artifact).options(timeout=job.timeout), replay.calls)
    print(*map(printable, lines), sep="\n", flush=True)
    if args.gdb and status != "unsupported":
        debug(artifact, replay.calls, device.cpu)
    return {"passed": PASSED, "failed": FAILED}.get(status, INCOMPLETE)
