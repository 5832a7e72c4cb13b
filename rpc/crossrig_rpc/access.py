"""The access file, which gives each token or client certificate a name and a role.

`read_access_file` turns the file into `Users`, which never change. `AccessFile` keeps the latest
good ones, and reads the file again from a thread. It acts on a change only once two readings in a
row agree, since a file that is half saved could end everybody's leases. A file that has become
wrong or unreadable changes nothing, and `problem` says why.

The agent and the hub both use this module, so it knows nothing of gRPC.
"""

import hashlib
import os
import re
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path
from typing import Any

from crossrig_devices.errors import InputError
from crossrig_devices.typed_files import Table, parse_toml, suggestion
from crossrig_rpc.credentials import read_token

VERSION = 1
MAX_BYTES = 1 << 20

_POLL_SECONDS = 0.5
_PROOF_KEYS = ("token_sha256", "token_file", "certificate")
_NAME = re.compile(r"\w[\w.@+-]{0,63}")


class Role(IntEnum):
    """Each includes those below it."""

    VIEW = 1
    USE = 2
    OPERATE = 3

    def __str__(self) -> str:
        return self.name.lower()


@dataclass(frozen=True)
class User:
    name: str
    role: Role
    proof: str = field(default="", repr=False)
    """Which token or certificate showed it. Replacing that one shuts this `User` out."""


def check_name(name: str) -> None:
    if not _NAME.fullmatch(name):
        raise InputError(f"a name is up to 64 letters, digits and _ . @ + -, not {name!r:.80}")


def certificate_name(common_name: str | None, subject: str) -> str | None:
    """What the file calls a certificate. `subject` is in the form of RFC 4514.

    `crossrig certificates --client NAME` gives no common name, since etcd would refuse it, but a
    subject of just OU=NAME. Such a one is called client-NAME, like its files.
    """
    unit = re.fullmatch(r"OU=([\w.-]+)", subject)
    return common_name or (f"client-{unit[1]}" if unit else None)


def token_digest(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


@dataclass(frozen=True)
class Users:
    by_proof: Mapping[str, User]

    def with_token(self, token: str) -> User | None:
        # The time that a look-up takes can give away only a digest.
        return self.by_proof.get(f"token {token_digest(token)}")

    def with_certificate(self, name: str) -> User | None:
        """The caller must have verified the certificate."""
        return self.by_proof.get(f"certificate {name}")

    def allow(self, user: User, role: Role) -> bool:
        """Whether somebody who was identified earlier has at least that role now."""
        now = self.by_proof.get(user.proof)
        return now is not None and now.name == user.name and now.role >= role

    @property
    def name_certificates(self) -> bool:
        return any(proof.startswith("certificate ") for proof in self.by_proof)


class AccessFile:
    def __init__(self, path: Path) -> None:
        """Raises InputError if the file is wrong now."""
        self.path = path.absolute()
        self._reader = _Reader(self.path)
        self.users = self._reader.users()
        self.problem = ""
        """Why the file as it now stands is not in force. Empty if it is."""

    def watch(self, on_change: Callable[[], object]) -> None:
        """Calls back, from a thread, whenever `users` or `problem` has changed."""
        threading.Thread(target=self._poll, args=[on_change], name="access", daemon=True).start()

    def _poll(self, on_change: Callable[[], object]) -> None:
        applied = last = self._reader.sources
        while True:
            time.sleep(_POLL_SECONDS)
            # Contents, not times: those are coarse on some file systems, and a copy can keep them.
            now = {path: _content(path) for path in applied}
            if now != applied and now == last:
                reader, before = _Reader(self.path), (self.users, self.problem)
                try:
                    found = reader.users(), ""
                except InputError as error:
                    found = self.users, str(error)
                if reader.sources[self.path] == now[self.path]:
                    applied = reader.sources
                    self.users, self.problem = found
                    if found != before:
                        on_change()
            last = now


def read_access_file(path: Path) -> Users:
    """Raises InputError, with the line and the fix."""
    return _Reader(path).users()


def _content(path: Path) -> bytes | str:
    """The file's bytes, or why they cannot be read."""
    try:
        with path.open("rb") as file:
            return file.read(MAX_BYTES + 1)
    except OSError as error:
        return str(error.strerror)


class _Reader:
    def __init__(self, path: Path) -> None:
        self._path = path
        self.sources = {path: _content(path)}
        """Each file that was read, with what it held."""

    def users(self) -> Users:
        top = self._top().with_keys(("version", "users"))
        top.check_version(VERSION, "access files", required=True)
        entries = top.values.get("users", {})
        if not isinstance(entries, dict):
            top.fail("users", "give each user a [users.NAME] table")
        by_proof: dict[str, User] = {}
        names: set[str] = set()
        for name, values in entries.items():
            table = top.inner(("users", name), values, f"user {name[:64]!r}: ")
            if name.lower() in names:
                table.fail("", "another user has that name in other letter case. Rename one.")
            names.add(name.lower())
            for key, user in self._entry(name, table):
                if (other := by_proof.setdefault(user.proof, user)) != user:
                    kind = user.proof.split()[0]
                    table.fail(key, f"{other.name} has the same {kind}. Give each their own.")
        return Users(by_proof)

    def _top(self) -> Table:
        content, title = self.sources[self._path], f"the access file {self._path}"
        if isinstance(content, str):
            raise InputError(f"cannot read {title}: {content}")
        if len(content) > MAX_BYTES:
            raise InputError(f"{title} is over {MAX_BYTES >> 20} MiB")
        text, document = parse_toml(content, title, secret=True)
        return Table(document, self._path, text)

    def _entry(self, name: str, table: Table) -> Iterable[tuple[str, User]]:
        with table.at(""):
            check_name(name)
        if not isinstance(table.values, dict):
            table.fail("", f"write a [users.{name}] table, with a role and a token")
        for part, inner in table.values.items():
            if isinstance(inner, dict):
                table.fail("", f'a name with a dot needs quotes: [users."{name}.{part}"]')
        table = table.with_keys(("role", *_PROOF_KEYS))
        role = table.get("role", _role)
        if role is None:
            table.fail("", 'add role = "view", "use" or "operate"')
        users = []
        for key in _PROOF_KEYS:
            for text in table.get(key, _texts, ()):
                with table.at(key):
                    users.append((key, User(name, role, self._proof(key, text))))
        if not users:
            table.fail("", "add token_sha256, token_file or certificate")
        return users

    def _proof(self, key: str, text: str) -> str:
        if key == "certificate":
            if text.lower().endswith((".pem", ".crt")):
                raise InputError('give its name, such as "client-ci", not its file')
            return f"certificate {text}"
        if key == "token_sha256":
            # Do not show the value: it may be the token itself.
            if not re.fullmatch("[0-9a-fA-F]{64}", text) or text.lower() == token_digest(""):
                raise InputError("write the token's SHA-256, as 64 hex digits")
            return f"token {text.lower()}"
        path = self._path.parent / os.path.expanduser(text)  # noqa: PTH111
        self.sources[path] = _content(path)
        return f"token {token_digest(read_token(path))}"


def _role(value: object) -> Role:
    roles = {str(role): role for role in Role}
    word = str(value).strip().lower()
    if word not in roles:
        raise ValueError(f"should be view, use or operate.{suggestion(word, roles)}")
    return roles[word]


def _texts(value: object) -> list[str]:
    """Its error does not show the value, which may be a token."""
    values: list[Any] = value if isinstance(value, list) else [value]
    if not all(isinstance(text, str) and text.strip() and "\0" not in text for text in values):
        raise ValueError("should be text in quotes, or a list of such")
    return [text.strip() for text in values]
