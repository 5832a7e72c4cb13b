"""Reads the JSON files that crossrig wrote earlier: reports, shards, replays and speeds."""

import base64
import contextlib
import json
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from crossrig.core.errors import InputError
from crossrig_devices.user_files import read_start

MAX_BYTES = 1 << 30
"""For a file, and for each packed value in it."""
_DAMAGE = (ValueError, LookupError, TypeError, AttributeError, RecursionError, zlib.error)


def read_json(path: Path, what: str, version_key: str, newest: int) -> dict[str, Any]:
    """Every version from 1 to `newest` is read. `what` completes "it is not ..."."""
    data = read_start(path, MAX_BYTES + 1)
    if not data:
        raise InputError(f"{path} is empty, and so is not {what}. Did its run finish?")
    if len(data) > MAX_BYTES:
        raise InputError(f"{path} is over 1 GiB")
    with explaining_damage(path, what):
        document: dict[str, Any] = json.loads(data)
        version = document[version_key]
        if version < 1:
            raise ValueError(f"its {version_key} is {version}")
    if version > newest:
        raise InputError(f"{path} is from a later crossrig. Upgrade crossrig to read it.")
    return document


@contextlib.contextmanager
def explaining_damage(path: Path, what: str) -> Iterator[None]:
    """For code that takes a document apart, and so may meet any value anywhere."""
    try:
        yield
    except (*_DAMAGE, msgspec.ValidationError) as error:
        why = f"{error} is missing or unknown" if isinstance(error, KeyError) else str(error)
        raise InputError(f"{path} is damaged, or is not {what}: {why[:200]}") from None


def pack(data: bytes) -> str:
    return base64.b64encode(zlib.compress(data)).decode()


def unpack(text: str) -> bytes:
    inflater = zlib.decompressobj()
    data = inflater.decompress(base64.b64decode(text, validate=True), MAX_BYTES)
    if not inflater.eof:
        raise ValueError("its data is cut short, or over 1 GiB")
    return data
