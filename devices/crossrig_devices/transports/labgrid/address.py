"""`labgrid://PLACE[?OPTION=VALUE&...]`."""

import re
from dataclasses import dataclass
from urllib.parse import unquote

from crossrig_devices.errors import InputError
from crossrig_devices.transports.remote.link import checked_folder

BOOT_SECONDS = 180.0
"""How long a board may take from power to ssh."""

_FORM = "labgrid://PLACE[?coordinator=HOST:PORT&folder=/PATH&wait=SECONDS]"
_OPTIONS = {
    "coordinator": r"([\w.-]+|\[[0-9a-fA-F:]+\])(:[0-9]{1,5})?",
    "folder": r"/.*",
    "wait": r"[0-9]{1,5}",
}


@dataclass(frozen=True)
class Address:
    place: str
    coordinator: str = ""
    """Empty for the one that labgrid's own client would use."""
    folder: str = ""
    wait: int = 60
    """Seconds for which an agent that is starting waits for a place that is in use."""

    def __str__(self) -> str:
        return f"labgrid://{self.place}"


def parse_address(via: str) -> Address:
    place, _, query = via.partition("://")[2].partition("?")
    if not re.fullmatch(r"\w[^\s&=]{0,200}", place) or not via.isprintable():
        raise InputError(f"{via!r:.200} is not of the form {_FORM}")
    options: dict[str, str] = {}
    for pair in filter(None, query.split("&")):
        name, _, value = map(unquote, pair.partition("="))
        if name not in _OPTIONS or name in options or not re.fullmatch(_OPTIONS[name], value):
            raise InputError(f"{pair!r:.200} does not fit the form {_FORM}")
        options[name] = value
    return Address(
        place.rstrip("/"),
        options.get("coordinator", ""),
        checked_folder(via, options.get("folder", "")),
        int(options.get("wait", Address.wait)),
    )
