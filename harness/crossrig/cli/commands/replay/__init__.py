"""`crossrig replay`."""

import argparse
import contextlib
import dataclasses
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from crossrig.cli import options
from crossrig.cli.outcome import BAD_INPUT, FAILED, INCOMPLETE, PASSED, say, status_after
from crossrig.core.errors import DeviceUnavailable, Error, InputError
from crossrig.core.text import printable

if TYPE_CHECKING:
    from crossrig.calls.device import Device, Library
    from crossrig.cases.suite import Job
    from crossrig.diagnosis.peers import Peer
    from crossrig.diagnosis.replay import Replay
    from crossrig.lab.api import Lab
    from crossrig.toolchain.artifact import Artifact
    from crossrig_devices.targets import Target

HELP = "run a finding's case again, under gdb if asked"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "file",
        type=Path,
        metavar="FILE",
        help="a replay that `crossrig check` or `test` saved, or its whole folder",
    )
    options.add_lab(parser)
    options.add_one_device(parser, "default: the one that failed, or one of its target and CPU")
    options.add_queueing(parser)
    add("--subject", action="extend", nargs="+", metavar="FILE", help="in place of the file's")
    add("--cflags", action="append", metavar="FLAGS", help="in place of the run's")
    options.add_plugins(add)
    add(
        "--gdb",
        action="store_true",
        help="then run it under qemu, stopped in gdb at the export or main",
    )


def _job(job: "Job", args: argparse.Namespace) -> "Job":
    if args.cflags:
        job = job.with_run_flags(options.compiler_flags(args.cflags))
    return dataclasses.replace(job, subjects=tuple(args.subject or job.subjects))


def _artifact(replay: "Replay", job: "Job", target: "Target") -> "Artifact":
    from crossrig.diagnosis.replay import embedding_artifact
    from crossrig.subjects.settings import subject_artifact

    if not replay.model:
        return subject_artifact(job, target)
    if job.subjects:
        raise InputError(
            "this replay is of the reference runtime. To run its model on a subject, give its "
            "folder to `crossrig check --model`."
        )
    return embedding_artifact(job, replay.model, target)


def _selector(lab: "Lab", ran_on: "Replay | Peer") -> str:
    """Another CPU of the target is no stand-in: the case may pass there."""
    kind = f"{ran_on.target}@{ran_on.cpu}" if ran_on.cpu else ran_on.target
    try:
        return ran_on.device if ran_on.device in lab.names(kind) else kind
    except DeviceUnavailable:
        return kind  # Leasing it says what is missing.


class _Labs:
    """The lab, opened anew for each value of QEMU_CPU, since a running emulator keeps its CPU."""

    def __init__(self, args: argparse.Namespace) -> None:
        self._args, self._typed = args, os.environ.get("QEMU_CPU", "")
        self._stack = contextlib.ExitStack()
        self._open: dict[str, Lab] = {}

    def for_replay(self, replay: "Replay") -> "Lab":
        from crossrig.lab.api import Lab

        value = self._typed if self._args.device else replay.qemu_cpu or self._typed
        options.set_qemu_cpu(value)
        if value not in self._open:
            lab = Lab.open(self._args.lab, agent=self._args.agent)
            self._open[value] = self._stack.enter_context(lab)
        return self._open[value]

    def close(self) -> None:
        self._stack.close()
        options.set_qemu_cpu(self._typed)


def run(args: argparse.Namespace) -> int:
    from crossrig.diagnosis.findings import IN_FOLDER

    def replay_in(path: Path) -> Path:
        return path / IN_FOLDER if path.is_dir() else path

    options.load_plugins(args.plugin, from_project=False)
    if not args.file.is_dir() or replay_in(args.file).exists():
        with contextlib.closing(_Labs(args)) as labs:
            return _replay(replay_in(args.file), labs, args)
    found = [each for each in map(replay_in, args.file.iterdir()) if each.is_file()]
    paths = sorted(each for each in found if each.suffix == ".json")
    if not paths:
        raise InputError(f"{args.file} holds no replay. A run saves one for each finding.")
    if args.gdb:
        raise InputError(f"--gdb takes one replay, such as {paths[0]}")
    statuses = []
    with contextlib.closing(_Labs(args)) as labs:
        for path in paths:
            print(printable(f"\n{path}"), flush=True)
            try:
                statuses.append(_replay(path, labs, args))
            except Error as error:  # The others still run.
                say(error)
                statuses.append(status_after(error))
    passed, failed = statuses.count(PASSED), statuses.count(FAILED)
    print(f"\n{passed} passed, {failed} failed, {len(paths) - passed - failed} not run")
    return next(each for each in (FAILED, BAD_INPUT, INCOMPLETE, PASSED) if each in statuses)


def _replay(path: Path, labs: _Labs, args: argparse.Namespace) -> int:
    from crossrig.diagnosis.replay import load_replay

    replay = load_replay(path)
    print(printable(f"{replay.case}: {replay.title}"), flush=True)
    lab = labs.for_replay(replay)
    selector = args.device or _selector(lab, replay)
    if not replay.rerun:
        return _make_calls(replay, lab, selector, args)
    from crossrig.cli.commands.replay import rerun

    return rerun.run(replay, args, selector)


def _make_calls(replay: "Replay", lab: "Lab", selector: str, args: argparse.Namespace) -> int:
    from crossrig.cases.suite import all_suites
    from crossrig.diagnosis.debugger import debug, find_gdb
    from crossrig.diagnosis.playing import play

    job = _job(replay.job, args)
    if args.gdb:
        find_gdb()
        job = job if job.subjects else dataclasses.replace(job, cflags=(*job.cflags, "-g"))

    def load(device: "Device", job: "Job") -> "Library":
        return device.load(_artifact(replay, job, device.target)).options(timeout=job.timeout)

    selectors = [selector, *([_selector(lab, replay.peer)] if replay.peer else [])]
    with _leased(lab, selectors, args) as devices:
        device, calls = devices[0], replay.calls
        if device.qemu_cpu:
            print(printable(f"QEMU_CPU={device.qemu_cpu}"))
        lib = load(device, job)
        peer = load(devices[1], _job(replay.peer.job, args)) if replay.peer else None
        if suite := all_suites().get(replay.suite):
            calls = [suite.with_fresh_judge(job, case, lib, peer) for case in calls]
        played = play(lib, calls, job.variant)
    print(*map(printable, played.lines), sep="\n", flush=True)
    if args.gdb and played.status != "unsupported":
        debug(lib.artifact, played.calls, device.cpu)
    return {"passed": PASSED, "failed": FAILED}.get(played.status, INCOMPLETE)


@contextlib.contextmanager
def _leased(lab: "Lab", selectors: list[str], args: argparse.Namespace) -> Iterator[list["Device"]]:
    """A device for each selector. One that is held already serves every selector that it fits.

    They are leased in the order of their names, as in a run, so that no two holders wait in a ring.
    """
    matches = {selector: lab.names(selector) for selector in selectors}
    held: dict[str, Device] = {}
    with contextlib.ExitStack() as leases:
        for selector in sorted(matches, key=lambda selector: sorted(matches[selector])):
            fitting = [device for device in held.values() if device.name in matches[selector]]
            if not fitting:
                lease = lab.lease(selector, timeout=args.queue_timeout, priority=args.priority)
                fitting.append(leases.enter_context(lease))
            held[selector] = fitting[0]
        yield [held[selector] for selector in selectors]
