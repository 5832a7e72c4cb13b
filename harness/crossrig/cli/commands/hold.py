"""`crossrig hold`."""

import argparse
import contextlib
import os
import signal
import threading
from pathlib import Path
from typing import TYPE_CHECKING

from crossrig.cli import options, startup
from crossrig.cli.outcome import say
from crossrig.core.errors import DeviceLost, InputError
from crossrig.core.text import printable
from crossrig_devices import host_programs
from crossrig_devices.user_files import trying_to
from crossrig_rpc.agent.arguments import seconds

if TYPE_CHECKING:
    from crossrig.lab.lab_device import LabDevice
    from crossrig_rpc.client.lease import Lease

HELP = "keep a device to yourself, until Ctrl-C or for as long as a command runs"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_lab(parser)
    options.add_queueing(parser)
    parser.set_defaults(trailing="command")
    add = parser.add_argument
    add("--for", dest="seconds", type=seconds, metavar="SECONDS", help="let go after this long")
    add("--maintenance", action="store_true", help="as an operator, take a device that is drained")
    add("selector", metavar="SELECTOR")
    add("command", nargs="*", default=[], metavar="-- COMMAND",
        help="such as bash; crossrig and pytest inside it use the held device")  # fmt: skip


def run(args: argparse.Namespace) -> int:
    from crossrig.cli import exec_server

    if args.command and args.seconds:
        raise InputError("give either --for or a command")
    with startup.importing("hold") as later:
        later += exec_server.MODULES if args.command else ()
        startup.import_numpy()
        from crossrig.lab.api import acquire
        from crossrig.lab.inventory import Inventory
    with contextlib.ExitStack() as held:
        inventory = held.enter_context(contextlib.closing(Inventory.open(args.lab, args.agent)))
        lab_device, lease = acquire(
            inventory.select(args.selector),
            args.queue_timeout,
            args.priority,
            maintenance=args.maintenance,
        )
        held.callback(lease.release)
        if lab_device.spec.private:
            say(f"each run starts its own agent for {lab_device.name}, so this keeps nobody out")
        until = f"until {args.command[0]} ends" if args.command else "until Ctrl-C"
        until = f"for {args.seconds:g} s" if args.seconds else until
        print(printable(f"holding {lab_device.name} ({lab_device.target}) {until}"), flush=True)
        status = 0
        if args.command:
            variables = _variables(args.lab, lab_device, lease)
            with exec_server.serving() as serving:
                status = _run(args.command, lease, variables | serving)
        else:
            with contextlib.suppress(KeyboardInterrupt):
                lease.over.wait(args.seconds)
        if lease.failure:
            raise DeviceLost(str(lease.failure))
        return status


def _variables(lab: str | None, lab_device: "LabDevice", lease: "Lease") -> dict[str, str]:
    """What leads a crossrig inside the command to the held device."""
    from crossrig_rpc.client.lease import HELD_VARIABLE

    variables = {}
    if lab:
        variables["CROSSRIG_LAB"] = lab if "://" in lab else str(Path(lab).absolute())
    if not lab_device.spec.private:
        outer = os.environ.get(HELD_VARIABLE, "")
        variables[HELD_VARIABLE] = f"{outer} {lab_device.name} {lease.secret}"
    return variables


def _run(command: list[str], lease: "Lease", variables: dict[str, str]) -> int:
    with trying_to(f"run {command[0]}"):
        child = host_programs.start(command, env={**os.environ, **variables})
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the command.

    def warn() -> None:
        lease.over.wait()
        if child.returncode is None:
            say(lease.failure)

    threading.Thread(target=warn, daemon=True).start()
    status = child.wait()
    return status if status >= 0 else 128 - status
