"""The host names what is wrong with a file, quickly and in little memory."""

import contextlib
import gzip
import io
import os
import pickle
import struct
import tracemalloc
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from crossrig import FormatError, InputError, load_param_dict, save_param_dict
from crossrig.params.formats import all_formats
from tests.params.hostile import HOSTILE

WHOLE = {
    name: save_param_dict({"w": np.arange(8, dtype=np.float32)}, name) for name in all_formats()
}


def zipped(members, method=zipfile.ZIP_STORED):
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w", method) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return out.getvalue()


def npy(array):
    out = io.BytesIO()
    np.save(out, array)
    return out.getvalue()


def npy_claiming(shape):
    out = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        out, {"descr": "<f4", "fortran_order": False, "shape": shape}
    )
    return out.getvalue()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "Git LFS pointer"),
        (b"\xef\xbb\xbf\n <!DOCTYPE html><title>404</title>", "HTML page"),
        (b"<html>\r\n<head><title>502 Bad Gateway", "HTML page"),
        (b'<?xml version="1.0"?><Error><Code>AccessDenied', "XML page"),
        (b'{"error": "Entry not found"}', "JSON, not weights.*Entry not found"),
        (pickle.dumps(0x1950A86A20F9469CFC6C, 2), "cannot read this PyTorch pickle"),
        (pickle.dumps([1, 2, 3]), "pickle, and not one that torch.save wrote"),
        (
            zipped({"archive/data.pkl": b"", "archive/data/0": b""}),
            "cannot read this PyTorch pickle",
        ),
        (zipped({"archive/data.pkl": b"x" * 99})[:80], "cut short in its zip directory"),
        (zipped({"readme.txt": b""}), "not an .npz file"),
        (gzip.compress(WHOLE["tvm"], mtime=0), "compressed"),
        (WHOLE["tvm"][7::-1] + WHOLE["tvm"][8:], "byte-swapped magic"),
        (b"Entry not found", "no magic number fits.*Entry not found"),
        (b"", "empty"),
        (WHOLE["tvm"] + b"x", "1 trailing bytes"),
        (WHOLE["safetensors"] + b"x", "1 trailing bytes"),
        (WHOLE["gguf"][:8] + b"\0" + WHOLE["gguf"][9:], "trailing bytes"),
        (npy(np.zeros(2, "V2")), "bfloat16 and float8"),
        (npy_claiming((-1,)), "negative dimension"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_is_named_as_what_it_is(content, message, tmp_path):
    path = tmp_path / "model.safetensors"
    path.write_bytes(content)
    with pytest.raises(FormatError, match=rf"model\.safetensors: .*{message}"):
        load_param_dict(path)


def test_a_name_that_comes_twice_is_refused():
    entry = b'"w":{"dtype":"U8","shape":[1],"data_offsets":[0,1]}'
    header = b"{%s,%s}" % (entry, entry)
    for blob in (
        struct.pack("<Q", len(header)) + header + b"x",
        save_param_dict({"w": 1, "x": 2}).replace(b"x", b"w"),
        save_param_dict({"w": 1, "x": 2}, "gguf").replace(b"x", b"w"),
    ):
        with pytest.raises(FormatError, match=r"duplicate.*'w'"):
            load_param_dict(blob)


def test_nothing_is_unpickled(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

    array = npy(np.array([Trap()], object))
    for content in (pickle.dumps(Trap()), array, zipped({"w.npy": array})):
        with pytest.raises(FormatError, match="pickle"):
            load_param_dict(content)
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize("format", all_formats())
def test_a_cut_at_any_byte_is_called_one(format):
    for length in range(len(WHOLE[format])):
        with pytest.raises(FormatError, match="cut short"):
            load_param_dict(WHOLE[format][:length])


def test_a_flipped_bit_in_an_npz_is_noticed():
    blob = bytearray(save_param_dict({"w": np.zeros(50_000)}, "npz"))
    blob[300_000] ^= 1
    with pytest.raises(FormatError, match="CRC"):
        load_param_dict(blob)


def inflated_zip():
    blob = bytearray(zipped({"w.npy": npy_claiming((2**29,))}, zipfile.ZIP_DEFLATED))
    struct.pack_into("<I", blob, blob.index(b"PK\1\2") + 24, 2**31 + 128)
    return bytes(blob)


CLAIMS = {
    **{label: content for label, (_, content) in HOSTILE.items()},
    "npy-shape": npy_claiming((2**58,)),
    "npy-header": b"\x93NUMPY\2\0\xff\xff\xff\xff{",
    "npy-nesting": b"\x93NUMPY\1\0" + struct.pack("<H", 9000) + b"(" * 9000,
    "npy-signs": b"\x93NUMPY\1\0" + struct.pack("<H", 9000) + b"-" * 8999 + b"1",
    "npz-shape": zipped({"w.npy": npy_claiming((2**58,))}),
    "npz-size": inflated_zip(),
    "index-nesting": b'{"a":' * 100_000,
}


@pytest.mark.parametrize("label", CLAIMS)
def test_a_wild_claim_is_refused_in_little_memory(label):
    tracemalloc.start()
    try:
        with pytest.raises(FormatError):
            load_param_dict(CLAIMS[label])
        assert tracemalloc.get_traced_memory()[1] < 10_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("format", all_formats())
@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(st.lists(st.tuples(st.integers(0, 400), st.integers(0, 255)), min_size=1, max_size=3))
def test_changed_bytes_raise_only_format_errors(format, changes):
    blob = bytearray(WHOLE[format])
    for at, byte in changes:
        blob[at % len(blob)] = byte
    with contextlib.suppress(FormatError):
        assert sum(array.nbytes for array in load_param_dict(blob).values()) <= 8 * len(blob)


def test_a_path_that_is_no_file(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for name, message in {
        "absent": "No such file",
        "pipe": "not a regular",
        "": "a folder",
    }.items():
        with pytest.raises(InputError, match=message):
            load_param_dict(tmp_path / name)
