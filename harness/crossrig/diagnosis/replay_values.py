"""A call's arguments and expectations as JSON, for the replay file.

Arrays are little-endian, compressed and in base64. An array that is used twice is stored once.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from crossrig.calls.files import OnDisk, Sparse, StoredFile
from crossrig.calls.views import View
from crossrig.calls.wire import Keyword, Out
from crossrig.cases.compare import Tolerance
from crossrig.core import dtypes
from crossrig.core.json_files import pack


def encode(value: Any, data: dict[str, int]) -> Any:
    def place(raw: bytes) -> int:
        return data.setdefault(pack(raw), len(data))

    match value:
        case np.ndarray() | np.generic():
            array = np.asarray(value)
            raw = dtypes.to_bytes(array, "little").tobytes()
            return {"array": place(raw), "dtype": array.dtype.name, "shape": array.shape}
        case bytes() | bytearray() | memoryview():
            return {"bytes": place(bytes(value))}
        case StoredFile():
            return {"stored": value.digest}
        case OnDisk():
            beside = {"beside": encode(value.beside, data)} if value.beside else {}
            return {"on_disk": encode(value.content, data), "name": value.name, **beside}
        case Sparse():
            return {"sparse": value.size, "pieces": encode(value.pieces, data)}
        case View():
            layout = {"shape": value.shape, "strides": value.strides, "offset": value.offset}
            return {"view": encode(value.base, data), **layout}
        case Keyword():
            return {"keyword": value.name, "value": encode(value.value, data)}
        case Out():
            return {"out": value.dtype.name, "shape": value.shape}
        case Tolerance():
            return {"tolerance": dataclasses.asdict(value)}
        case Mapping():
            return {"named": [[key, encode(each, data)] for key, each in value.items()]}
        case tuple() | list():
            return [encode(each, data) for each in value]
    return value


def decode(value: Any, data: Sequence[bytes]) -> Any:
    match value:
        case {"array": int(place), "dtype": str(name), "shape": list(shape)}:
            dtype = dtypes.BY_CODE[dtypes.dlpack_code(name)]
            return dtypes.from_bytes(data[place], dtype, tuple(shape), "little")
        case {"bytes": int(place)}:
            return data[place]
        case {"stored": str(digest)}:
            return StoredFile(digest)
        case {"on_disk": content, "name": str(name)}:
            return OnDisk(decode(content, data), name, decode(value.get("beside", []), data))
        case {"sparse": int(size), "pieces": list(pieces)}:
            return Sparse(size, decode(pieces, data))
        case {"view": base, "shape": list(shape), "strides": list(strides), "offset": int(offset)}:
            return View(decode(base, data), tuple(shape), tuple(strides), offset)
        case {"keyword": str(name), "value": inner}:
            return Keyword(name, decode(inner, data))
        case {"out": str(name), "shape": list(shape)}:
            return Out(shape, name)
        case {"tolerance": dict(bounds)}:
            return Tolerance(**bounds)
        case {"named": list(pairs)}:
            return {key: decode(each, data) for key, each in pairs}
        case list():
            return tuple(decode(each, data) for each in value)
        case dict():
            raise ValueError(f"a value has the unknown keys {list(value)}")
    return value
