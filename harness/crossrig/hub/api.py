"""The routes for programs. They take only a bearer token, which no browser sends by itself."""

import json
import re
import time
from typing import Any

from tornado import web

from crossrig.core.errors import DeviceUnavailable, InputError
from crossrig.hub.devices import LinkToAgent, NotFound
from crossrig.hub.handler import NAME, Handler, HttpRefusal
from crossrig.hub.queries import SHOWN_TESTS
from crossrig.hub.relay import SWITCHED, RelayPair
from crossrig.hub.runs import ReportedRun
from crossrig_rpc.access import Role, User
from crossrig_rpc.hub import API, MAX_RUN_BYTES, UPGRADE

MAX_HISTORY_ROWS = 100_000


class _Api(Handler):
    @property
    def token(self) -> str:
        scheme, _, token = self.request.headers.get("Authorization", "").partition(" ")
        return token if scheme.lower() == "bearer" else ""

    def check_xsrf_cookie(self) -> None:
        """No cookie opens these routes."""

    def identify(self) -> User:
        if user := self.hub.keys.access.users.with_token(self.token):
            return user
        raise HttpRefusal(401, "the token is not in the hub's access file")

    def require_upgrade(self) -> None:
        if self.request.headers.get("Upgrade", "").lower() != UPGRADE:
            raise InputError(
                f"this needs the header Upgrade: {UPGRADE}. A proxy may have dropped it."
            )


def _json(body: bytes | bytearray) -> dict[str, Any]:
    try:
        if isinstance(data := json.loads(body), dict):
            return data
    except (ValueError, RecursionError):
        pass
    raise InputError("the body should be a JSON object")


class WhoAmI(_Api):
    role = Role.VIEW

    def get(self) -> None:
        self.finish_json({"name": self.user.name, "role": str(self.user.role)})


class ListingApi(_Api):
    role = Role.VIEW

    def get(self) -> None:
        devices = [
            vars(device.entry)
            | {
                "state": device.state,
                "missing": device.given_up or device.absence == "stopped",
                "agent_version": device.description.version or None,
            }
            for _, device in sorted(self.hub.devices.by_name.items())
        ]
        self.finish_json({"devices": devices})


class DeviceHistory(_Api):
    role = Role.VIEW

    async def get(self, name: str) -> None:
        limit, storage = self.number("limit", 50, MAX_HISTORY_ROWS), self.hub.storage
        found = {
            "leases": await storage.read(storage.queries.leases, name, limit),
            "outages": await storage.read(storage.queries.outages, name, limit),
            "runs": await storage.read(storage.queries.runs_of, name, limit),
        }
        known = name in self.hub.devices.by_name or any(found.values())
        self.finish_json({"name": name, "known": known, **found})


class Tests(_Api):
    role = Role.VIEW

    async def get(self) -> None:
        storage = self.hub.storage
        found = await storage.read(storage.queries.tests, self.get_argument("find", "")[:200])
        tests = [vars(each) | {"flaky": each.flaky or None} for each in found[:SHOWN_TESTS]]
        self.finish_json({"tests": tests, "more": len(found) > SHOWN_TESTS})


class OperateApi(_Api):
    async def post(self, name: str) -> None:
        body = _json(self.request.body)
        action, reason, lease = body.get("action"), body.get("reason", ""), body.get("lease", 0)
        if not (isinstance(reason, str) and type(lease) is int and 0 <= lease < 1 << 63):
            raise InputError("reason should be text, and lease a whole number")
        await self.hub.devices.operate(name, str(action), self.user, reason, lease)
        self.finish_json({})


@web.stream_request_body
class AddRun(_Api):
    """It streams, so that only somebody who may send a run can make the hub hold a large body."""

    role = Role.USE

    def prepare(self) -> None:
        self._body = bytearray()
        super().prepare()
        length = self.request.headers.get("Content-Length", "")
        if re.fullmatch("[0-9]{1,30}", length) and int(length) > MAX_RUN_BYTES:
            raise HttpRefusal(413, f"a run may have {MAX_RUN_BYTES >> 20} MiB at most")
        self.request.connection.set_max_body_size(MAX_RUN_BYTES)  # type: ignore[union-attr]

    def data_received(self, chunk: bytes) -> None:
        self._body += chunk

    async def post(self) -> None:
        storage = self.hub.storage
        run = await storage.read(lambda: ReportedRun.from_json(_json(self._body)))
        number = await storage.write(storage.history.add_run, run, self.user.name, time.time())
        if number is None:
            raise DeviceUnavailable(storage.problem or "the history cannot be written")
        self.finish_json({"id": number})


class ClientRelay(_Api):
    """A viewer may open one too, as `crossrig devices` does. The agent checks each call itself."""

    role = Role.VIEW

    async def get(self, name: str) -> None:
        self.require_upgrade()
        relays = self.hub.relays
        tunnel = await relays.dial(name, await self.hub.devices.link_of(name))
        if not self.hub.keys.current(self.user):
            tunnel.close()
            raise HttpRefusal(401, "the token is no longer in the hub's access file")
        relays.join(RelayPair(name, self.user), self.detach(), tunnel)


class _ForAgents(_Api):
    role = None

    def prepare(self) -> None:
        name = self.path_args[0]
        if not re.fullmatch(r"\w[\w.:+@-]{0,99}", name):
            raise InputError("that cannot be a device's name")
        if not self.hub.keys.admits_agent(name, self.token):
            raise HttpRefusal(401, f"the token is not the one in its --agent-tokens for {name}")
        self.require_upgrade()


class AgentLink(_ForAgents):
    async def get(self, name: str) -> None:
        keys, token, stream = self.hub.keys, self.token, self.detach()
        if not stream.closed():
            stream.write(SWITCHED)
            await self.hub.devices.serve(
                name, LinkToAgent(stream, lambda: keys.admits_agent(name, token))
            )


class AgentTunnel(_ForAgents):
    def get(self, name: str, key: str) -> None:
        self.hub.relays.arrive(name, key, self.detach)


class UnknownApi(_Api):
    role = Role.VIEW

    def prepare(self) -> None:
        super().prepare()
        raise NotFound("it has no such route. Upgrade the hub.")


ROUTES: list[tuple[str, type[Handler]]] = [
    (f"{API}/user", WhoAmI),
    (f"{API}/runs", AddRun),
    (f"{API}/tests", Tests),
    (f"{API}/devices", ListingApi),
    (f"{API}/devices/{NAME}/history", DeviceHistory),
    (f"{API}/devices/{NAME}/operate", OperateApi),
    (f"{API}/devices/{NAME}/relay", ClientRelay),
    (f"{API}/devices/{NAME}/link", AgentLink),
    (f"{API}/devices/{NAME}/tunnels/([^/]+)", AgentTunnel),
    ("/api/.*", UnknownApi),
]
