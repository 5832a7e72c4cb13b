"""`crossrig hub`."""

import argparse
import functools
import importlib.util
import tempfile
from pathlib import Path

from crossrig.core.errors import InputError
from crossrig_rpc.agent.arguments import add_notify_arguments, size
from crossrig_rpc.hub import DEFAULT_HUB_PORT

HELP = "relay agents that dial out, keep a lab's history, and serve its page"

_LEAST_HISTORY = 1 << 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--listen", default=f"127.0.0.1:{DEFAULT_HUB_PORT}", metavar="HOST:PORT",
        help="default: %(default)s; port 0 takes a free one")  # fmt: skip
    add("--state-dir", type=Path, metavar="DIR",
        help="for the history; default: hub in $CROSSRIG_STATE_DIR")  # fmt: skip
    add("--access", type=Path, metavar="FILE",
        help="its users and their roles; default: one that it makes in --state-dir")  # fmt: skip
    add("--agent-tokens", type=Path, metavar="PATH",
        help="the token that agents join with, or a folder with a NAME.token for each; "
        "default: one that it makes in --state-dir")  # fmt: skip
    add("--max-history", type=size, default=1 << 30, metavar="SIZE",
        help="beyond it the oldest records go (default: 1G)")  # fmt: skip
    add("--demo", action="store_true", help="start with a few emulated devices, and keep nothing")

    add_notify_arguments(parser)

    add = parser.add_argument_group("TLS").add_argument
    add("--tls-cert", type=Path, metavar="FILE")
    add("--tls-key", type=Path, metavar="FILE")
    add("--insecure", action="store_true", help="allow listening beyond loopback without TLS")


def run(args: argparse.Namespace) -> int:
    if not importlib.util.find_spec("tornado"):
        raise InputError("the hub needs Tornado. Install crossrig with its extra: '.[hub]'")
    from crossrig.hub.main import HubOptions, serve
    from crossrig_devices.cache import state_dir
    from crossrig_rpc.addresses import is_loopback, split_address
    from crossrig_rpc.credentials import server_tls

    host, port = split_address(args.listen, DEFAULT_HUB_PORT)
    if args.max_history < _LEAST_HISTORY:
        raise InputError("--max-history should be 1M or more, such as 500M or 20G")
    notify = args.notify_command, args.notify_url
    if args.demo:
        if args.state_dir or args.access or args.agent_tokens or args.tls_cert or args.tls_key:
            raise InputError("--demo makes its own files and has no TLS. Give it only --listen.")
        if not is_loopback(host):
            raise InputError("--demo listens only on loopback. From elsewhere, use `ssh -L`.")
        from crossrig.hub.demo import demo

        with tempfile.TemporaryDirectory(prefix="crossrig-demo-", ignore_cleanup_errors=True) as at:
            options = HubOptions(host, port, Path(at), args.max_history, None, None, None, *notify)
            serve(options, functools.partial(demo, Path(at)))
        return 0
    tls = server_tls(host, args.tls_cert, args.tls_key, None, insecure=args.insecure)
    folder = (args.state_dir or state_dir("hub")).absolute()
    keys = args.access, args.agent_tokens
    serve(HubOptions(host, port, folder, args.max_history, *keys, tls, *notify))
    return 0
