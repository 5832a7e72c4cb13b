"""The agent's command line. It imports nothing heavy, since `crossrig --help` loads it."""

import argparse
import math
import re
from pathlib import Path

from crossrig_devices.typed_files import bytes_in
from crossrig_rpc import DEFAULT_PORT
from crossrig_rpc.agent.settings import AgentSettings

READY = "crossrig agent listening on "
"""Starts the first line of standard output. The address follows."""


def seconds(text: str) -> float:
    try:
        if math.isfinite(value := float(text)) and value > 0:
            return value
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds above 0")


def seconds_or_zero(text: str) -> float:
    return 0.0 if re.fullmatch(r"0+\.?0*", text) else seconds(text)


def count(text: str) -> int:
    if not re.fullmatch("[0-9]{1,6}", text) or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def size(text: str) -> int:
    if not (found := bytes_in(text)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a size such as 500M or 20G")
    return found


def webhook(text: str) -> str:
    """The error does not quote the text, since a webhook's URL is often its secret."""
    if not re.fullmatch(r"https?://[\w.:\[\]-]+([/?][!-~]*)?", text, re.ASCII):
        raise argparse.ArgumentTypeError("it should be a URL such as https://HOST/PATH")
    return text


def add_notify_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("when a device's state changes").add_argument
    add("--notify-command", metavar="SHELL", help="run this, with the change as JSON on its input")
    add("--notify-url", type=webhook, metavar="URL", help="post the same JSON to this webhook")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    default = AgentSettings()
    add = parser.add_argument
    add("--listen", metavar="HOST:PORT",
        help=f"default: 127.0.0.1:{DEFAULT_PORT}, or a free port if only a hub reaches it; "
             "port 0 takes a free one")  # fmt: skip
    token = parser.add_mutually_exclusive_group().add_argument
    token("--token-file", type=Path, metavar="FILE",
          help="a token with all rights; made if the file is missing")  # fmt: skip
    # For agents that a harness starts: the token comes on standard input, and its end stops them.
    token("--lifeline", action="store_true", help=argparse.SUPPRESS)
    add("--access", type=Path, metavar="FILE",
        help="gives each token or client certificate a name and a role")  # fmt: skip
    add("--state-dir", type=Path, metavar="DIR",
        help="for the store and running programs; default: a folder in the cache")  # fmt: skip
    add("--via", default="local",
        help="local (default), qemu, vm, ssh://HOST, adb://SERIAL or labgrid://PLACE")  # fmt: skip
    add("--target", help="the device's target; needed with --via qemu or vm")
    add("--cpu", help="with --via qemu or vm, the model to emulate, such as cortex-a53")
    add("--emulator", metavar="COMMAND",
        help="with --via qemu, another qemu-user, or a tool such as 'sde64 -skx --'")  # fmt: skip
    add("--slots", type=count, default=default.slots, metavar="N",
        help="leases that may be held at once (default: %(default)s)")  # fmt: skip
    add("--console", metavar="SOURCE",
        help="a serial port such as /dev/ttyUSB0@115200, or socket://HOST:PORT")  # fmt: skip
    add("--stack", choices=["grpcio", "grpclib"], help="default: grpcio, where it imports")

    add = parser.add_argument_group("with --via vm").add_argument
    add("--kernel", type=Path, metavar="FILE", help="your own, in place of Debian's")
    add("--modules", type=Path, metavar="DIR", help="where that kernel's virtio modules are")
    add("--kernel-package", metavar="NAME", help="another of Debian's kernels")
    add("--kernel-args", metavar="TEXT", help="added to the kernel's command line")
    add("--memory", type=size, metavar="SIZE", help="default: 1G")

    add = parser.add_argument_group("TLS").add_argument
    add("--tls-cert", type=Path, metavar="FILE")
    add("--tls-key", type=Path, metavar="FILE")
    add("--tls-client-ca", type=Path, metavar="FILE", help="demand a certificate that it signed")
    add("--insecure", action="store_true", help="allow traffic beyond loopback without TLS")

    add = parser.add_argument_group("limits").add_argument
    add("--heartbeat-timeout", type=seconds, metavar="SECONDS",
        help="end a lease whose holder is silent this long (default: 15)")  # fmt: skip
    add(
        "--store-quota", type=size, default=default.store_quota, metavar="SIZE", help="default: 32G"
    )
    add("--max-output", type=size, default=default.max_output, metavar="SIZE",
        help="of one run (default: 4G)")  # fmt: skip
    add("--max-memory", type=size, default=default.max_memory, metavar="SIZE",
        help="of one program (default: three quarters of the device's)")  # fmt: skip
    add("--max-seconds", type=seconds, default=default.max_seconds, metavar="SECONDS",
        help="of one run or call (default: a day)")  # fmt: skip

    add = parser.add_argument_group("recovery").add_argument
    add("--quarantine-after", type=count, default=default.quarantine_after, metavar="N",
        help="failures of the link or device in a row (default: %(default)s)")  # fmt: skip
    add("--health-every", type=seconds_or_zero, metavar="SECONDS",
        help="between idle checks (default: 30, or none for labgrid); 0 for never")  # fmt: skip
    add("--recover-command", metavar="SHELL", help="revives a quarantined device")
    add("--health-command", metavar="SHELL", help="must succeed at each check")

    add = parser.add_argument_group("round each lease").add_argument
    add("--prepare-command", metavar="SHELL", help="runs before it, such as to flash the device")
    add("--cleanup-command", metavar="SHELL", help="runs after it, such as to wipe the device")
    add("--command-timeout", type=seconds, default=default.command_timeout, metavar="SECONDS",
        help="for these, and for the commands of recovery (default: 600)")  # fmt: skip
    add_notify_arguments(parser)

    add = parser.add_argument_group("joining a lab").add_argument
    add("--connect", metavar="HUB",
        help="dial out to a hub, such as hubs://HOST:PORT?hub_token_file=FILE")  # fmt: skip
    add("--hub-role", choices=["view", "operate"], default="operate",
        help="with view, the hub cannot drain, restore or revoke")  # fmt: skip
    add("--registry", metavar="URL", help="register at etcd://HOST:PORT/PREFIX")
    add("--name", help="the device's name there and in commands; default: this machine's")
    add("--tag", action="append", default=[], help="may be repeated")
    add("--pool", help="devices of a pool are interchangeable")
    add("--advertise", metavar="HOST[:PORT]",
        help="where clients reach it; default: --listen, or through the hub")  # fmt: skip
    add("--registry-ttl", type=count, default=15, metavar="SECONDS", help="default: %(default)s")

    add = parser.add_argument_group("monitoring").add_argument
    add("--metrics", metavar="HOST:PORT", help="serve Prometheus metrics over HTTP")
    add("--log-file", type=Path, metavar="FILE", help="for the JSON log; default: standard error")
