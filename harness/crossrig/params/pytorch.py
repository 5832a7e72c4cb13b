"""PyTorch's checkpoints, read without PyTorch and without running their pickle.

The pickle describes each tensor as a view of a storage, and the storages lie beside it: in a zip
archive since PyTorch 1.6, and after the pickle before that. A tensor is named by the keys that lead
to it, joined with dots, which for a module gives the names of its `state_dict()`.
"""

import functools
import io
import math
import re
import zipfile
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from crossrig.core import dtypes
from crossrig.core.dtypes import Array, DType
from crossrig.params.base import Options, ParamFile, ParamsReader, distinct_names
from crossrig.params.pickles import PERSISTENT, Name, PickledCall, read_pickle
from crossrig.params.source import MAX_HEADER_BYTES, MAX_TENSORS, FileSource
from crossrig.params.tensor import Tensor, Unread, quoted, shape_problem
from crossrig.params.zips import Members
from crossrig_devices.targets import ByteOrder

_OLD_MAGIC = (0x1950A86A20F9469CFC6C).to_bytes(10, "little")
_STORAGES = {
    "Float": "float32", "Double": "float64", "Half": "float16", "BFloat16": "bfloat16",
    "Long": "int64", "Int": "int32", "Short": "int16", "Char": "int8", "Byte": "uint8",
    "Bool": "bool", "ComplexFloat": "complex64", "ComplexDouble": "complex128", "Untyped": "uint8",
}  # fmt: skip
_DTYPES = {dtype.name: dtype for dtype in dtypes.BY_CODE.values()}
_OF_A_MODULE = ("_parameters", "_buffers", "_modules")
_MOST_DEPTH = 200
_MOST_STEPS = 20_000_000
_MOST_REPEATS = 1 << 28
"""Values in a tensor that is larger than its storage, as `expand` makes."""

_Read = Callable[[int, int], Array]


class _View(NamedTuple):
    name: str
    key: str
    """Of its storage."""
    storage_width: int
    dtype: DType
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


def _called(value: Any) -> str:
    is_named = isinstance(value, PickledCall) and isinstance(value.function, Name)
    return value.function.name if is_named else ""


def _counts(values: Any) -> tuple[int, ...]:
    if type(values) is not tuple or not all(type(n) is int and 0 <= n < 2**63 for n in values):
        raise ValueError("a tensor's offset, shape or strides are not counts")
    return values


def _view(name: str, function: str, args: Any) -> _View | Unread:
    match args:
        case (
            PickledCall(args=("storage", Name(name=kind), str(key), *_)),
            offset,
            shape,
            strides,
            *rest,
        ):
            stored = _DTYPES.get(_STORAGES.get(kind.removesuffix("Storage"), ""))
        case _:
            raise ValueError(f"tensor {quoted(name)} has no storage")
    dtype = stored
    if function.endswith("v3") and len(rest) > 2 and isinstance(rest[2], Name):
        kind, dtype = rest[2].name, _DTYPES.get(rest[2].name)
    if dtype is None or stored is None:
        return Unread(name, f"has a dtype that crossrig lacks: {kind:.40}")
    flags = [
        key for each in rest[2:] if isinstance(each, PickledCall) for key, on in each.items if on
    ]
    if "conj" in flags or "neg" in flags:
        advice = "Save it after resolve_conj() and resolve_neg()"
        return Unread(name, f"is a lazy conjugate or negation. {advice}")
    if len(_counts(shape)) != len(_counts(strides)):
        raise ValueError(f"tensor {quoted(name)} lacks a stride for some axis")
    return _View(name, key, stored.itemsize, dtype, _counts((offset,))[0], shape, strides)


def _numpy_array(name: str, call: PickledCall) -> Tensor | Unread:
    """NumPy pickles an array with its bytes, which protocol 2 spells as text."""
    if _called(call) == "_frombuffer":
        data, kind, shape, order = call.args[:4]
    else:
        _, shape, kind, by_columns, data = call.state
        order = "F" if by_columns else "C"
    if _called(data) == "encode":
        data = data.args[0]
    elif _called(data) == "bytes":
        data = b""
    if isinstance(data, str):
        data = data.encode("latin-1")
    code = kind.args[0]
    is_number = isinstance(code, str) and re.fullmatch(r"[biufc]\d{1,2}", code)
    if not is_number or np.dtype(code) not in _DTYPES.values() or order not in ("C", "F"):
        return Unread(name, f"is a NumPy array of a kind that crossrig lacks: {code!s:.40}")
    values = np.frombuffer(data, np.dtype(code).newbyteorder(kind.state[1]))
    return Tensor.of(name, values.reshape(_counts(shape), order=order))


def _views(root: Any, prefix: tuple[str, ...]) -> Iterator[_View | Tensor | Unread]:
    waiting: list[tuple[tuple[str, ...], Any, tuple[int, ...]]] = [(prefix, root, ())]
    for _ in range(_MOST_STEPS):
        if not waiting:
            return
        keys, value, parents = waiting.pop()
        if id(value) in parents:
            continue
        if len(parents) > _MOST_DEPTH:
            raise ValueError(f"it nests more than {_MOST_DEPTH} deep")
        name, function = ".".join(keys) or "tensor", _called(value)
        children: list[tuple[Any, Any]] = []
        if function in ("_rebuild_tensor", "_rebuild_tensor_v2", "_rebuild_tensor_v3"):
            yield _view(name, function, value.args)
        elif function.startswith("_rebuild_parameter"):
            children = [(None, value.args[0])]
        elif function.startswith("_rebuild_from_type"):
            children = [(None, PickledCall(value.args[0], value.args[2]))]
        elif function.startswith(("_rebuild_sparse", "_rebuild_qtensor", "_rebuild_nested")):
            yield Unread(name, "is sparse, nested or quantised. Save it as a dense tensor")
        elif function in ("_reconstruct", "_frombuffer") and "numpy" in value.function.module:
            yield _numpy_array(name, value)
        elif function == PERSISTENT.name:
            if value.args[0] == "storage":
                yield Unread(name, "is a storage in no tensor that crossrig knows")
        elif isinstance(value, PickledCall):
            children = [*value.items, (None, value.state), ("args", value.args)]
        elif type(value) is tuple:
            children = list(enumerate(value))
        parents = (*parents, id(value))
        for key, child in reversed(children):
            if isinstance(child, PickledCall) or (type(child) is tuple and child):
                label = str(key)[:1000] if isinstance(key, str | int | float) else "?"
                hidden = key is None or label in _OF_A_MODULE
                waiting.append((keys if hidden else (*keys, label), child, parents))
    raise ValueError(f"it holds over {_MOST_STEPS:,} objects")


@functools.lru_cache(maxsize=1)
def _span(read: _Read, start: int, size: int) -> Array:
    """A row of a transposed tensor is spread over all of it, so the last one read is kept."""
    return read(start, size)


def _tensor(view: _View, read: _Read, size: int, order: ByteOrder) -> Tensor:
    name, _, _, dtype, offset, shape, strides = view
    name.encode()
    if problem := shape_problem(shape, dtype):
        raise ValueError(f"tensor {quoted(name)} {problem}")
    width, count = dtype.itemsize, math.prod(shape)
    axes = list(zip(shape, strides, strict=True))
    reach = 1 + sum((extent - 1) * stride for extent, stride in axes)
    if count and (offset + reach) * width > size:
        raise ValueError(f"tensor {quoted(name)} reaches past the end of its storage")
    if count > max(reach, _MOST_REPEATS):
        raise ValueError(f"tensor {quoted(name)} repeats {reach:,} values into {count:,}")
    dense = all(n == 1 or step == math.prod(shape[at + 1 :]) for at, (n, step) in enumerate(axes))

    def read_rows(at: int, length: int) -> Array:
        if dense or not length:
            return read(offset * width + at, length) if length else np.empty(0, np.uint8)
        index = np.unravel_index(np.arange(at // width, -(-(at + length) // width)), shape)
        places = sum(each * stride for each, stride in zip(index, strides, strict=True))
        values = _span(read, offset * width, reach * width).view(f"V{width}")[places]
        return np.asarray(values).view(np.uint8)[at % width :][:length]

    return Tensor(name, dtype, shape, read_rows, order)


def _all_views(root: Any, *prefix: str) -> list[_View | Tensor | Unread]:
    views = []
    for view in _views(root, prefix):
        views.append(view)
        if len(views) > MAX_TENSORS:
            raise ValueError(f"it has over {MAX_TENSORS:,} tensors")
    return views


def _read_archive(source: FileSource) -> tuple[list[Tensor | Unread], ByteOrder]:
    members = Members(source)
    by_name = {each.filename.partition("/")[2]: each for each in members.all}

    def whole(member: zipfile.ZipInfo) -> bytes:
        if member.file_size > MAX_HEADER_BYTES:
            raise ValueError(f"{quoted(member.filename)} is over {MAX_HEADER_BYTES:,} bytes")
        return members.reader(member)(0, member.file_size).tobytes()

    if "data.pkl" not in by_name:
        raise ValueError("it has no data.pkl")
    big = "byteorder" in by_name and whole(by_name["byteorder"]) == b"big"
    order: ByteOrder = "big" if big else "little"
    weights: list[Tensor | Unread] = []
    # A frozen TorchScript module has its weights among its constants.
    for part, prefix in {"data": (), "constants": ("constants",)}.items():
        if f"{part}.pkl" not in by_name:
            continue
        for view in _all_views(read_pickle(io.BytesIO(whole(by_name[f"{part}.pkl"]))), *prefix):
            if not isinstance(view, _View):
                weights.append(view)
            elif member := by_name.get(f"{part}/{view.key}"):
                weights.append(_tensor(view, members.reader(member), member.file_size, order))
            else:
                raise ValueError(f"the storage of tensor {quoted(view.name)} is missing")
    return weights, order


def _read_old(source: FileSource) -> tuple[list[Tensor | Unread], ByteOrder]:
    """Five pickles, and then each storage's count and values, which are little-endian."""
    head = io.BytesIO(source.head(MAX_HEADER_BYTES))
    *_, root, keys = (read_pickle(head) for _ in range(5))
    views = _all_views(root)
    widths = {view.key: view.storage_width for view in views if isinstance(view, _View)}
    at, storages = head.tell(), {}
    for _, key in keys.items:
        if not isinstance(key, str) or key not in widths:
            # Its width is unknown, and so is where the later ones start.
            unread = [str(view) for view in views if isinstance(view, Unread)]
            raise ValueError(unread[0] if unread else "it has a storage that is in no tensor")
        source.require(at + 8, "its storages")
        size = int.from_bytes(source.reader(at)(0, 8).tobytes(), "little") * widths[key]
        storages[key] = source.reader(at + 8), size
        at += 8 + size
        source.require(at, "its storages")
    weights = [
        _tensor(view, *storages[view.key], "little") if isinstance(view, _View) else view
        for view in views
    ]
    return weights, "little"


def _read(source: FileSource, options: Options) -> ParamFile:
    source.stack.callback(_span.cache_clear)
    try:
        tensors, order = (_read_archive if source.head(2) == b"PK" else _read_old)(source)
    except ValueError as error:
        raise source.error(f"cannot read this PyTorch pickle: {error!s:.300}") from None
    except (LookupError, AttributeError, TypeError):
        raise source.error("this PyTorch pickle is not laid out as torch.save does") from None
    return ParamFile.of_weights("pytorch", distinct_names(tensors), source.path, byteorder=order)


def _recognises(source: FileSource) -> bool:
    head = source.head(1024)
    if not head.startswith(b"PK\3\4"):
        return head.startswith(b"\x80") and _OLD_MAGIC in head[:32]
    first = head[30:][: int.from_bytes(head[26:28], "little")]
    if first.endswith(b".npy"):
        return False
    # TorchScript puts the storages first.
    return first.endswith(b"/data.pkl") or any(
        each.filename.endswith("/data.pkl") for each in Members(source).all
    )


READER = ParamsReader("pytorch", (".pt", ".pth", ".ckpt", ".bin"), _recognises, _read)
