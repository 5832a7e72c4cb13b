"""Turns a plan and its results into JSON and back, for shards.

The file comes from a user, so nothing in it may choose code to run. Reading makes only containers,
paths, targets, errors of a build, and crossrig's own dataclasses and named tuples, and it calls no
constructor of those.

A value that JSON has no form for is written as a list that starts with a tag, and so is a list.
"""

import base64
import dataclasses
import importlib
import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from crossrig.core.errors import BuildError, ToolchainMissing
from crossrig_devices.targets import TARGETS, Cpu, Target, get_target

_CONTAINERS: dict[str, type] = {"list": list, "tuple": tuple, "set": set, "frozenset": frozenset}
_ERRORS = {"missing toolchain": ToolchainMissing, "build error": BuildError}
_RECORD = re.compile(r"(crossrig(?!\.(?:cli|suites)\.)(?:\.[a-z][a-z0-9_]*){2,}):([A-Za-z]\w*)")
"""Importing these modules only defines things. The others include scripts, and hold no records."""


def _cpus_of(target: Target) -> tuple[Cpu, ...]:
    return *target.cpus, *target.other_cpus


class OtherBuild(ValueError):
    """The data names a record or a field that this crossrig does not have."""


def encode(value: Any) -> dict[str, Any]:
    """Equal bytes are stored once: most devices have the very same records of their cases."""
    blobs: dict[bytes, int] = {}
    data = _encode(value, blobs)
    return {"value": data, "bytes": [base64.b64encode(blob).decode() for blob in blobs]}


def decode(document: Mapping[str, Any]) -> Any:
    """Raises ValueError, TypeError, LookupError or RecursionError if the data is damaged."""
    return _decode(document["value"], [base64.b64decode(text) for text in document["bytes"]])


def _fields(kind: type) -> list[str] | None:
    """None if it is not a record."""
    if dataclasses.is_dataclass(kind):
        return [field.name for field in dataclasses.fields(kind)]
    return list(kind._fields) if issubclass(kind, tuple) and hasattr(kind, "_fields") else None


def _encode(value: Any, blobs: dict[bytes, int]) -> Any:
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, bytes):
        return ["bytes", blobs.setdefault(value, len(blobs))]
    if isinstance(value, Path):
        return ["path", str(value)]
    if isinstance(value, Target):
        return ["target", value.name]
    if isinstance(value, Cpu):
        owner = next(target for target in TARGETS.values() if value in _cpus_of(target))
        return ["cpu", owner.name, value.name]
    if isinstance(value, BuildError):
        return [next(tag for tag, kind in _ERRORS.items() if isinstance(value, kind)), str(value)]
    kind = type(value)
    name = f"{kind.__module__}:{kind.__qualname__}"
    if _RECORD.fullmatch(name) and (fields := _fields(kind)) is not None:
        return ["record", name, {field: _encode(getattr(value, field), blobs) for field in fields}]
    if isinstance(value, Mapping):
        pairs = ([_encode(key, blobs), _encode(item, blobs)] for key, item in value.items())
        return ["counter" if isinstance(value, Counter) else "dict", *pairs]
    for tag, container in _CONTAINERS.items():
        if isinstance(value, container):
            return [tag, *(_encode(item, blobs) for item in value)]  # type: ignore[attr-defined]
    raise TypeError(f"a shard cannot hold a {name}")


def _decode(data: Any, blobs: list[bytes]) -> Any:
    if not isinstance(data, list):
        return data
    tag, *rest = data
    if tag in _CONTAINERS:
        return _CONTAINERS[tag](_decode(item, blobs) for item in rest)
    if tag in ("dict", "counter"):
        items = {_decode(key, blobs): _decode(item, blobs) for key, item in rest}
        return Counter(items) if tag == "counter" else items
    if tag in _ERRORS:
        return _ERRORS[tag](str(rest[0]))
    if tag == "bytes":
        return blobs[rest[0]]
    if tag == "path":
        return Path(rest[0])
    if tag == "target":
        return get_target(rest[0])
    if tag == "cpu":
        return {cpu.name: cpu for cpu in _cpus_of(get_target(rest[0]))}[rest[1]]
    if tag == "record":
        return _record(rest[0], {key: _decode(item, blobs) for key, item in dict(rest[1]).items()})
    raise ValueError(f"{tag!r:.40} is not a kind of value")


def _record(name: str, values: dict[str, Any]) -> Any:
    if not (found := _RECORD.fullmatch(name)):
        raise ValueError(f"{name!r:.80} is not one of crossrig's records")
    try:
        kind = getattr(importlib.import_module(found[1]), found[2])
    except (ImportError, AttributeError):
        raise OtherBuild(name) from None
    if not isinstance(kind, type) or kind.__module__ != found[1] or _fields(kind) is None:
        raise ValueError(f"{name!r:.80} is not one of crossrig's records")
    if list(values) != _fields(kind):
        raise OtherBuild(name)
    if issubclass(kind, tuple):
        return tuple.__new__(kind, values.values())
    record: object = object.__new__(kind)
    for field, value in values.items():
        object.__setattr__(record, field, value)
    return record
