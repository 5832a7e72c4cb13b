"""Reads a lab file."""

import argparse
import os
import shlex
from dataclasses import replace
from pathlib import Path
from typing import Any

from crossrig.core.errors import InputError
from crossrig.core.kinds import BOOLEAN, TEXT_OR_EMPTY, TRIMMED_TEXT, list_of, one_of
from crossrig.lab.agent_flags import agent_flags
from crossrig.lab.selectors import check_word
from crossrig.lab.spec import Access, Spec
from crossrig_devices.targets import TARGETS, Cpu, Target, get_target
from crossrig_devices.transports import VIAS, check_via, is_labgrid
from crossrig_devices.transports.qemu import split_command
from crossrig_devices.transports.vm.options import VM_KEYS, VmOptions
from crossrig_devices.typed_files import Table
from crossrig_rpc.addresses import join_address, split_address
from crossrig_rpc.agent.arguments import size

VERSION = 1

_ACCESS_KEYS = ("token_file", "tls", "tls_ca", "tls_cert", "tls_key", "tls_server_name")
_KEYS = (
    "target",
    "cpu",
    "emulator",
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
    "--emulator": "the key emulator",
    **{f"--{key.replace('_', '-')}": f"the key {key}" for key in VM_KEYS},
    **dict.fromkeys(
        ("--listen", "--token-file", "--tls-cert", "--tls-key", "--tls-client-ca"),
        "the address of an agent that you run with it",
    ),
}


def read_lab_file(path: Path) -> list[Spec]:
    top = Table.read(path, f"the lab file {path}").with_keys(("version", "devices"))
    top.check_version(VERSION, "lab files")
    devices = top.values.get("devices")
    if not isinstance(devices, dict) or not devices:
        top.fail("devices", "no device is listed. Give each one a [devices.NAME] table.")
    specs: dict[str, Spec] = {}
    for name, values in devices.items():
        table = _device_table(top, name, values)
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


def _device_table(top: Table, name: str, values: object) -> Table:
    if not isinstance(values, dict):
        top.fail(name, f"{name} should be a table. Start each device with [devices.NAME].")
    for part, inner in values.items():
        if isinstance(inner, dict) and part.lower() not in _KEYS:
            top.fail(name, f'a name with a dot needs quotes, as in [devices."{name}.{part}"]')
    return top.inner(("devices", name), values, f"device {name}: ").with_keys(_KEYS)


def _file(table: Table, key: str) -> Path | None:
    """Relative to the lab file."""
    name = table.get(key, TRIMMED_TEXT)
    return table.path.absolute().parent / os.path.expanduser(name) if name else None  # noqa: PTH111


def _spec(name: str, table: Table) -> Spec:
    via, address, pool = (table.get(key, TRIMMED_TEXT) for key in ("via", "address", "pool"))
    tags = tuple(table.get("tags", list_of(TRIMMED_TEXT), ()))
    for key, words in (("", [name]), ("pool", [pool] if pool else []), ("tags", tags)):
        with table.at(key):
            for word in words:
                check_word(word)
    target, cpu = _target_and_cpu(name, table)
    common = Spec(name, target, tags, pool and pool.lower(), cpu=cpu)
    if "emulator" in table.values:
        if address or (via or "qemu").lower() != "qemu":
            table.fail("emulator", 'emulator goes with via = "qemu"')
        via = "qemu"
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
    agent = table.get("agent", one_of("host", "device"))
    if agent == "device" and is_labgrid(via):
        table.fail(
            "agent", "the agent of a labgrid place runs on the host, since it outlasts each turn"
        )
    written = table.values.get("agent_args")
    written = (
        written if isinstance(written, str) else table.get("agent_args", list_of(TEXT_OR_EMPTY))
    )
    with table.at("agent_args"):
        flags = tuple(agent_flags(written, _RESERVED_FLAGS)) if written else ()
    if command := _emulator(table):
        flags = (*flags, f"--emulator={command}")
    return replace(common, via=via, agent=agent, agent_args=flags, vm=vm)


def _emulator(table: Table) -> str | None:
    """The command, with a path to its program taken from the lab file's folder."""
    if (command := table.get("emulator", TRIMMED_TEXT)) is None:
        return None
    with table.at("emulator"):
        program, *arguments = split_command(command)
    if os.sep in program:
        program = str(table.path.absolute().parent / os.path.expanduser(program))  # noqa: PTH111
    return shlex.join([program, *arguments])


def _vm_options(table: Table, is_vm: bool) -> VmOptions | None:
    options = VmOptions()
    for key in (key for key in VM_KEYS if key in table.values):
        if not is_vm:
            table.fail(key, f'{key} goes with via = "vm"')
        value: Any = (
            _file(table, key) if key in ("kernel", "modules") else table.get(key, TRIMMED_TEXT)
        )
        try:
            value = size(value) if key == "memory" else value
            options = replace(options, **{key: value})
        except (InputError, argparse.ArgumentTypeError) as error:
            table.fail(key, str(error))
    return options if is_vm else None


def _target_and_cpu(name: str, table: Table) -> tuple[Target | None, Cpu | None]:
    """A device that is named after a target, or TARGET@CPU, must be that."""
    written_target, written_cpu = table.get("target", TRIMMED_TEXT), table.get("cpu", TRIMMED_TEXT)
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


def _access(table: Table) -> Access:
    token_file, tls = _file(table, "token_file"), table.get("tls", BOOLEAN, False)
    if token_file is None and "tls_cert" not in table.values:
        table.fail("address", "add token_file, naming a copy of the agent's --token-file")
    ca, cert, key = (_file(table, key) for key in ("tls_ca", "tls_cert", "tls_key"))
    if bool(cert) != bool(key):
        table.fail("tls_cert" if cert else "tls_key", "tls_cert and tls_key go together")
    return Access(token_file, tls, ca, cert, key, table.get("tls_server_name", TRIMMED_TEXT))
