"""`crossrig params inspect | diff | convert`."""

import itertools
import json
import os
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from crossrig import load_param_dict, save_param_dict
from crossrig.cli import main
from tests.params.arrays import QUANTS, assert_same, random_bits, random_blocks, write_gguf

WEIGHTS = {"w": random_bits("float32", (2, 3)), "n": np.arange(5, dtype=np.int64)}


@pytest.fixture
def params(tmp_path, monkeypatch, capsys):
    """Runs the command in a folder that holds a.params. Gives its exit status and all it said."""
    monkeypatch.chdir(tmp_path)
    save("a.params", WEIGHTS)

    def run(line):
        status = main(["params", *line.split()])
        return status, "".join(capsys.readouterr())

    return run


def save(name, tensors, *args, **options):
    Path(name).write_bytes(save_param_dict(tensors, *args, **options))


def test_inspect_lists_tensors_and_metadata_as_text(params):
    def prepare(writer):
        writer.add_name("\x1b[31mred")
        writer.add_token_list(["a", "b"])

    write_gguf(
        "q.gguf", {"a\nb": np.zeros(2)}, {"Q8_0": random_blocks("Q8_0", 2, 1)}, "BIG", prepare
    )
    status, said = params("inspect q.gguf")
    assert status == 0
    assert "q.gguf: gguf, big-endian, 2 tensors, 66 values, 84 bytes" in said
    assert "tokenizer.ggml.tokens = '[2 values]'" in said
    assert r"'a\nb'  float64  (2,)" in said
    assert "\x1b" not in said
    listed = json.loads(params("inspect q.gguf --json")[1])
    assert listed["tensors"][1] == {"name": "Q8_0", "dtype": "Q8_0", "shape": [2, 32], "bytes": 68}


def test_diff_looks_past_format_and_declared_order(params):
    save("b.gguf", WEIGHTS, "gguf", byteorder="big")
    status, said = params("diff a.params b.gguf")
    assert status == 0
    assert "the same 2 tensors" in said


def test_diff_recognises_a_byte_swapped_copy(params):
    tensors = {**WEIGHTS, "c": np.array([1 + 2j], np.complex64), "bytes": np.arange(4, dtype="u1")}
    save("a.params", tensors)
    save("b.params", {name: array.byteswap() for name, array in tensors.items()})
    status, said = params("diff a.params b.params")
    assert status == 1
    assert "3 of 4 tensors differ" in said
    assert "a byte-swapped copy" in said


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ({"x": 1}, {}, "x: only in the first file"),
        ({}, {"x": 1}, "x: only in the second file"),
        ({"x": 1}, {"x": [1.0]}, "dtype int64 against float64; shape () against (1,)"),
        (
            {"x": [0.0, 1, 2]},
            {"x": [-0.0, 1, 2.5]},
            "2 of 3 values differ, by up to 0.5; first at [0]",
        ),
        ({"x": -(2**62)}, {"x": 1 - 2**62}, "1 of 1 values differ, by up to 1;"),
        (
            {"x": np.float32(1)},
            {"x": np.float32([1]).view("u2").byteswap().view("f4")[0]},
            "units of 2 bytes, not 4",
        ),
    ],
)
def test_diff_says_how_tensors_differ(params, first, second, message):
    save("a.params", first)
    save("b.params", second)
    status, said = params("diff a.params b.params")
    assert status == 1
    assert message in said
    assert "byte-swapped copy" not in said


def test_convert_keeps_every_bit_through_every_format(params):
    steps = ["a.params", "b.safetensors", "c.gguf --byteorder big", "d.npz", "e.bin --format tvm"]
    for source, output in itertools.pairwise(steps):
        assert params(f"convert {source.split()[0]} {output}")[0] == 0
    assert_same(load_param_dict("e.bin"), WEIGHTS)


def test_convert_changes_a_ggufs_order_as_its_package_would(params):
    def prepare(writer):
        writer.add_custom_alignment(128)
        writer.add_token_list(["a", "é"])
        writer.add_token_scores([0.5, -2.0])
        writer.add_uint16("small", 258)
        writer.add_bool("flag", True)

    quantised = {kind: random_blocks(kind, 2, 2) for kind in QUANTS}
    for endianness in ("LITTLE", "BIG"):
        write_gguf(endianness, WEIGHTS, quantised, endianness, prepare)
    assert params("convert LITTLE out.gguf --byteorder big")[0] == 0
    assert Path("out.gguf").read_bytes() == Path("BIG").read_bytes()


def test_convert_dequantises_only_when_asked(params):
    expected = write_gguf("q.gguf", {}, {"Q4_K": random_blocks("Q4_K", 2, 2)})
    status, said = params("convert q.gguf out.npz")
    assert status == 2
    assert "--dequantise" in said
    status, said = params("convert q.gguf out.npz --dequantise")
    assert status == 0
    assert "does not carry: 'general.architecture'" in said
    assert_same(load_param_dict("out.npz"), expected)


def test_convert_renumbers_an_old_tvm_file(params):
    tensors = {"w": random_bits("float8_e4m3fn", (9,))}
    save("old.params", tensors, tvm_version="0.16")
    assert params("convert old.params new.params --tvm-version 0.16")[0] == 0
    assert_same(load_param_dict("new.params"), tensors)
    assert params("convert new.params again.params --for-tvm-version 0.16")[0] == 0
    assert Path("again.params").read_bytes() == Path("old.params").read_bytes()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("bool.params old.gguf --force", "the format has no such dtype"),
        ("a.params new.npy", "one tensor, not 2"),
        ("a.params old.gguf", "Pass --force"),
        ("meta.safetensors meta.safetensors --format tvm --force", "lose its metadata"),
        ("a.params new.bin", "pass --format"),
        ("a.params absent/new.npz", "cannot write"),
        ("a.params . --format tvm", "not a regular file"),
        ("old.gguf new.npz", "cut short"),
    ],
)
def test_a_refusal_changes_nothing(params, line, message):
    save("bool.params", {"flag": True})
    Path("old.gguf").write_bytes(b"GGUF")
    safetensors.numpy.save_file(WEIGHTS, "meta.safetensors", {"format": "pt"})
    before = {path: path.read_bytes() for path in Path().iterdir()}
    status, said = params(f"convert {line}")
    assert status == 2
    assert message in said
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_a_full_disk_leaves_the_old_file(params, monkeypatch):
    def full(_):
        raise OSError(28, os.strerror(28))

    monkeypatch.setattr(os, "fsync", full)
    status, said = params("convert a.params a.params --format npz --force")
    assert status == 2
    assert "No space left" in said
    assert {path.name: path.read_bytes() for path in Path().iterdir()} == {
        "a.params": save_param_dict(WEIGHTS)
    }


def test_a_shard_index_may_be_in_utf16(params):
    save("s.safetensors", WEIGHTS, "safetensors")
    index = json.dumps({"weight_map": dict.fromkeys(WEIGHTS, "s.safetensors")})
    for encoding in ("utf-16", "utf-16-be", "utf-8-sig"):
        Path("model.safetensors.index.json").write_text(index, encoding)
        assert params("diff a.params model.safetensors.index.json")[0] == 0
    Path("model.safetensors.index.json").write_text(index[:-9], "utf-16")
    status, said = params("inspect model.safetensors.index.json")
    assert status == 2
    assert "starts like JSON, but is cut short" in said


CAPPED = """
import resource, sys
from crossrig.cli import main
from crossrig.params import convert, diff
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + int(sys.argv[1]),) * 2)
print([main(["params", *line.split()]) for line in sys.argv[2:]])
"""


@pytest.mark.slow
@pytest.mark.parametrize("size", [192 << 20, pytest.param(3 << 30, marks=pytest.mark.exhaustive)])
def test_a_file_larger_than_memory_is_streamed(tmp_path, size):
    header = json.dumps({"w": {"dtype": "U8", "shape": [size], "data_offsets": [0, size]}}).encode()
    with (tmp_path / "big").open("wb") as file:
        file.write(struct.pack("<Q", len(header)) + header)
        file.truncate(file.tell() + size)
    np.lib.format.open_memmap(tmp_path / "columns.npy", "w+", "u1", (2, size // 2), True)
    lines = ["inspect big", "convert big out.safetensors", "diff big out.safetensors"]
    command = [sys.executable, "-c", CAPPED, str(size // 2), *lines, "convert columns.npy c.npz"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    (tmp_path / "out.safetensors").unlink(missing_ok=True)
    assert done.stdout.endswith("[0, 0, 0, 2]\n"), done.stdout + done.stderr
    assert "not enough memory" in done.stderr
