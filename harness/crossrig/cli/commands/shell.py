"""`crossrig shell`."""

import argparse
import contextlib
import os
import signal
from pathlib import Path
from typing import TYPE_CHECKING

from crossrig.cli import options
from crossrig.cli.outcome import say
from crossrig.core.errors import InputError, ToolchainMissing

if TYPE_CHECKING:
    from crossrig.lab.spec import Spec

HELP = "open a shell in a copy of a project, as if this machine were the target"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", nargs="?", type=Path, metavar="FOLDER", help="the project; default: this folder")
    add("args", nargs="*", metavar="-- COMMAND", help="default: $SHELL")
    options.add_lab(parser)
    options.add_one_device(parser, "one on this machine; default: a big-endian one")
    options.add_flags(add, "cflags", "toolchain", "sanitize", "with", "include")
    parser.set_defaults(trailing="args")


def run(args: argparse.Namespace) -> int:
    from crossrig.cases.project import Project
    from crossrig.cases.suite import Job
    from crossrig.cli import exec_server
    from crossrig.suites.projects import kinds
    from crossrig.suites.projects.manifest import Manifest
    from crossrig.suites.projects.places import in_place
    from crossrig.toolchain.toolchains import anchored
    from crossrig_devices import host_programs
    from crossrig_devices.transports.qemu import launcher_for_this_qemu

    folder, spec = options.project_folder(args), _device(args)
    assert spec.target
    project = Project(
        folder=folder,
        kind="command",
        packages=tuple(getattr(args, "with")),
        included_files=tuple(args.include),
        has_other_host_cpus=spec.via != "local",
        build_args=("shell",),  # A folder of its own, so that no run has to wait for the shell.
    )
    job = Job(
        project=project,
        cflags=options.compiler_flags(args.cflags),
        toolchain=args.toolchain and anchored(args.toolchain),
        sanitize=bool(args.sanitize),
    )
    manifest = Manifest.read(kinds.build(job, spec.target).path)
    emulator = []
    if spec.via == "qemu":
        named = (word for word in spec.agent_args if word.startswith("--emulator="))
        command = next(named, "").removeprefix("--emulator=")
        emulator = launcher_for_this_qemu(spec.target, spec.cpu, command or None)
    env = {**os.environ, **manifest.as_target(emulator, os.environ), "PWD": manifest.project}
    env["PS1"] = f"({spec.name}) \\W$ "
    argv = args.args or _shell()
    if not args.args:
        say(f"This is a copy of {folder}, as on {spec.name}. It is deleted when the shell ends.")
    # Ctrl-C is for the program. A handler, unlike SIG_IGN, is not passed on to it.
    signal.signal(signal.SIGINT, lambda *_: None)
    with in_place(manifest, emulator), exec_server.serving() as serving:
        env |= serving
        # `env` has the preloaded library, and so can start a program of the target.
        status = host_programs.start(["env", "--", *argv], cwd=manifest.project, env=env).wait()
    return status if status >= 0 else 128 - status


def _shell() -> list[str]:
    """With no start-up file, which would put this machine's tools first on PATH again."""
    shell = os.environ.get("SHELL") or "/bin/sh"
    flags = {"bash": ["--norc"], "zsh": ["--no-rcs"], "fish": ["--no-config"]}
    return [shell, *flags.get(Path(shell).name, [])]


def _device(args: argparse.Namespace) -> "Spec":
    from crossrig.lab.inventory import Inventory

    selector = args.device or ("big-endian" if args.lab else _default_target(args))
    with contextlib.closing(Inventory.open(args.lab, args.agent)) as inventory:
        specs = [device.spec for device in inventory.select(selector)]
    for spec in specs:
        if spec.via in ("qemu", "local") and spec.target:
            return spec
    raise InputError(
        f"{specs[0].name} is not a CPU that this machine has or emulates, so the shell's tools "
        "cannot act as its own. `crossrig exec` runs a built program there."
    )


def _default_target(args: argparse.Namespace) -> str:
    """The first big-endian one that has a compiler. Those that have packages come first."""
    from crossrig.toolchain.toolchains import find_toolchain
    from crossrig_devices.targets import TARGETS

    big = [target for target in TARGETS.values() if target.byteorder == "big"]
    big.sort(key=lambda target: not target.in_debian)
    for target in big:
        try:
            find_toolchain(target, args.toolchain)
        except ToolchainMissing:
            continue
        return target.name
    return big[0].name
