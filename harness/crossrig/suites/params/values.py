"""The contents of tensors, chosen so that a byte out of place shows."""

import functools
import math
import sys
import zlib
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from crossrig.calls import wire
from crossrig.cases.compare import is_float
from crossrig.core import dtypes
from crossrig.core.dtypes import Array
from crossrig.params.quants import FIELDS, OWN_LEVELS, Quant, all_quants
from crossrig_devices.targets import ByteOrder

QUANTISED = tuple(name for name in FIELDS if name not in OWN_LEVELS)
COMMON_QUANTS = 4
"""The first so many are in the reference runtime."""

_POOL_BYTES = 1_300_021
"""A prime, so that no chunk size maps a longer tensor onto itself."""
_SPECIAL_SCALES = (0x0000, 0x8000, 0x0001, 0x83FF, 0x0400, 0x3C00, 0xC100, 0x7BFF)


@dataclass(frozen=True, eq=False)
class Blocks:
    """A quantised tensor."""

    quant: Quant
    shape: tuple[int, ...]
    data: Array
    """Little-endian."""

    def stored(self, order: ByteOrder) -> Array:
        return self.data if order == "little" else self.quant.swap(self.data.copy())

    def values(self) -> Array:
        return self.quant.dequantise(self.stored(sys.byteorder)).reshape(self.shape)


Item: TypeAlias = Array | Blocks


@functools.cache
def quant_of(kind: str) -> Quant | None:
    """A kind is the name of a dtype or of a quantised type."""
    if kind not in QUANTISED:
        return None
    return next(quant for quant in all_quants().values() if quant.name == kind)


_DTYPES = {dtype.name: dtype for dtype in dtypes.BY_CODE.values()}
_KINDS = {dtype: name for name, dtype in _DTYPES.items()}  # `dtype.name` is slow


def kind_of(item: Item) -> str:
    return item.quant.name if isinstance(item, Blocks) else _KINDS[item.dtype]


def block_values(kind: str) -> int:
    """What a last dimension must be a multiple of."""
    quant = quant_of(kind)
    return quant.values if quant else 1


def value_bytes(kind: str) -> int:
    """Of one value, once loaded."""
    return 4 if kind in QUANTISED else _DTYPES[kind].itemsize


@functools.lru_cache(maxsize=1)
def _pool(seed: int) -> Array:
    """No byte equals its neighbour, so every swap shows, and none is 0 or the runner's poison."""
    allowed = np.array([byte for byte in range(1, 256) if byte != wire.POISON], np.uint8)
    steps = np.random.default_rng(seed % 2**64).integers(1, allowed.size, _POOL_BYTES, np.uint32)
    pool: Array = allowed[steps.cumsum(dtype=np.uint32) % allowed.size]
    pool.flags.writeable = False
    return pool


def _bytes(size: int, seed: int, label: str) -> Array:
    pool, start = _pool(seed), zlib.crc32(label.encode()) % 10_000 * 16
    if start + size > pool.size:
        pool = np.resize(pool, start + size)
    return pool[start : start + size]


def _scales_at(quant: Quant) -> list[int]:
    return [field.at for field in FIELDS[quant.name] if field.scale]


def _tame(quant: Quant, blocks: Array) -> None:
    """Keeps a scale that is no plain float16 finite and normal, as readers differ on the rest."""
    if quant.name == "MXFP4":
        blocks[:, 0] = 64 + blocks[:, 0] % 128
    elif quant.name == "NVFP4":
        blocks[:, :4] = blocks[:, :4] & 0x3F | 0x08
    elif quant.name == "IQ1_M":  # the top four bits of its scale
        blocks[:, -1] = blocks[:, -1] & 0xBF | 0x10


def arbitrary(kind: str, shape: tuple[int, ...], seed: int, label: str) -> Item:
    """Random bit patterns, which depend on `label`."""
    count = math.prod(shape)
    if quant := quant_of(kind):
        blocks = _bytes(count // quant.values * quant.bytes, seed, label).reshape(-1, quant.bytes)
        blocks = blocks.copy()
        _tame(quant, blocks)
        for at in _scales_at(quant):
            blocks[:, at + 1] = blocks[:, at + 1] & 0xBF | 0x04  # finite and normal
            blocks[:, at] ^= blocks[:, at] == blocks[:, at + 1]
        return Blocks(quant, shape, blocks.reshape(-1))
    data = _bytes(count * _DTYPES[kind].itemsize, seed, label)
    if kind == "bool":
        data = data & 1
        data[:1] = data[-1:] = 1  # or a lost first or last value could pass for False
    return data.view(_DTYPES[kind]).reshape(shape)


def special(kind: str, *, thorough: bool) -> dict[str, Item]:
    """Flat tensors of the values that code treats specially, by a name for each."""
    if quant := quant_of(kind):
        return {"scales": _special_blocks(quant)}
    dtype = _DTYPES[kind]
    found: dict[str, Item] = {
        "zeros": np.zeros(9, dtype),
        "ones": np.ones(9, dtype),
        "small": np.arange(1, 10).astype(dtype),
    }
    bits = 8 * dtypes.swap_unit(dtype)
    if bits == 8 or (bits == 16 and thorough):
        patterns = list(range(2 if kind == "bool" else 2**bits))
    else:
        # Each bit alone, and runs of ones: the integer limits, subnormals, -0 and the infinities.
        ones = 2**bits - 1
        patterns = [each for at in range(bits) for each in (1 << at, ones >> at, ones << at & ones)]
        patterns += [each & ones >> 1 for each in patterns]
        if is_float(dtype) or dtype.kind == "c":
            patterns += [each | 1 for each in patterns]  # NaNs with payloads, signalling or not
    found["bit-patterns"] = np.array(patterns, f"u{bits // 8}").view(dtype)
    return found


def _special_blocks(quant: Quant) -> Blocks:
    """Each special scale, over blocks in which every byte takes its extreme values."""
    fills = (0x00, 0xFF, 0x80, 0x7F)
    blocks = np.empty((len(_SPECIAL_SCALES), len(fills) + 2, quant.bytes), np.uint8)
    blocks[:] = np.arange(blocks.size).reshape(blocks.shape) * 37 % 256
    blocks[:, : len(fills)] = np.array(fills)[:, None]
    _tame(quant, blocks.reshape(-1, quant.bytes))
    for turn, at in enumerate(_scales_at(quant)):
        scales = np.roll(np.array(_SPECIAL_SCALES, "<u2"), turn)
        blocks[:, :, at : at + 2] = scales.view(np.uint8).reshape(-1, 1, 2)
    return Blocks(quant, (blocks.size // quant.bytes * quant.values,), blocks.reshape(-1))


def first_values(item: Item, count: int) -> Item:
    """Of a flat tensor, in whole blocks."""
    if not isinstance(item, Blocks):
        return item[:count]
    blocks = min(count, item.shape[0]) // item.quant.values
    return Blocks(item.quant, (blocks * item.quant.values,), item.data[: blocks * item.quant.bytes])


def with_rank(item: Item, rank: int) -> Item:
    """A flat tensor with leading dimensions of 1."""
    shape = (1,) * (rank - 1) + item.shape
    return Blocks(item.quant, shape, item.data) if isinstance(item, Blocks) else item.reshape(shape)
