"""GGUF's quantised blocks. The `gguf` package says what they mean."""

import functools
from dataclasses import dataclass

import numpy as np

from crossrig.core.dtypes import Array
from crossrig.core.errors import FormatError

SCALES_AT = {"Q4_0": (0,), "Q8_0": (0,), "Q4_K": (0, 2), "Q6_K": (208,), "MXFP4": (), "NVFP4": ()}
"""Where the float16 scales lie, for the types that have a big-endian form."""


@dataclass(frozen=True)
class Quant:
    name: str
    code: int
    values: int
    bytes: int
    """Of one block, like `values`."""

    def swap(self, data: Array) -> Array:
        """Changes the byte order of whole blocks, in place."""
        if self.name not in SCALES_AT:
            raise FormatError(f"{self.name} has no big-endian form. {', '.join(SCALES_AT)} do.")
        blocks = data.reshape(-1, self.bytes)
        for at in SCALES_AT[self.name]:
            blocks[:, [at, at + 1]] = blocks[:, [at + 1, at]]
        return data

    def dequantise(self, data: Array) -> Array:
        """Flat float32 values, from whole blocks in the host's order."""
        import gguf

        if not data.size:
            return np.empty(0, np.float32)
        try:
            with np.errstate(all="ignore"):  # a scale may be infinite
                values = gguf.dequantize(data.reshape(1, -1), gguf.GGMLQuantizationType(self.code))
        except NotImplementedError:
            raise FormatError(f"the gguf package cannot dequantise {self.name}") from None
        return values.reshape(-1)


@functools.cache
def all_quants() -> dict[int, Quant]:
    import gguf  # takes 0.2 s, which only quantised files should pay

    return {
        int(kind): Quant(kind.name, int(kind), values, size)
        for kind, (values, size) in gguf.GGML_QUANT_SIZES.items()
        if values > 1
    }
