"""etcd://[USER@]HOST[:PORT][,HOST[:PORT]...][/PREFIX][?OPTION=FILE&...]"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from crossrig_devices.errors import InputError
from crossrig_rpc.addresses import join_address, split_address
from crossrig_rpc.file_options import AGENT_OPTIONS, parse_file_options

_ETCD_OPTIONS = ("ca", "cert", "key", "password_file")
_FORM = re.compile(r"(etcds?)://(?:([^/?]*)@)?([^/?@]+)([^?]*)(?:\?(.*))?", re.IGNORECASE)


@dataclass(frozen=True)
class RegistryUrl:
    hosts: tuple[tuple[str, int], ...]
    prefix: str
    user: str | None
    tls: bool
    files: Mapping[str, Path]

    def __str__(self) -> str:
        hosts = ",".join(join_address(*host) for host in self.hosts)
        return f"{'etcds' if self.tls else 'etcd'}://{hosts}{self.prefix}"


def is_registry_url(source: object) -> bool:
    return isinstance(source, str) and source.lower().startswith(("etcd://", "etcds://"))


def parse_registry_url(text: str) -> RegistryUrl:
    """No error repeats the URL, in case somebody put a password in it."""
    if not (found := _FORM.fullmatch(text.strip())):
        raise InputError("write the registry as etcd://HOST:PORT/PREFIX, or etcds:// for TLS")
    scheme, user, hosts, prefix, query = found.groups(default="")
    if ":" in user:
        raise InputError(
            "a password in the etcd URL would show in process lists. Use ?password_file=FILE."
        )
    files = parse_file_options(query, _ETCD_OPTIONS + AGENT_OPTIONS, "the etcd URL")
    if bool(user) != ("password_file" in files):
        raise InputError("in the etcd URL, USER@ and ?password_file=FILE go together")
    return RegistryUrl(
        tuple(split_address(host, 2379) for host in hosts.split(",")),
        "/" + (unquote(prefix).strip("/") or "crossrig"),
        unquote(user) or None,
        scheme.lower() == "etcds" or "ca" in files or "cert" in files,
        files,
    )
