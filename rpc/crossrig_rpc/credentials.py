"""Tokens and certificates, read from files so that they stay out of process lists."""

import os
import secrets
from dataclasses import dataclass, field
from pathlib import Path

from crossrig_devices.errors import InputError
from crossrig_devices.typed_files import decode
from crossrig_devices.user_files import read_start, trying_to


@dataclass(frozen=True)
class ServerTls:
    cert: Path
    key: Path
    client_ca: Path | None = None
    """If set, clients must show a certificate that it signed."""


@dataclass(frozen=True)
class ClientTls:
    """PEM data. Without `ca`, the system's authorities are trusted."""

    ca: bytes | None = None
    cert: bytes | None = None
    key: bytes | None = field(default=None, repr=False)
    server_name: str | None = None
    """The name to expect in the agent's certificate, if it is not the address's host."""


def read_file(path: Path, what: str) -> bytes:
    return read_start(path, 1 << 20, f"the {what} {path}")


def read_pem(path: Path, what: str) -> bytes:
    data = read_file(path, what)
    if b"-----BEGIN " not in data:
        raise InputError(f"the {what} {path} is not a PEM file")
    return data


def read_token(path: Path) -> str:
    data = read_file(path, "token file")
    token = decode(data, "replace").strip()
    if not (0 < len(token) <= 1024 and token.isascii() and token.isprintable()):
        raise InputError(f"the token file {path} must hold one line of 1 to 1024 ASCII characters")
    return token


def new_token() -> str:
    return secrets.token_urlsafe(32)


def create_token(path: Path) -> None:
    """Writes a new token that only this user can read."""
    with trying_to(f"create the token file {path}"):
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        with os.fdopen(descriptor, "w") as file:
            file.write(new_token() + "\n")
