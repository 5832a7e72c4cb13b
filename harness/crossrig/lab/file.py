"""Reads a lab file."""

import argparse
import contextlib
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn, cast

from crossrig.core.errors import InputError
from crossrig.core.text import suggestion
from crossrig.core.toml_files import read_toml
from crossrig.lab.agent_flags import agent_flags
from crossrig.lab.selectors import check_word
from crossrig.lab.spec import Access, Spec
from crossrig_devices.targets import TARGETS, Cpu, Target, get_target
from crossrig_devices.transports import VIAS, check_via, is_labgrid
from crossrig_devices.transports.vm.options import VM_KEYS, VmOptions
from crossrig_rpc.addresses import join_address, split_address
from crossrig_rpc.agent.arguments import size
from crossrig_rpc.launch import Placement

VERSION = 1

_ACCESS_KEYS = ("token_file", "tls", "tls_ca", "tls_cert", "tls_key", "tls_server_name")
_KEYS = (
    "target",
    "cpu",
    "tags",
    "pool",
    "via",
    "agent",
    "agent_args",
    "address",
    *_ACCESS_KEYS,
    *VM_KEYS,
)
_RESERVED_FLAGS = {
    "--via": "the key via",
    "--target": "the key target",
    "--cpu": "the key cpu",
    **{f"--{key.replace('_', '-')}": f"the key {key}" for key in VM_KEYS},
    **dict.fromkeys(
        ("--listen", "--token-file", "--tls-cert", "--tls-key", "--tls-client-ca"),
        "the address of an agent that you run with it",
    ),
}


def read_lab_file(path: Path) -> list[Spec]:
    text, document = read_toml(path, f"the lab file {path}")
    top = _Table(path, text.split("\n"), "", 0, document, ("version", "devices"))
    version = top.values.get("version", VERSION)
    if not isinstance(version, int | float) or version < VERSION:
        top.fail("version", f"write version = {VERSION}: a number, with no quotes")
    if version != VERSION:
        top.fail("version", f"this crossrig reads lab files of version {VERSION}. Upgrade it.")
    devices = top.values.get("devices")
    if not isinstance(devices, dict) or not devices:
        top.fail("devices", "no device is listed. Give each one a [devices.NAME] table.")
    specs: dict[str, Spec] = {}
    for name, values in devices.items():
        table = top.device(name, values)
        if name.lower() in specs:
            table.fail("", "another device has the same name in other letter case")
        specs[name.lower()] = spec = _spec(name, table)
        if problem := _pool_problem(spec, list(specs.values())):
            table.fail("pool", problem)
    return list(specs.values())


def _pool_problem(spec: Spec, others: list[Spec]) -> str | None:
    for other in others:
        if (spec.pool or spec.name).lower() != (other.pool or other.name).lower():
            continue
        if bool(spec.pool) != bool(other.pool):
            return f"{spec.pool or other.pool} names both a pool and a device outside that pool"
        for mine, theirs in ((spec.target, other.target), (spec.cpu, other.cpu)):
            if mine and theirs and mine != theirs:
                return (
                    f"a pool's devices are interchangeable, but {spec.name} is {mine} "
                    f"and {other.name} is {theirs}"
                )
    return None


class _Table:
    """A TOML table with known keys in any letter case, and errors that give the line."""

    def __init__(
        self,
        path: Path,
        lines: list[str],
        title: str,
        start: int,
        values: dict[str, Any],
        keys: tuple[str, ...],
    ) -> None:
        self._path, self._lines, self._title, self._start = path, lines, title, start
        self.values: dict[str, Any] = {}
        for written, value in values.items():
            key = written.strip().lower().replace("-", "_")
            if key not in keys:
                hint = suggestion(key, keys) or f" The keys are {', '.join(keys)}."
                self.fail(written, f"unknown key {written!r}.{hint}")
            if key == "devices" and isinstance(value, dict) and key in self.values:
                if twice := value.keys() & self.values[key].keys():
                    self.fail(written, f"the device {twice.pop()} is listed twice")
                value = self.values[key] | value
            elif key in self.values:
                self.fail(written, f"{key} is given twice")
            self.values[key] = value

    def device(self, name: str, values: object) -> "_Table":
        word = rf"""["']?{re.escape(name)}["']?"""
        start = self._find(
            rf"""devices["']?\s*\.\s*{word}\s*[].=]""", rf"(^|[{{,])\s*{word}\s*[.=]"
        )
        if not isinstance(values, dict):
            self.fail(name, f"{name} should be a table. Start each device with [devices.NAME].")
        for part, inner in values.items():
            if isinstance(inner, dict) and part.lower() not in _KEYS:
                self.fail(name, f'a name with a dot needs quotes, as in [devices."{name}.{part}"]')
        return _Table(self._path, self._lines, f"device {name}: ", start, values, _KEYS)

    def fail(self, key: str, problem: str) -> NoReturn:
        word = re.escape(key).replace("_", "[-_]")
        line = self._find(rf"""(^|[\[{{,.])\s*["']?{word}["']?\s*[].=]""") if key else self._start
        raise InputError(f"{self._path}, line {line + 1}: {self._title}{problem}")

    def _find(self, *patterns: str) -> int:
        for pattern in patterns:
            for index in range(self._start, len(self._lines)):
                if re.search(pattern, self._lines[index].partition("#")[0], re.IGNORECASE):
                    return index
        return self._start

    def text(self, key: str) -> str | None:
        value = self.values.get(key)
        if value is not None and (not isinstance(value, str) or not value.strip() or "\0" in value):
            self.fail(key, f"{key} should be text in quotes, not {value!r:.80}")
        return value and value.strip()

    def texts(self, key: str) -> tuple[str, ...]:
        value = self.values.get(key, [])
        value = [value] if isinstance(value, str) else value
        if not isinstance(value, list) or not all(isinstance(each, str) for each in value):
            self.fail(key, f'{key} should be a list such as ["a", "b"], not {value!r:.80}')
        return tuple(each.strip() for each in value)

    def file(self, key: str) -> Path | None:
        """Relative to the lab file."""
        name = self.text(key)
        return self._path.absolute().parent / os.path.expanduser(name) if name else None  # noqa: PTH111

    @contextlib.contextmanager
    def at(self, key: str) -> Iterator[None]:
        """Puts the key's line on an error from a check that knows nothing of files."""
        try:
            yield
        except InputError as error:
            self.fail(key, str(error))


def _spec(name: str, table: _Table) -> Spec:
    via, address, pool = table.text("via"), table.text("address"), table.text("pool")
    tags = table.texts("tags")
    for key, words in (("", [name]), ("pool", [pool] if pool else []), ("tags", tags)):
        with table.at(key):
            for word in words:
                check_word(word)
    target, cpu = _target_and_cpu(name, table)
    common = Spec(name, target, tags, pool and pool.lower(), cpu=cpu)
    if bool(via) == bool(address):
        table.fail(
            "address" if address else "",
            f"give either via = {VIAS} to start an agent, "
            'or address = "HOST:PORT" for one that is running',
        )
    for key in ("agent", "agent_args") if address else _ACCESS_KEYS:
        if key in table.values:
            table.fail(key, f"{key} goes with {'via' if address else 'address'}")
    vm = _vm_options(table, (via or "").lower() == "vm")
    if address:
        with table.at("address"):
            address = join_address(*split_address(address))
        return replace(common, address=address, access=_access(table))
    with table.at("via"):
        via = check_via(via or "", target)
    agent = (table.text("agent") or "").lower() or None
    if agent not in ("host", "device", None):
        table.fail("agent", f'agent is "host" or "device", not {agent!r}')
    if agent == "device" and is_labgrid(via):
        table.fail(
            "agent", "the agent of a labgrid place runs on the host, since it outlasts each turn"
        )
    written = table.values.get("agent_args")
    written = written if isinstance(written, str) else table.texts("agent_args")
    with table.at("agent_args"):
        flags = tuple(agent_flags(written, _RESERVED_FLAGS)) if written else ()
    return replace(common, via=via, agent=cast(Placement | None, agent), agent_args=flags, vm=vm)


def _vm_options(table: _Table, is_vm: bool) -> VmOptions | None:
    options = VmOptions()
    for key in (key for key in VM_KEYS if key in table.values):
        if not is_vm:
            table.fail(key, f'{key} goes with via = "vm"')
        value: Any = table.file(key) if key in ("kernel", "modules") else table.text(key)
        try:
            value = size(value) if key == "memory" else value
            options = replace(options, **{key: value})
        except (InputError, argparse.ArgumentTypeError) as error:
            table.fail(key, str(error))
    return options if is_vm else None


def _target_and_cpu(name: str, table: _Table) -> tuple[Target | None, Cpu | None]:
    """A device that is named after a target, or TARGET@CPU, must be that."""
    written_target, written_cpu = table.text("target"), table.text("cpu")
    if written_target and "@" in written_target:
        first, _, second = written_target.partition("@")
        table.fail("target", f"write the CPU apart: target = {first!r} and cpu = {second!r}")
    first, _, second = name.lower().partition("@")
    with table.at("target"):
        target = get_target(written_target) if written_target else TARGETS.get(name.lower())
    if named := first in TARGETS and TARGETS[first].find_cpu(second):
        target = target or TARGETS[first]
    if not written_cpu:
        return target, named if named and target == first else None
    if target is None:
        table.fail("cpu", 'cpu needs a target, such as target = "aarch64"')
    with table.at("cpu"):
        return target, target.get_cpu(written_cpu)


def _access(table: _Table) -> Access:
    token_file, tls = table.file("token_file"), table.values.get("tls", False)
    if token_file is None and "tls_cert" not in table.values:
        table.fail("address", "add token_file, naming a copy of the agent's --token-file")
    if not isinstance(tls, bool):
        table.fail("tls", f"tls is true or false, not {tls!r:.80}")
    ca, cert, key = map(table.file, ("tls_ca", "tls_cert", "tls_key"))
    if bool(cert) != bool(key):
        table.fail("tls_cert" if cert else "tls_key", "tls_cert and tls_key go together")
    return Access(token_file, tls, ca, cert, key, table.text("tls_server_name"))
