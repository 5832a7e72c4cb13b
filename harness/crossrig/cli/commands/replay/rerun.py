"""Replays a finding that has no calls, by running its command again for just those cases."""

import argparse
import contextlib
import os
import re
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from crossrig.cli import flow, schema
from crossrig.cli.commands import check, test
from crossrig.cli.parser import Parser
from crossrig.cli.settings import HIDDEN
from crossrig.core.errors import InputError
from crossrig.diagnosis.replay import Replay
from crossrig.subjects.variants import Variant

_KEPT_GROUPS = ("what to test", "building", "running")
"""The run's other settings, such as its reports and known failures, are not the replay's."""
_NOT_KEPT = ("update_speeds", "variant")
_OWN = ("lab", "agent", "queue_timeout", "priority")
"""These are given to `crossrig replay` itself."""


def run(replay: Replay, own: argparse.Namespace, selector: str) -> int:
    """`own` has the arguments of `crossrig replay`."""
    assert replay.rerun
    name, *words = replay.rerun.command
    if own.gdb and name != "test":
        raise InputError("this replay holds no call, so --gdb has nothing to stop at")
    command, parser = check if name == "check" else test, Parser(prog=f"crossrig {name}")
    command.add_arguments(parser)
    args = parser.parse_args(words)
    args.command_line = [name, *words]
    _leave_out_settings(args)
    _fill_in_secrets(args)
    for key in _OWN:
        setattr(args, key, getattr(own, key))
    if args.lab and Path(args.lab).exists():
        args.lab = str(Path(args.lab).absolute())
    args.device = list(replay.rerun.other_devices)
    args.device.insert(replay.rerun.position, selector)
    args.case = [re.sub(r"[*?\\]", r"\\\g<0>", case) for case in replay.rerun.cases]
    variant = replay.job.variant
    # No flag names the build for the features of a device that is no named CPU, or a plainer one.
    args.added_builds = variant.startswith("cpu-") or (variant == "cpu" and not replay.cpu)
    args.variant = [variant] if variant and not args.added_builds else []
    args.cflags = own.cflags or args.cflags
    if hasattr(args, "suite"):
        args.suite = [replay.suite] if replay.suite else args.suite
        args.subject = [str(Path(name).absolute()) for name in own.subject or ()] or args.subject
    with contextlib.chdir(_folder(replay)):
        if replay.rerun.variant:
            args.variants = [_moved_here(replay.rerun.variant, replay.folder)]
        status: int = _debugged(args) if own.gdb else command.run(args)
    return status


def _moved_here(variant: Variant, folder: str) -> Variant:
    """Its paths in the run's folder become those in this one, which may be another checkout."""

    def moved(word: str) -> str:
        return re.sub(re.escape(folder) + "(?=/|$)", lambda _: str(Path.cwd()), word)

    toolchain = variant.toolchain and moved(variant.toolchain)
    return replace(variant, cflags=tuple(map(moved, variant.cflags)), toolchain=toolchain)


def _debugged(args: argparse.Namespace) -> int:
    from crossrig.diagnosis.debugger import find_gdb
    from crossrig.suites.projects.debugging import debug_saved

    find_gdb()
    with tempfile.TemporaryDirectory(prefix="crossrig-") as folder:
        args.command_file, args.case = Path(folder, "command"), args.case[:1]
        status = test.run(args)
        sys.stdout.flush()
        debug_saved(args.command_file)
    return status


def _leave_out_settings(args: argparse.Namespace) -> None:
    kept = {
        setting.key
        for group in _KEPT_GROUPS
        for setting in schema.settings_of(args.command_name, group)
        if setting.key not in _NOT_KEPT
    }
    args.ignored_keys = frozenset(setting.key for setting in args.settings) - kept
    for key in args.ignored_keys:
        setattr(args, key, None)
    args.saves_replays, args.explain = False, 0.0


def _fill_in_secrets(args: argparse.Namespace) -> None:
    """The file does not hold their values, so those come from the environment."""
    for setting in (setting for setting in args.settings if setting.secret):
        pairs = getattr(args, setting.key) or []
        for at, (name, _, value) in enumerate(pair.partition("=") for pair in pairs):
            if value == HIDDEN and name not in os.environ:
                raise InputError(
                    f"the run had {setting.flag} {name}=..., and a replay holds no such value. "
                    f"Set {name} in the environment."
                )
            if value == HIDDEN:
                pairs[at] = f"{name}={os.environ[name]}"


def _folder(replay: Replay) -> Path:
    """This one if it has the run's files, as another checkout does. Otherwise the run's own."""
    assert replay.rerun
    here = all(Path(name).exists() for name in replay.rerun.files)
    if here or not Path(replay.folder).is_dir():
        return Path()
    flow.note(f"Running it in {replay.folder}")
    return Path(replay.folder)
