"""`crossrig deploy`"""

import argparse
import dataclasses
import json
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from crossrig.lab.agent_flags import agent_flags
from crossrig_devices.errors import InputError
from crossrig_devices.targets import get_target
from crossrig_devices.transports import check_via, is_remote
from crossrig_rpc.addresses import join_address, split_address

if TYPE_CHECKING:
    from crossrig_rpc.deploy.persistent import Deployed, DeployOptions

HELP = "start an agent on an ssh or adb device, and print its lab-file entry"

_RESERVED = {
    "--listen": "--address",
    **dict.fromkeys(("--tls-cert", "--tls-key", "--tls-client-ca"), "--tls"),
    "--target": "deploy's own --target",
    "--token-file": "the token that deploy makes",
    "--state-dir": "a folder in the address, as in ssh://HOST/FOLDER",
    "--via": "`crossrig agent`",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("via", metavar="DEVICE", help="ssh://[USER@]HOST[:PORT][/FOLDER] or adb://SERIAL[/FOLDER]")
    add("--undo", action="store_true", help="stop the agent, and remove its tunnel and files")
    add("--name", help="for the lab-file entry (default: from DEVICE)")
    add("--target", help="fail unless the device runs this target")
    add("--tls", type=Path, metavar="FOLDER", help="use mutual TLS, with this folder's authority")
    route = parser.add_mutually_exclusive_group().add_argument
    route("--port", type=int, default=0, help="for this end of the tunnel (default: a free one)")
    route(
        "--address",
        metavar="HOST[:PORT]",
        help="make no tunnel: listen on the network, where clients reach the device by this name",
    )
    add(
        "--agent-args",
        metavar="FLAGS",
        help="more flags of `crossrig agent`, as in --agent-args='--slots 2'; "
        "default: those of the earlier deploy",
    )
    add("--force", action="store_true", help="replace the agent even if it is in use, or newer")


def run(args: argparse.Namespace) -> int:
    from crossrig_rpc.deploy import persistent

    if not is_remote(args.via):
        raise InputError(f"deploy takes ssh://HOST or adb://SERIAL, not {args.via!r}")
    via = check_via(args.via, None)
    if args.undo:
        persistent.undo(via)
        print(f"Removed the agent from {via}.", file=sys.stderr)
        return 0
    name = args.name or _default_name(via)
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}", name):
        raise InputError(f"a device's name is up to 64 letters, digits, `_` and `-`, not {name!r}")
    options, tls_entry = _options(args)
    options = dataclasses.replace(options, keeps_flags=args.agent_args is None, force=args.force)
    persistent.deploy(via, options, lambda done: _announce(via, name, options, tls_entry, done))
    return 0


def _announce(
    via: str, name: str, options: "DeployOptions", tls_entry: dict[str, Path], deployed: "Deployed"
) -> None:
    found = deployed.description
    print(
        f"{'Started an' if deployed.started else 'Found the'} agent on {via} "
        f"({found.target}, {found.agent_stack}, crossrig {found.version}).",
        *deployed.notes,
        "Add this to your lab file:",
        file=sys.stderr,
    )
    entry = {
        "target": (options.target or found.target),
        "address": deployed.address,
        "token_file": deployed.token_file,
        **tls_entry,
    }
    print(f"\n[devices.{name}]")  # With >>, the file's last line may have no end.
    for key, value in entry.items():
        print(f"{key} = {json.dumps(str(value), ensure_ascii=False)}")
    sys.stdout.flush()


def _default_name(via: str) -> str:
    host = via.partition("://")[2].partition("/")[0].rpartition("@")[2]
    return re.sub(r"[^A-Za-z0-9_]+", "-", host).strip("-_")[:64] or "device"


def _options(args: argparse.Namespace) -> tuple["DeployOptions", dict[str, Path]]:
    """What to deploy, and the TLS keys of the lab-file entry."""
    from crossrig_rpc.credentials import ClientTls
    from crossrig_rpc.deploy.persistent import DeployOptions

    if not 0 <= args.port <= 65535:
        raise InputError(f"--port must be from 1 to 65535, not {args.port}")
    target = get_target(args.target) if args.target else None
    try:
        flags = agent_flags(args.agent_args or "", _RESERVED)
    except InputError as error:
        raise InputError(f"--agent-args: {error}") from None
    host, address = "localhost", ""
    if args.address:
        host, port = split_address(args.address)
        if not port:
            raise InputError("--address needs a fixed port, not 0")
        if not args.tls and "--insecure" not in flags:
            raise InputError(
                "--address without TLS would show the token to the network. "
                "Give --tls FOLDER, or --agent-args=--insecure if the network is trusted."
            )
        address = join_address(host, port)
        flags.append(f"--listen={join_address('::' if ':' in host else '0.0.0.0', port)}")
    if not args.tls:
        return DeployOptions(target, flags, args.port, address), {}
    agent_tls, entry = _certificates(args.tls, host)
    ca, cert, key = (path.read_bytes() for path in entry.values())
    client = ClientTls(ca, cert, key)
    return DeployOptions(target, flags, args.port, address, agent_tls, client), entry


def _certificates(folder: Path, host: str) -> tuple[dict[str, str], dict[str, Path]]:
    from crossrig.lab.certificates import Authority, check_host

    check_host(host)
    authority = Authority(folder.absolute())
    agent, client = authority.for_agent(host), authority.for_client("default")
    ca = authority.files.certificate
    sent = {"tls-cert": agent.certificate, "tls-key": agent.key, "tls-client-ca": ca}
    texts = {flag: path.read_text() for flag, path in sent.items()}
    return texts, {"tls_ca": ca, "tls_cert": client.certificate, "tls_key": client.key}
