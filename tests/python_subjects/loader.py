"""A loader and a saver of safetensors files, in which the tests plant faults."""

import json
import math
import struct

import numpy as np

DTYPES = {"U8": "<u1", "I16": "<i2", "F32": "<f4", "I64": "<i8"}


def _tensor(data, entry):
    if entry["dtype"] not in DTYPES:
        raise NotImplementedError(entry["dtype"])
    dtype, shape, (start, end) = (
        np.dtype(DTYPES[entry["dtype"]]),
        entry["shape"],
        entry["data_offsets"],
    )
    if not all(type(number) is int and number >= 0 for number in (*shape, start, end)):
        raise ValueError("a dimension or an offset is negative")
    if end > len(data) or end - start != math.prod(shape) * dtype.itemsize:
        raise ValueError("the size is wrong")
    flat = np.frombuffer(data[start:end], dtype)
    return flat.reshape(shape)


def load_params_safetensors(file):
    (length,) = struct.unpack_from("<Q", file)
    if length > len(file) - 8:
        raise ValueError("the header is cut short")
    header = json.loads(file[8 : 8 + length].decode())
    header.pop("__metadata__", None)
    data = memoryview(file)[8 + length :]
    return {name: _tensor(data, entry) for name, entry in header.items()}


def save_params_safetensors(tensors):
    header, data = {}, bytearray()
    for name, array in tensors.items():
        little = array.astype(array.dtype.newbyteorder("<"))
        codes = [code for code, dtype in DTYPES.items() if np.dtype(dtype).name == array.dtype.name]
        if not codes:
            raise NotImplementedError(array.dtype.name)
        offsets = [len(data), len(data) + array.nbytes]
        header[name] = {"dtype": codes[0], "shape": array.shape, "data_offsets": offsets}
        data += little.tobytes()
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data
