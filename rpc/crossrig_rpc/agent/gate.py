"""Decides who is calling, and whether their role allows the call.

The gate remembers the calls that are open. When the access file changes, it has the leases of those
who are no longer allowed ended, and then cancels whatever else they have open.
"""

import hmac
import threading
from collections.abc import Callable
from pathlib import Path

from crossrig_devices.errors import InputError
from crossrig_rpc.access import AccessFile, Role, User
from crossrig_rpc.agent.journal import Journal
from crossrig_rpc.methods import Call, Method
from crossrig_rpc.status import NOT_LISTED, Forbidden, NotListed, Unauthenticated

OWNER = User("", Role.OPERATE)
"""Whoever has the agent's own token."""

_NEEDS = {
    **dict.fromkeys(("Describe", "ReadEvents", "ReadConsole", "TailConsole"), Role.VIEW),
    **dict.fromkeys(("Check", "Watch", "ServerReflectionInfo"), Role.VIEW),
    **dict.fromkeys(("Acquire", "Heartbeat", "Release", "Stat", "Put", "Run", "Host"), Role.USE),
    **dict.fromkeys(("Control", "Files", "Connect", "WriteConsole"), Role.USE),
}
"""Any other method needs the highest role."""
_DEEDS = {"Acquire": "a lease", "Operate": "that"}
"""What a refusal calls the methods that people meet."""

_FAREWELL_SECONDS = 1.0
"""Time for a holder to be told why its lease ended, before its stream is cut."""


def require(user: User, role: Role, what: str) -> None:
    if user.role < role:
        raise Forbidden(
            f'{what} needs the role "{role}", and {user.name} has "{user.role}". '
            "Ask whoever keeps the agent's access file."
        )


def _cancel(calls: list[Call]) -> None:
    for call in calls:
        call.cancel()


class Gate:
    def __init__(
        self, token: str | None, access: Path | None, journal: Journal, *, verifies_clients: bool
    ) -> None:
        self._header = None if token is None else f"Bearer {token}".encode()
        self._file = AccessFile(access) if access else None
        self._journal = journal
        self._verifies_clients = verifies_clients
        self._lock = threading.Lock()
        self._open: dict[Call, tuple[User, Role]] = {}
        if self.problem:
            raise InputError(self.problem)

    @property
    def problem(self) -> str:
        if self._file and self._file.problem:
            return f"the last good access file is still in force: {self._file.problem}"
        if self._file and self._file.users.name_certificates and not self._verifies_clients:
            return f"{self._file.path} names certificates, so the agent needs --tls-client-ca"
        return ""

    def admit(
        self, method: Method, call: Call, header: str | None, certificate: str | None
    ) -> User:
        """`header` is the "authorization" metadata, and `certificate` a verified one's name."""
        role = _NEEDS.get(method.name, Role.OPERATE)
        # Under the lock, so that a change of the file cannot fall between the check and the entry.
        with self._lock:
            try:
                user = self._identify(header, certificate)
                require(user, role, _DEEDS.get(method.name, method.name))
            except (Unauthenticated, Forbidden) as error:
                unknown = isinstance(error, Unauthenticated)
                self._journal.count("token_refused" if unknown else "call_forbidden")
                raise
            if user is OWNER:
                return user
            self._open[call] = user, role
        call.on_cancel(lambda: self._forget(call))
        return user

    def watch(self, end_leases: Callable[[Callable[[User, Role], bool]], object]) -> None:
        """`end_leases` is given a test of whether a user still has a role."""

        def changed() -> None:
            assert self._file
            if self._file.problem:
                self._journal.record("access_rejected", error=self._file.problem)
                return
            end_leases(self._allows)
            with self._lock:
                calls = [call for call, each in self._open.items() if not self._allows(*each)]
            farewell = threading.Timer(_FAREWELL_SECONDS, _cancel, [calls])
            farewell.daemon = True
            farewell.start()
            self._journal.record("access_reloaded")

        if self._file:
            self._file.watch(changed)

    def _allows(self, user: User, role: Role) -> bool:
        return user is OWNER or (self._file is not None and self._file.users.allow(user, role))

    def _forget(self, call: Call) -> None:
        with self._lock:
            del self._open[call]

    def _identify(self, header: str | None, certificate: str | None) -> User:
        """A token decides if there is one. A wrong one is not made good by a certificate."""
        given = (header or "").encode(errors="replace")
        if self._header and hmac.compare_digest(given, self._header):
            return OWNER
        if self._file and header:
            scheme, _, token = header.partition(" ")
            if scheme == "Bearer" and (user := self._file.users.with_token(token)):
                return user
            raise NotListed(f"the token {NOT_LISTED}")
        if self._file and certificate:
            if user := self._file.users.with_certificate(certificate):
                return user
            raise NotListed(f"the certificate {certificate!r} {NOT_LISTED}")
        raise Unauthenticated("the token is wrong" if header else "the call has no token")
