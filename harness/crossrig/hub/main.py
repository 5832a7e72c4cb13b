"""Starts a hub, and stops it cleanly."""

import asyncio
import contextlib
import logging
import resource
import signal
import socket
import ssl
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from tornado import httpserver, netutil, web

from crossrig.core.errors import InputError
from crossrig.hub import READY, api, pages, views
from crossrig.hub.devices import Devices
from crossrig.hub.handler import HubServices
from crossrig.hub.keys import Keys
from crossrig.hub.relay import Relays
from crossrig.hub.storage import Storage
from crossrig_devices.transports.folders import locked
from crossrig_rpc import credentials
from crossrig_rpc.access import VERSION as ACCESS_VERSION
from crossrig_rpc.addresses import join_address
from crossrig_rpc.notify import Notifier

ADMIN = "admin"

_MAX_FORM_BYTES = 64 << 10
_OPEN_FILES = 1 << 18


@dataclass(frozen=True)
class HubOptions:
    host: str
    port: int
    folder: Path
    max_history: int
    access: Path | None = None
    agent_tokens: Path | None = None
    tls: credentials.ServerTls | None = None
    notify_command: str | None = None
    notify_url: str | None = None


Companion = Callable[[str], contextlib.AbstractContextManager[object]]
"""Given the page's address, it runs for as long as the hub does."""


def serve(options: HubOptions, companion: Companion = contextlib.nullcontext) -> None:
    """Returns after SIGINT or SIGTERM."""
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger(__package__).setLevel(logging.INFO)
    logging.getLogger("tornado.general").setLevel(logging.ERROR)  # Strangers could fill a disk.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _OPEN_FILES)), hard))
    context = options.tls.context() if options.tls else None
    options.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with locked(options.folder) as free:
        if not free:
            raise InputError(
                f"another hub is using {options.folder}. Stop it, or give another --state-dir."
            )
        keys = _keys(options)
        sockets = _listen(options.host, options.port)
        storage = Storage(options.folder / "history.sqlite", options.max_history)
        warn = logging.getLogger(__package__).warning
        notifier = Notifier(options.notify_command, options.notify_url, warn)
        with contextlib.closing(storage), contextlib.closing(notifier):
            asyncio.run(_run(options.host, sockets, context, keys, storage, notifier, companion))


async def _run(
    host: str,
    sockets: list[socket.socket],
    context: ssl.SSLContext | None,
    keys: Keys,
    storage: Storage,
    notifier: Notifier,
    companion: Companion,
) -> None:
    loop, port, relays = asyncio.get_running_loop(), sockets[0].getsockname()[1], Relays()
    devices = Devices(storage, notifier, lambda name: relays.cut(lambda pair: pair.device == name))
    application = web.Application(
        [*api.ROUTES, *pages.ROUTES],
        parts=HubServices(keys, storage, devices, relays),
        templates=views.templates(),
        log_function=lambda _: None,
        # With the port in their names, two hubs on one host do not overwrite each other's.
        session_cookie=f"crossrig-session-{port}",
        span_cookie=f"crossrig-span-{port}",
        xsrf_cookie_name=f"crossrig-form-{port}",
        xsrf_cookies=True,
        xsrf_cookie_kwargs={"httponly": True, "samesite": "Lax", "secure": bool(context)},
    )
    server = httpserver.HTTPServer(
        application,
        ssl_options=context,
        max_body_size=_MAX_FORM_BYTES,
        idle_connection_timeout=60,
        body_timeout=600,
    )
    server.add_sockets(sockets)

    def access_changed() -> None:
        logging.getLogger(__package__).info(keys.access.problem or "the access file changed")
        keys.end_sessions_of_removed_users()
        relays.cut(lambda pair: not keys.current(pair.user))

    keys.access.watch(lambda: loop.call_soon_threadsafe(access_changed))
    stopping = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) is not signal.SIG_IGN:  # nohup
            loop.add_signal_handler(number, stopping.set)
    tending = asyncio.create_task(devices.tend())
    page = f"{'https' if context else 'http'}://{join_address(host, port)}"
    print(READY + page, flush=True)
    beside = contextlib.ExitStack()
    try:
        await asyncio.to_thread(beside.enter_context, companion(page))
        await stopping.wait()
    finally:
        await asyncio.to_thread(beside.close)
        server.stop()
        tending.cancel()
        await devices.close()
        await server.close_all_connections()


def _listen(host: str, port: int) -> list[socket.socket]:
    try:
        return netutil.bind_sockets(port, host, backlog=4096)
    except OSError as error:
        raise InputError(
            f"cannot listen on {join_address(host, port)}: {error.strerror}. Give another --listen."
        ) from None


def _keys(options: HubOptions) -> Keys:
    """Makes the files that are not given, the first time."""
    access = options.access or options.folder / "access.toml"
    if not options.access and not access.exists():
        _new_token(options.folder / f"{ADMIN}.token", "to sign in with")
        entry = f'[users.{ADMIN}]\nrole = "operate"\ntoken_file = "{ADMIN}.token"\n'
        access.write_text(f"version = {ACCESS_VERSION}\n\n{entry}")
        print(f"add users with: crossrig access {access} --add NAME", file=sys.stderr)
    agent_tokens = options.agent_tokens or options.folder / "agents.token"
    _new_token(agent_tokens, "for agents")
    return Keys(access, agent_tokens)


def _new_token(path: Path, purpose: str) -> None:
    if not path.exists():
        credentials.create_token(path)
        print(f"wrote a new token {purpose} to {path}", file=sys.stderr)
