"""The access file, which gives each token or client certificate a name and a role.

`read_access_file` turns the file into `Users`, which never change. `AccessFile` keeps the latest
good ones, and reads the file again from a thread. It acts on a change only once two readings in a
row agree, since a file that is half saved could end everybody's leases. A file that has become
wrong or unreadable changes nothing, and `problem` says why.

The agent and the hub both use this module, so it knows nothing of gRPC.
"""

import difflib
import hashlib
import os
import re
import threading
import time
import tomllib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path
from typing import Any, NoReturn

from crossrig_devices.errors import InputError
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


def _closest(word: str, choices: Sequence[str]) -> str:
    if close := difflib.get_close_matches(word, choices, 1):
        return f"Did you mean {close[0]}?"
    return f"Write one of {', '.join(choices)}."


class _Reader:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._lines: list[str] = []
        self.sources = {path: _content(path)}
        """Each file that was read, with what it held."""

    def users(self) -> Users:
        top = self._table(self._document(), ("version", "users"), None)
        if "version" not in top:
            self._fail(None, "", f"start the file with the line: version = {VERSION}")
        if str(top["version"]) != str(VERSION):
            self._fail(
                None,
                "version",
                f"this crossrig reads version = {VERSION}, not {top['version']!r:.40}. "
                "Correct that, or upgrade crossrig.",
            )
        entries = top.get("users", {})
        if not isinstance(entries, dict):
            self._fail(None, "users", "give each user a [users.NAME] table")
        by_proof: dict[str, User] = {}
        names: set[str] = set()
        for name, values in entries.items():
            if name.lower() in names:
                self._fail(name, "", "another user has that name in other letter case. Rename one.")
            names.add(name.lower())
            for key, user in self._entry(name, values):
                if (other := by_proof.setdefault(user.proof, user)) != user:
                    kind = user.proof.split()[0]
                    self._fail(name, key, f"{other.name} has the same {kind}. Give each their own.")
        return Users(by_proof)

    def _document(self) -> dict[str, Any]:
        content = self.sources[self._path]
        if isinstance(content, str):
            raise InputError(f"cannot read the access file {self._path}: {content}")
        if len(content) > MAX_BYTES:
            raise InputError(f"the access file {self._path} is over {MAX_BYTES >> 20} MiB")
        try:
            text = content.decode("utf-8-sig")
            self._lines = text.split("\n")
            return tomllib.loads(text)
        except UnicodeDecodeError:
            raise InputError(f"{self._path} is not UTF-8 text. Save it as that.") from None
        except (ValueError, RecursionError) as error:
            raise InputError(
                f"{self._path} is not valid TOML: {error}. "
                'Under each [users.NAME], write lines such as role = "use", with plain quotes.'
            ) from None

    def _entry(self, name: str, values: object) -> Iterable[tuple[str, User]]:
        try:
            check_name(name)
        except InputError as error:
            self._fail(name, "", str(error))
        if not isinstance(values, dict):
            self._fail(name, "", f"write a [users.{name}] table, with a role and a token")
        for part, inner in values.items():
            if isinstance(inner, dict):
                self._fail(name, "", f'a name with a dot needs quotes: [users."{name}.{part}"]')
        table = self._table(values, ("role", *_PROOF_KEYS), name)
        roles = {str(role): role for role in Role}
        if "role" not in table:
            self._fail(name, "", 'add role = "view", "use" or "operate"')
        if (word := str(table["role"]).strip().lower()) not in roles:
            self._fail(name, "role", f"there is no role {word!r:.40}. {_closest(word, [*roles])}")
        proofs = [
            (key, self._proof(name, key, text))
            for key in _PROOF_KEYS
            for text in self._texts(name, key, table.get(key, []))
        ]
        if not proofs:
            self._fail(name, "", "add token_sha256, token_file or certificate")
        return [(key, User(name, roles[word], proof)) for key, proof in proofs]

    def _texts(self, name: str, key: str, value: object) -> list[str]:
        values: list[Any] = value if isinstance(value, list) else [value]
        if not all(isinstance(each, str) and each.strip() and "\0" not in each for each in values):
            self._fail(name, key, f"{key} should be text in quotes, or a list of such")
        return [each.strip() for each in values]

    def _proof(self, name: str, key: str, text: str) -> str:
        if key == "certificate":
            if text.lower().endswith((".pem", ".crt")):
                self._fail(name, key, 'give its name, such as "client-ci", not its file')
            return f"certificate {text}"
        if key == "token_sha256":
            # Do not show the value: it may be the token itself.
            if not re.fullmatch("[0-9a-fA-F]{64}", text) or text.lower() == token_digest(""):
                self._fail(name, key, "write the token's SHA-256, as 64 hex digits")
            return f"token {text.lower()}"
        path = self._path.parent / os.path.expanduser(text)  # noqa: PTH111
        self.sources[path] = _content(path)
        try:
            return f"token {token_digest(read_token(path))}"
        except InputError as error:
            self._fail(name, key, str(error))

    def _table(
        self, values: dict[str, Any], keys: Sequence[str], name: str | None
    ) -> dict[str, Any]:
        """Keys may be in any letter case."""
        table: dict[str, Any] = {}
        for written, value in values.items():
            key = written.strip().lower().replace("-", "_")
            if key not in keys:
                self._fail(name, written, f"unknown key {written!r:.40}. {_closest(key, keys)}")
            if key == "users" and isinstance(value, dict) and isinstance(table.get(key), dict):
                if twice := value.keys() & table[key].keys():
                    self._fail(twice.pop(), "", "it is listed twice. Remove one.")
                value = table[key] | value
            elif key in table:
                self._fail(name, written, f"{key} is given twice. Remove one.")
            table[key] = value
        return table

    def _fail(self, name: str | None, key: str, problem: str) -> NoReturn:
        line = 0
        for word in filter(None, (name, key)):
            escaped = re.escape(word).replace("_", "[-_]")
            pattern = re.compile(rf"""(^|[\[{{,.])\s*["']?{escaped}["']?\s*[].=]""", re.IGNORECASE)
            later = range(line, len(self._lines))
            line = next((n for n in later if pattern.search(self._lines[n].split("#")[0])), line)
        who = f"user {name[:64]!r}: " if name is not None else ""
        raise InputError(f"{self._path}, line {line + 1}: {who}{problem}")
