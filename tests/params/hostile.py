"""Small files that claim to be enormous, as (format, bytes). Host and device must refuse them."""

import struct

HUGE = 2**60
DEPTH = 100_000
_TVM = struct.pack("<QQ", 0xF7E58D4F05049CB7, 0)
_GGUF = b"GGUF\3\0\0\0"
_ENTRY = '"dtype":"U8","shape":[%d],"data_offsets":[0,%d]'


def _u64(*values):
    return struct.pack(f"<{len(values)}Q", *values)


def _safetensors(header):
    return _u64(len(header)) + header.encode()


def _gguf_key(kind, value):
    return _GGUF + _u64(0, 1, 1) + b"k" + struct.pack("<I", kind) + value


_TVM_TENSOR = _u64(1, 0, 1, 0xDD5E40F096B4A13F, 0) + struct.pack("<iiiBBH", 1, 0, 1, 1, 8, 1)
_NEST = "[" * DEPTH + "]" * DEPTH
_FILES = {
    "tvm": {
        "tensors": _TVM + _u64(HUGE) + bytes(99),
        "name": _TVM + _u64(1, HUGE) + bytes(99),
        "data": _TVM + _TVM_TENSOR + _u64(HUGE, HUGE),
    },
    "safetensors": {
        "header": _u64(HUGE) + b"{}",
        "data": _safetensors('{"w":{' + _ENTRY % (HUGE, HUGE) + "}}"),
        "nested-header": _safetensors(_NEST),
        "nested-objects": _safetensors('{"a":' * DEPTH + "0" + "}" * DEPTH),
        "nested-metadata": _safetensors('{"__metadata__":{"a":' + _NEST + "}}"),
        "nested-field": _safetensors('{"w":{"x":' + _NEST + "," + _ENTRY % (0, 0) + "}}"),
    },
    "gguf": {
        "tensors": _GGUF + _u64(HUGE, 0) + bytes(99),
        "keys": _GGUF + _u64(0, HUGE) + bytes(99),
        "string": _gguf_key(8, _u64(HUGE)),
        "bytes": _gguf_key(9, struct.pack("<IQ", 0, HUGE)),
        "strings": _gguf_key(9, struct.pack("<IQ", 8, HUGE)),
        "nested": _gguf_key(9, struct.pack("<IQ", 9, 1) * DEPTH + struct.pack("<IQ", 0, 0)),
        "data": _GGUF + _u64(1, 0, 0) + struct.pack("<IQIQ", 1, HUGE, 24, 0) + bytes(99),
    },
}
HOSTILE = {
    f"{format}-{label}": (format, content)
    for format, files in _FILES.items()
    for label, content in files.items()
}
