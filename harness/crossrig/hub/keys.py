"""Who may come in: users by an access file, browsers by a session, and agents by their own tokens.

An agent's token opens nothing but its link, since whoever uses a device may be able to read it.
"""

import hmac
import secrets
import time
from dataclasses import dataclass
from pathlib import Path

from crossrig.core.errors import InputError
from crossrig_rpc.access import AccessFile, Role, User, token_digest
from crossrig_rpc.credentials import read_token

SESSION_SECONDS = 7 * 86400
_SESSIONS_OF_A_USER = 100


@dataclass(frozen=True)
class _Session:
    user: User
    ends: float


class Keys:
    def __init__(self, access: Path, agent_tokens: Path) -> None:
        """`agent_tokens` is one token for every agent, or a folder with a NAME.token for each."""
        self.access = AccessFile(access)
        self._agent_tokens = agent_tokens.absolute()
        self._sessions: dict[str, _Session] = {}
        if not agent_tokens.is_dir() and self.access.users.with_token(read_token(agent_tokens)):
            raise InputError(
                f"{agent_tokens} holds the token of a user in {access}. Give the agents their own: "
                "whoever uses a device may be able to read it."
            )

    def admits_agent(self, name: str, token: str) -> bool:
        """`name` must be a valid name of a device, so it cannot lead out of the folder."""
        path = self._agent_tokens
        try:
            right = read_token(path / f"{name}.token" if path.is_dir() else path)
        except (InputError, OSError):
            return False
        return hmac.compare_digest(token_digest(token), token_digest(right))

    def current(self, user: User) -> User | None:
        """The same user with the role that they have now, if they are still listed."""
        users = self.access.users
        return users.by_proof.get(user.proof) if users.allow(user, Role.VIEW) else None

    def sign_in(self, user: User) -> str:
        """Returns the secret for a cookie."""
        now = time.monotonic()
        own = [key for key, each in self._sessions.items() if each.user.name == user.name]
        over = [key for key, each in self._sessions.items() if each.ends < now]
        for key in {*own[: 1 - _SESSIONS_OF_A_USER], *over}:
            del self._sessions[key]
        secret = secrets.token_urlsafe(32)
        self._sessions[token_digest(secret)] = _Session(user, now + SESSION_SECONDS)
        return secret

    def sign_out(self, secret: str) -> None:
        self._sessions.pop(token_digest(secret), None)

    def signed_in(self, secret: str) -> User | None:
        session = self._sessions.get(token_digest(secret))
        return self.current(session.user) if session and time.monotonic() < session.ends else None

    def end_sessions_of_removed_users(self) -> None:
        """So that listing a token again does not bring its old sessions back."""
        self._sessions = {k: each for k, each in self._sessions.items() if self.current(each.user)}
