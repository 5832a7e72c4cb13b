"""hub://HOST[:PORT][?OPTION=FILE&...], or hubs:// for TLS."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from crossrig_devices.errors import InputError
from crossrig_rpc.addresses import join_address, split_address
from crossrig_rpc.credentials import read_pem, read_token
from crossrig_rpc.file_options import AGENT_OPTIONS, parse_file_options
from crossrig_rpc.hub import DEFAULT_HUB_PORT

TOKEN_VARIABLE = "CROSSRIG_HUB_TOKEN_FILE"

_OPTIONS = ("hub_token_file", "ca", *AGENT_OPTIONS)
_FORM = re.compile(r"(?:(hubs?|https?)://)?([^/?@]+)/?(?:\?(.*))?", re.IGNORECASE)


@dataclass(frozen=True)
class HubUrl:
    host: str
    port: int
    tls: bool
    options: tuple[tuple[str, Path], ...]

    @property
    def files(self) -> dict[str, Path]:
        return dict(self.options)

    @property
    def page(self) -> str:
        return f"{'https' if self.tls else 'http'}://{join_address(self.host, self.port)}"

    def __str__(self) -> str:
        return f"{'hubs' if self.tls else 'hub'}://{join_address(self.host, self.port)}"

    def read_files(self) -> "Hub":
        """Raises InputError."""
        ca = self.files.get("ca")
        token = read_token(self.files["hub_token_file"])
        return Hub(self, token, read_pem(ca, "hub's authority") if ca else None)


@dataclass(frozen=True)
class Hub:
    """A hub, and what lets one in. It needs no file, so a worker on another host can use it."""

    url: HubUrl
    token: str = field(repr=False)
    ca: bytes | None = field(repr=False)


@dataclass(frozen=True)
class Relay:
    """The way to an agent that only its hub can reach."""

    hub: Hub
    device: str


def is_hub_url(source: object) -> bool:
    schemes = ("hub://", "hubs://", "http://", "https://")
    return isinstance(source, str) and source.lower().startswith(schemes)


def parse_hub_url(text: str) -> HubUrl:
    """It also takes the page's address, or HOST:PORT. No error repeats an option's value."""
    if not (found := _FORM.fullmatch(text.strip())):
        raise InputError(
            "write the hub as hub://HOST:PORT?hub_token_file=FILE, or hubs:// for TLS. "
            "It takes no user and no path."
        )
    scheme, address, query = found.groups(default="")
    files = parse_file_options(query, _OPTIONS, "the hub's URL")
    if "hub_token_file" not in files:
        # Never the agents' token in its place: the hub is not meant to see that.
        if not os.environ.get(TOKEN_VARIABLE):
            raise InputError(
                "the hub needs a token of its own. Add hub_token_file=FILE to its URL, as in "
                f"hub://{address}?hub_token_file=hub.token, or set {TOKEN_VARIABLE}."
            )
        files["hub_token_file"] = Path(os.environ[TOKEN_VARIABLE]).absolute()
    scheme = scheme.lower()
    host, port = split_address(address, {"http": 80, "https": 443}.get(scheme, DEFAULT_HUB_PORT))
    tls = scheme.endswith("s") or "ca" in files
    return HubUrl(host, port, tls, tuple(files.items()))
