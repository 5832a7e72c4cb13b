"""Arrays and files for the tests of params."""

import math

import gguf
import numpy as np

from crossrig.core import dtypes

DTYPES = list(dtypes.BY_CODE.values())
QUANTS = ["Q4_0", "Q8_0", "Q4_K", "Q6_K"]


def random_bits(dtype, shape, seed=0):
    dtype = np.dtype(dtype)
    size = math.prod(shape) * dtype.itemsize
    data = np.random.default_rng(seed).integers(0, 2 if dtype.kind == "b" else 256, size, np.uint8)
    return data.view(dtype).reshape(shape)


def assert_same(actual, expected):
    assert actual.keys() == expected.keys()
    for name, array in expected.items():
        assert (actual[name].dtype, actual[name].shape) == (array.dtype, array.shape), name
        assert actual[name].tobytes() == array.tobytes(), name


def random_blocks(kind, rows, blocks_a_row):
    """Any bytes are valid blocks. These have finite scales wherever a scale may lie."""
    size = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[kind]][1]
    data = random_bits(np.uint8, (rows, blocks_a_row, size))
    data[:, :, [1, 3, -1]] &= 0xBF
    return data.reshape(rows, -1)


def write_gguf(path, arrays=(), quantised=(), endianness="LITTLE", prepare=None):
    """With the gguf package alone. Returns what the file should load as."""
    writer = gguf.GGUFWriter(path, "test", endianess=gguf.GGUFEndian[endianness])
    if prepare:
        prepare(writer)
    expected = dict(arrays)
    for name, array in expected.items():
        writer.add_tensor(name, array)
    for kind, blocks in dict(quantised).items():
        code = gguf.GGMLQuantizationType[kind]
        expected[kind] = gguf.dequantize(blocks, code)
        writer.add_tensor(kind, _big(blocks, code) if endianness == "BIG" else blocks, None, code)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return expected


def _big(blocks, code):
    from gguf.scripts.gguf_convert_endian import byteswap_tensors

    class Holder:
        data = blocks.flatten()

    for offset in range(0, blocks.size, gguf.GGML_QUANT_SIZES[code][1]):
        byteswap_tensors[code](Holder, offset)
    return Holder.data.reshape(blocks.shape)
