"""What all routes share. Each states the role that it needs, and `prepare` enforces that."""

import json
import re
from dataclasses import dataclass
from typing import Any, ClassVar

from tornado import web

from crossrig.core.errors import DeviceUnavailable, InputError
from crossrig.hub.devices import Devices, NotFound
from crossrig.hub.keys import Keys
from crossrig.hub.relay import Relays
from crossrig.hub.storage import Storage
from crossrig_rpc.access import Role, User

NAME = "([^/]{1,1200})"
NUMBER = "([0-9]{1,15})"

_POLICY = (
    "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; connect-src 'self'; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)


@dataclass(frozen=True)
class HubServices:
    keys: Keys
    storage: Storage
    devices: Devices
    relays: Relays


class HttpRefusal(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Handler(web.RequestHandler):
    role: ClassVar[Role | None] = Role.OPERATE
    """The least that may call it. The highest, unless a route says otherwise."""
    user: User

    @property
    def hub(self) -> HubServices:
        parts: HubServices = self.settings["parts"]
        return parts

    def identify(self) -> User:
        """Raises HttpRefusal."""
        raise NotImplementedError

    def explain(self, status: int, message: str) -> None:
        self.finish_json({"error": message})

    def set_default_headers(self) -> None:
        self.clear_header("Server")
        self.set_header("Content-Security-Policy", _POLICY)
        self.set_header("X-Content-Type-Options", "nosniff")
        self.set_header("Referrer-Policy", "same-origin")
        self.set_header("Cache-Control", "no-store")

    def compute_etag(self) -> None:
        """Nothing is cached."""

    def prepare(self) -> None:
        if self.role is not None:
            self.user = self.identify()
            if self.user.role < self.role:
                who = f'{self.user.name} has "{self.user.role}"'
                raise HttpRefusal(403, f'that needs the role "{self.role}", and {who}')

    def finish_json(self, reply: dict[str, Any]) -> None:
        self.set_header("Content-Type", "application/json")
        self.finish(json.dumps(reply))

    def number(self, key: str, default: int, most: int = 10**15) -> int:
        text = self.get_argument(key, "") or str(default)
        if not re.fullmatch("[0-9]{1,16}", text) or int(text) > most:
            raise InputError(f"{key} should be a whole number from 0 to {most:,}")
        return int(text)

    def log_exception(self, *error: Any) -> None:
        if not isinstance(error[1], HttpRefusal | InputError | DeviceUnavailable | web.HTTPError):
            super().log_exception(*error)

    def write_error(self, status_code: int, **keywords: Any) -> None:
        error = keywords["exc_info"][1] if "exc_info" in keywords else None
        message = str(error)
        if isinstance(error, HttpRefusal):
            status_code = error.status
        elif isinstance(error, InputError):
            status_code = 404 if isinstance(error, NotFound) else 400
        elif isinstance(error, DeviceUnavailable):
            status_code = 503
        elif status_code == 403:
            message = "the form is out of date, or came from another site. Load the page again."
        else:
            message = self._reason.lower()
        self.set_status(status_code)
        self.explain(status_code, message)
