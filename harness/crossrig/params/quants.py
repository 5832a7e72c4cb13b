"""GGUF's quantised blocks. The `gguf` package says what they mean."""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from crossrig.core.dtypes import Array
from crossrig.core.errors import FormatError


class BlockField(NamedTuple):
    """Numbers in a block that are wider than a byte, and so have a byte order."""

    name: str
    """As ggml calls it."""
    at: int
    size: int = 2
    """In bytes. Each number takes two."""
    scale: bool = True
    """Whether it is a float16."""
    agreed: bool = True
    """False if ggml declares it in one width and reads it in another. Then nothing says how it
    lies in a big-endian file."""


def _words(name: str, at: int, size: int, *, agreed: bool = True) -> BlockField:
    return BlockField(name, at, size, scale=False, agreed=agreed)


_D = BlockField("d", 0)
FIELDS: dict[str, tuple[BlockField, ...]] = {
    "Q4_0": (_D,),
    "Q8_0": (_D,),
    "Q4_K": (_D, BlockField("dmin", 2)),
    "Q6_K": (BlockField("d", 208),),
    "Q4_1": (_D, BlockField("m", 2)),
    "Q5_0": (_D, _words("qh", 2, 4, agreed=False)),
    "Q5_1": (_D, BlockField("m", 2), _words("qh", 4, 4, agreed=False)),
    "Q2_K": (BlockField("d", 80), BlockField("dmin", 82)),
    "Q3_K": (BlockField("d", 108),),
    "Q5_K": (_D, BlockField("dmin", 2)),
    "IQ1_S": (_D, _words("qh", 34, 16)),
    "IQ1_M": (_words("scales", 48, 8, agreed=False),),
    "IQ2_XXS": (_D, _words("qs", 2, 64, agreed=False)),
    "IQ2_XS": (_D, _words("qs", 2, 64)),
    "IQ2_S": (_D,),
    "IQ3_XXS": (_D, _words("qs", 66, 32, agreed=False)),
    "IQ3_S": (_D,),
    "IQ4_NL": (_D,),
    "IQ4_XS": (_D, _words("scales_h", 2, 2)),
    "TQ1_0": (BlockField("d", 52),),
    "TQ2_0": (BlockField("d", 64),),
    "MXFP4": (),
    "NVFP4": (),
    "Q1_0": (_D,),
    "Q2_0": (_D,),
}
"""For every type that can be dequantised."""

OWN_LEVELS = {"Q1_0": (-1, 1), "Q2_0": (-1, 0, 1, 2)}
"""ggml's types that the `gguf` package cannot dequantise. A block is a float16 scale, and then a
code for each value, from the low bits up. The value is the scale times that code's level."""


def has_big_endian_form(name: str) -> bool:
    return name in FIELDS and all(field.agreed for field in FIELDS[name])


@dataclass(frozen=True)
class Quant:
    name: str
    code: int
    values: int
    bytes: int
    """Of one block, like `values`."""

    def swap(self, data: Array) -> Array:
        """Changes the byte order of whole blocks, in place."""
        if not has_big_endian_form(self.name):
            raise FormatError(f"{self.name} has no big-endian form that its readers agree on")
        return self.swap_fields(data, *FIELDS[self.name])

    def swap_fields(self, data: Array, *fields: BlockField, unit: int = 2) -> Array:
        blocks = data.reshape(-1, self.bytes)
        for field in fields:
            places = np.arange(field.at, field.at + field.size)
            blocks[:, places] = blocks[:, places.reshape(-1, unit)[:, ::-1].ravel()]
        return data

    def dequantise(self, data: Array) -> Array:
        """Flat float32 values, from whole blocks in the host's order."""
        import gguf

        if not data.size:
            return np.empty(0, np.float32)
        if self.name in OWN_LEVELS:
            return self._from_levels(data.reshape(-1, self.bytes))
        try:
            with np.errstate(all="ignore"):  # a scale may be infinite
                values = gguf.dequantize(data.reshape(1, -1), gguf.GGMLQuantizationType(self.code))
        except NotImplementedError:
            raise FormatError(f"the gguf package cannot dequantise {self.name}") from None
        return values.reshape(-1)

    def _from_levels(self, blocks: Array) -> Array:
        levels = np.array(OWN_LEVELS[self.name], np.float32)
        shifts = np.arange(0, 8, levels.size.bit_length() - 1, dtype=np.uint8)
        codes = (blocks[:, 2:, None] >> shifts) % levels.size
        scales = blocks[:, :2].copy().view(np.float16).astype(np.float32)
        with np.errstate(all="ignore"):
            return np.asarray(levels[codes.reshape(len(blocks), -1)] * scales).reshape(-1)


@functools.cache
def all_quants() -> dict[int, Quant]:
    import gguf  # takes 0.2 s, which only quantised files should pay

    known = {
        int(kind): Quant(kind.name, int(kind), values, size)
        for kind, (values, size) in gguf.GGML_QUANT_SIZES.items()
        if values > 1
    }
    # As ggml has them. The package lags behind it, and gives Q8_1 another size.
    current = Quant("Q8_1", 9, 32, 36), Quant("Q1_0", 41, 128, 18), Quant("Q2_0", 42, 64, 18)
    return known | {quant.code: quant for quant in current}
