"""Tokens and certificates, read from files so that they stay out of process lists."""

import os
import secrets
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from crossrig_devices.errors import InputError
from crossrig_devices.typed_files import decode
from crossrig_devices.user_files import read_start, trying_to
from crossrig_rpc.addresses import is_loopback

if TYPE_CHECKING:
    import ssl


@dataclass(frozen=True)
class ServerTls:
    cert: Path
    key: Path
    client_ca: Path | None = None
    """If set, clients must show a certificate that it signed."""

    def context(self) -> "ssl.SSLContext":
        try:
            import ssl
        except ImportError:
            raise InputError("TLS needs Python's ssl module, which this Python lacks") from None
        read_pem(self.key, "TLS key")
        read_pem(self.cert, "TLS certificate")
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.minimum_version = ssl.TLSVersion.TLSv1_2
        try:
            # With no password given, OpenSSL would prompt for one.
            context.load_cert_chain(self.cert, self.key, password=b"")
            if self.client_ca:
                read_pem(self.client_ca, "client authority")
                context.load_verify_locations(self.client_ca)
                context.verify_mode = ssl.CERT_REQUIRED
        except OSError as error:
            raise InputError(
                f"the TLS key {self.key} is encrypted or does not fit the certificate {self.cert}, "
                f"or a TLS file is damaged: {error}"
            ) from None
        return context


def server_tls(
    host: str, cert: Path | None, key: Path | None, client_ca: Path | None, *, insecure: bool
) -> ServerTls | None:
    """From the flags of an agent or a hub that is to listen on `host`."""
    if cert and key:
        return ServerTls(cert, key, client_ca)
    if cert or key or client_ca:
        raise InputError("TLS needs both --tls-cert and --tls-key")
    if not is_loopback(host) and not insecure:
        raise InputError(
            f"listening on {host} without TLS would show tokens to the network. "
            "Give --tls-cert and --tls-key, or --insecure if the network is trusted."
        )
    return None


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
