"""A lab whose devices are those registered in etcd, or with a hub."""

import os
import threading
import time
from pathlib import Path

from crossrig.core.errors import DeviceUnavailable, InputError
from crossrig.lab.spec import Access, Spec
from crossrig_devices.targets import find_target
from crossrig_rpc.hub.client import HubClient
from crossrig_rpc.hub.url import HubUrl, Relay, is_hub_url, parse_hub_url
from crossrig_rpc.registry.entries import Listing, RegistryEntry
from crossrig_rpc.registry.url import parse_registry_url

_FRESH_SECONDS = 1.0


class Registry:
    def __init__(self, text: str) -> None:
        self.url = parse_hub_url(text) if is_hub_url(text) else parse_registry_url(text)
        tokens = self.url.files.get("token_file") or os.environ.get("CROSSRIG_TOKEN_FILE")
        if not tokens and "tls_cert" not in self.url.files:
            raise InputError(
                f"{'a hub' if is_hub_url(text) else 'etcd'} says where the agents are, but holds "
                "no token. Add ?token_file=FILE to the URL, or set CROSSRIG_TOKEN_FILE."
            )
        self._tokens = Path(tokens).absolute() if tokens else None
        self._listing: Listing | HubClient
        if isinstance(self.url, HubUrl):
            self._listing = HubClient(self.url.read_files())
        else:
            self._listing = Listing(self.url)
        self._lock = threading.Lock()
        self._specs: list[Spec] | None = None
        self._stale_at = 0.0

    def specs(self) -> list[Spec]:
        """If etcd or the hub is unreachable, returns the devices that it listed last."""
        with self._lock:
            started = time.monotonic()
            if self._specs is None or started >= self._stale_at:
                try:
                    self._specs = [self._spec(*each) for each in self._listing.entries()]
                except DeviceUnavailable:
                    if self._specs is None:
                        raise
                # Ask less often when it is slow, so that it costs a client little time.
                now = time.monotonic()
                self._stale_at = now + max(_FRESH_SECONDS, 10 * (now - started))
            return self._specs

    def retire(self, name: str) -> None:
        with self._lock:
            self._listing.retire(name)
            self._stale_at = 0.0

    def _spec(self, entry: RegistryEntry, missing: bool) -> Spec:
        token = self._tokens
        if token and token.is_dir():
            token /= f"{entry.name}.token"
        # With tls_ca given, TLS is used even if the entry says not to.
        ca, cert, key = map(self.url.files.get, ("tls_ca", "tls_cert", "tls_key"))
        relay = None
        if isinstance(self._listing, HubClient) and not entry.address:
            relay = Relay(self._listing.hub, entry.name)
        return Spec(
            entry.name,
            find_target(entry.target),
            entry.tags,
            entry.pool and entry.pool.lower(),
            address=entry.address or str(self.url),
            access=Access(token, entry.tls, ca, cert, key, relay=relay),
            missing=missing,
        )
