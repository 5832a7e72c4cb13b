"""An agent's entry: JSON at PREFIX/devices/NAME, under a time to live. It holds no secret.

A copy at PREFIX/known/NAME has no time to live, and only an operator removes it. So a device that
has the copy alone is missing, however its agent ended.
"""

import contextlib
import dataclasses
import json
import re
import threading
from collections.abc import Callable
from dataclasses import dataclass

from crossrig_devices.errors import DeviceUnavailable, InputError
from crossrig_rpc.registry.etcd import Etcd, EtcdRefused
from crossrig_rpc.registry.url import RegistryUrl

VERSION = 1


@dataclass(frozen=True)
class RegistryEntry:
    name: str
    address: str
    target: str
    tags: tuple[str, ...]
    pool: str | None
    tls: bool

    def __post_init__(self) -> None:
        for word in (self.name, self.target, *self.tags, *([self.pool] if self.pool else [])):
            if not re.fullmatch(r"\w[\w.:+@-]{0,99}", word) or word.lower() in ("and", "or", "not"):
                raise InputError(
                    f"{word!r} cannot be a name, pool or tag: use letters, digits and . : + @ -"
                )


def _keys(url: RegistryUrl, name: str) -> tuple[str, str]:
    return f"{url.prefix}/devices/{name}", f"{url.prefix}/known/{name}"


class Listing:
    """Reads the entries."""

    def __init__(self, url: RegistryUrl) -> None:
        self._url = url
        self._etcd = Etcd(url)

    def entries(self) -> list[tuple[RegistryEntry, bool]]:
        """Each with whether it is missing.

        Raises DeviceUnavailable, also for an entry it cannot read: no device is just dropped.
        """
        folders = self._etcd.folders(*_keys(self._url, ""))
        present, known = ({e.name: e for e in map(self._entry, values)} for values in folders)
        return [(entry, name not in present) for name, entry in sorted((known | present).items())]

    def retire(self, name: str) -> None:
        present, known = _keys(self._url, name)
        if not self._etcd.delete_unless(known, present):
            raise DeviceUnavailable(f"{name} is back in {self._url}, so it was not retired")

    def _entry(self, value: bytes) -> RegistryEntry:
        try:
            fields = json.loads(value)
            if fields["version"] != VERSION:
                raise ValueError(f"its version is not {VERSION}; upgrade crossrig")
            fields["tags"] = tuple(fields["tags"])
            return RegistryEntry(
                *(fields[field.name] for field in dataclasses.fields(RegistryEntry))
            )
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise DeviceUnavailable(
                f"{self._url} holds an entry that cannot be read ({error!r}): {value[:200]!r}"
            ) from None


class Registration:
    """Keeps an entry alive from a thread. A new agent takes the name over from any older one."""

    def __init__(
        self, url: RegistryUrl, entry: RegistryEntry, ttl: int, record: Callable[..., None]
    ) -> None:
        """Raises only if etcd refuses. One that is down is tried again until it is back."""
        self._etcd, self._ttl, self._record = Etcd(url), ttl, record
        self._key, self._known_key = _keys(url, entry.name)
        self._value = json.dumps({"version": VERSION, **dataclasses.asdict(entry)})
        self._lease = ""
        self._claimed = False
        self._last_event = ""
        self._stopping = threading.Event()
        self._refresh(EtcdRefused)
        self._thread = threading.Thread(target=self._keep_alive, name="registration", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._stopping.set()
        self._thread.join()
        with contextlib.suppress(DeviceUnavailable):
            if self._lease:
                self._etcd.revoke(self._lease)

    def _keep_alive(self) -> None:
        while not self._stopping.wait(self._ttl / 3):
            self._refresh(())

    def _refresh(self, fatal: type[Exception] | tuple[()]) -> None:
        try:
            if not (self._lease and self._etcd.renew(self._lease)):
                self._lease = self._etcd.grant(self._ttl)
            current = self._etcd.values(self._key) if self._claimed else []
            if not current:
                self._etcd.put(self._value, {self._key: self._lease, self._known_key: "0"})
                self._claimed = True
            ours = current in ([], [self._value.encode()])
            self._report("registered" if ours else "name_taken")
        except fatal:
            raise
        except DeviceUnavailable as error:
            self._report("registry_lost", error=str(error))

    def _report(self, event: str, **fields: str) -> None:
        if event != self._last_event:
            self._last_event = event
            self._record(event, key=self._key, **fields)
