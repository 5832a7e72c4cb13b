"""Compares what a device loads with a file's tensors, moving bytes only where digests differ.

The device sends a CRC-32 of each block of its own memory. The host works out the same from the
values, put into the device's byte order by NumPy.
"""

import dataclasses
import math
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from crossrig.calls.device import Library
from crossrig.calls.wire import Reply, StoredFile
from crossrig.cases.case import compare_named
from crossrig.cases.compare import differing, show
from crossrig.core import dtypes
from crossrig.core.dtypes import Array, DType
from crossrig.core.errors import CallError
from crossrig.diagnosis import causes
from crossrig.diagnosis.causes import Observation
from crossrig.diagnosis.score_hypotheses import best_hypothesis
from crossrig.params.tensor import Tensor, quoted
from crossrig.suites.params.expectations import settle
from crossrig_devices.targets import ByteOrder

BLOCK_BYTES = 1 << 16
"""As in c/runner/digest.c."""
_BLOCKS_A_FETCH = 256
_BLOCKS_A_READ = 32


class Problem(NamedTuple):
    message: str
    cause: causes.Cause = causes.UNKNOWN


@dataclass
class _Suspect:
    """A tensor with blocks whose digests differ."""

    output: int
    tensor: Tensor
    dequantised: bool
    crcs: Array
    blocks: list[int]
    """Those not yet looked at."""


@dataclass
class Comparison:
    """One file in the device's store, and the export that loads it."""

    lib: Library
    order: ByteOrder
    export: str
    file: StoredFile

    def failures(self, tensors: Sequence[Tensor]) -> dict[str, Problem]:
        """What is wrong, by tensor. Raises the call's error if the file does not load."""
        reply = self._call("crossrig.digest")
        if sorted(map(repr, reply.names)) != sorted(repr(tensor.name) for tensor in tensors):
            nothing = np.empty(0)
            names = {tensor.name: nothing for tensor in tensors}
            mismatch = compare_named(reply.names, [nothing] * len(reply.names), names)
            assert mismatch
            return dict.fromkeys(names, Problem(mismatch.message, causes.WRONG_OUTPUTS))
        outputs = {name: at for at, name in enumerate(reply.names)}
        failures, suspects = {}, []
        for tensor in tensors:
            output = outputs[tensor.name]
            dtype, shape, crcs = _unpack(reply.arrays[output])
            expected = self._as_loaded(tensor, dtype, shape)
            if dtype is None or dtype != expected.dtype or shape != expected.shape:
                failures[tensor.name] = Problem(
                    f"tensor {quoted(tensor.name)} is {dtype or 'an unknown dtype'} of shape "
                    f"{shape}, expected {expected.dtype} of shape {expected.shape}",
                    causes.WRONG_SHAPE if str(dtype) == str(expected.dtype) else causes.WRONG_DTYPE,
                )
            elif blocks := np.flatnonzero(crcs != list(self._crcs(expected))).tolist():
                dequantised = bool(tensor.quant) and dtype == tensor.dtype
                suspects.append(_Suspect(output, expected, dequantised, crcs, blocks))
        return failures | self._examine(suspects)

    def _call(self, built_in: str, *args: Array) -> Reply:
        (reply,) = self.lib.replies([(built_in, (self.export, *args, self.file))])
        if reply.error:
            raise reply.error
        return reply

    def _as_loaded(self, tensor: Tensor, dtype: DType | None, shape: tuple[int, ...]) -> Tensor:
        """A loader may dequantise, or hand over the blocks as bytes in any shape."""
        quant = tensor.quant
        if not quant or dtype != np.uint8:
            return tensor.dequantised()

        def read(offset: int, size: int) -> Array:
            first, last = offset // quant.bytes, -(-(offset + size) // quant.bytes)
            data = tensor.stored(first * quant.values, last * quant.values, self.order)
            return data[offset % quant.bytes :][:size]

        if math.prod(shape) != tensor.stored_bytes:
            shape = (tensor.stored_bytes,)
        return dataclasses.replace(tensor, dtype=dtype, shape=shape, read=read, quant=None)

    def _crcs(self, tensor: Tensor) -> Iterator[int]:
        for span in tensor.ranges(_BLOCKS_A_READ * BLOCK_BYTES // tensor.dtype.itemsize):
            data = tensor.stored(*span, self.order).data
            for at in range(0, len(data), BLOCK_BYTES):
                yield zlib.crc32(data[at : at + BLOCK_BYTES])

    def _examine(self, suspects: list[_Suspect]) -> dict[str, Problem]:
        """One block settles most. A dequantised tensor's may differ only in the signs of zeros."""
        failures = {}
        each = 1
        while suspects:
            picks = [(one, block) for one in suspects for block in one.blocks[:each]]
            picks = picks[:_BLOCKS_A_FETCH]
            pairs = np.array([(one.output, block) for one, block in picks], np.int64)
            try:
                fetched = self._call("crossrig.blocks", pairs).arrays
            except CallError:
                fetched = [np.empty(0, np.uint8)] * len(picks)
            for (one, block), data in zip(picks, fetched, strict=True):
                name = one.tensor.name
                if name not in failures and (problem := self._problem(one, block, data)):
                    failures[name] = problem
                del one.blocks[0]
            suspects = [one for one in suspects if one.blocks and one.tensor.name not in failures]
            each = max(1, _BLOCKS_A_FETCH // (len(suspects) or 1))
        return failures

    def _problem(self, suspect: _Suspect, block: int, data: Array) -> Problem | None:
        tensor, what = suspect.tensor, f"tensor {quoted(suspect.tensor.name)}"
        if not data.size or zlib.crc32(data.data) != suspect.crcs[block]:
            return Problem(f"{what} is wrong, and differs from one load to the next")
        start = block * BLOCK_BYTES // tensor.dtype.itemsize
        actual = dtypes.from_bytes(data, tensor.dtype, (-1,), self.order)
        expected = tensor.values(start, start + actual.size)
        wrong = differing(settle(actual, expected) if suspect.dequantised else actual, expected)
        if not wrong.any():
            return None
        at = int(wrong.argmax())
        index = [int(each) for each in np.unravel_index(start + at, tensor.shape)]
        hypothesis = best_hypothesis([Observation(expected, actual, wrong)], complete=True)
        return Problem(
            f"{what} is wrong in {len(suspect.blocks):,} of its {suspect.crcs.size:,} blocks of "
            f"64 KiB: at {index} it has {show(actual, (at,))}, expected {show(expected, (at,))}",
            hypothesis.cause if hypothesis else causes.UNKNOWN,
        )


def _unpack(summary: Array) -> tuple[DType | None, tuple[int, ...], Array]:
    code, bits, lanes, rank = summary[:4].tolist()
    shape = (*summary[4 : 4 + rank].tolist(), *([] if lanes == 1 else [lanes]))
    return dtypes.BY_CODE.get((code, bits)), shape, summary[4 + rank :]
