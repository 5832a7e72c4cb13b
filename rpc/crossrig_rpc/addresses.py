"""HOST:PORT, as users write it."""

import ipaddress
import re

from crossrig_devices.errors import InputError
from crossrig_rpc import DEFAULT_PORT


def split_address(address: str, default_port: int = DEFAULT_PORT) -> tuple[str, int]:
    """The host, without the brackets of IPv6, and the port."""
    found = re.fullmatch(r"(?:\[([\w:.%]+)\]|([\w.-]+))(?::([0-9]{1,5}))?", address.strip())
    if not found or int(found[3] or 0) > 65535:
        raise InputError(
            f"{address!r} is not an address. Write HOST:PORT, such as 127.0.0.1:{default_port}."
        )
    return found[1] or found[2], int(found[3] or default_port)


def join_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
