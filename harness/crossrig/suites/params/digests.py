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
from crossrig.calls.files import OnDisk, StoredFile
from crossrig.calls.wire import Reply
from crossrig.cases.case import compare_names
from crossrig.cases.compare import EXACT, differing, show, without_leading_ones
from crossrig.core import dtypes
from crossrig.core.dtypes import Array, DType
from crossrig.core.errors import CallError
from crossrig.diagnosis import causes
from crossrig.diagnosis.causes import Observation
from crossrig.diagnosis.dialect_hints import widening_lines
from crossrig.diagnosis.score_hypotheses import best_hypothesis
from crossrig.params.quants import FIELDS
from crossrig.params.tensor import Tensor, quoted
from crossrig.suites.params.blocks import block_cause, in_order, settle, settle_fields
from crossrig_devices.targets import ByteOrder

BLOCK_BYTES = 1 << 16
"""As in c/runner/digest.c."""
_BLOCKS_A_FETCH = 256
_BLOCKS_A_READ = 32


class Problem(NamedTuple):
    message: str
    cause: causes.Cause = causes.UNKNOWN
    dialect: tuple[str, ...] = ()
    """The lines under which it would be none."""


@dataclass
class _Suspect:
    """A tensor with blocks whose digests differ."""

    output: int
    tensor: Tensor
    dequantised: bool
    crcs: Array
    blocks: list[int]
    """Those not yet looked at."""
    stored: Tensor
    """As the file has it."""


@dataclass
class DigestComparison:
    """One file in the device's store, and the export that loads it."""

    lib: Library
    order: ByteOrder
    export: str
    file: StoredFile | OnDisk
    keeps_rank: bool = True
    named: bool = True
    """False for a file of one tensor with no name. Any name will then do."""
    loads_as: tuple[tuple[str, str], ...] = ()

    def failures(self, tensors: Sequence[Tensor]) -> dict[str, Problem]:
        """What is wrong, by tensor. Raises the call's error if the file does not load."""
        reply = self._call("crossrig.digest")
        if not self.named and len(reply.names) == 1:
            reply = reply._replace(names=[tensors[0].name])
        names = [tensor.name for tensor in tensors]
        if mismatch := compare_names(reply.names, names):
            return dict.fromkeys(names, Problem(mismatch.message, causes.WRONG_OUTPUTS))
        outputs = {name: at for at, name in enumerate(reply.names)}
        failures, suspects = {}, []
        for tensor in tensors:
            output = outputs[tensor.name]
            dtype, shape, crcs = _unpack(reply.arrays[output])
            expected = self._as_loaded(tensor, dtype, shape)
            is_alike = without_leading_ones(shape) == without_leading_ones(expected.shape)
            if is_alike and not self.keeps_rank:
                shape = expected.shape
            if dtype is None or dtype != expected.dtype or shape != expected.shape:
                failures[tensor.name] = Problem(
                    f"tensor {quoted(tensor.name)} is {dtype or 'an unknown dtype'} of shape "
                    f"{shape}, expected {expected.dtype} of shape {expected.shape}",
                    causes.WRONG_SHAPE if str(dtype) == str(expected.dtype) else causes.WRONG_DTYPE,
                    () if dtype is None or tensor.quant else widening_lines(tensor.dtype, dtype),
                )
            elif blocks := np.flatnonzero(crcs != list(self._crcs(expected))).tolist():
                dequantised = bool(tensor.quant) and dtype == tensor.dtype
                suspects.append(_Suspect(output, expected, dequantised, crcs, blocks, tensor))
        return failures | self._examine(suspects)

    def _call(self, built_in: str, *args: Array) -> Reply:
        (reply,) = self.lib.replies([(built_in, (self.export, *args, self.file))])
        if reply.error:
            raise reply.error
        return reply

    def _as_loaded(self, tensor: Tensor, dtype: DType | None, shape: tuple[int, ...]) -> Tensor:
        """A loader may dequantise, or hand over the blocks as bytes in any shape."""
        quant = tensor.quant
        if dtype is not None and (tensor.type_name, dtype.name) in self.loads_as:
            return tensor.widened(dtype)
        if not quant or dtype != np.uint8:
            return tensor.dequantised()

        def read(offset: int, size: int) -> Array:
            first, last = offset // quant.bytes, -(-(offset + size) // quant.bytes)
            data = self._blocks(tensor, first, last)
            return data[offset % quant.bytes :][:size]

        if math.prod(shape) != tensor.stored_bytes:
            shape = (tensor.stored_bytes,)
        return dataclasses.replace(tensor, dtype=dtype, shape=shape, read=read, quant=None)

    def _blocks(self, tensor: Tensor, first: int, last: int) -> Array:
        """A quantised tensor's, in the device's order."""
        assert tensor.quant
        values = tensor.quant.values
        data = tensor.stored(first * values, last * values, tensor.byteorder)
        return in_order(tensor.quant, data, tensor.byteorder, self.order)

    def _by_fields(
        self, suspect: _Suspect, start: int, actual: Array
    ) -> tuple[Array, causes.Cause | None]:
        """Looks at the whole quantised blocks among the values or bytes from `start` on.

        Gives them back with what the format leaves open made as expected, and any cause that fits.
        """
        if not (quant := suspect.stored.quant):
            return actual, None
        unit = quant.values if suspect.dequantised else quant.bytes
        first, last = -(-start // unit), (start + actual.size) // unit
        if first >= last:
            return actual, None
        blocks = self._blocks(suspect.stored, first, last)
        whole = actual[first * unit - start : last * unit - start]
        loose = [field for field in FIELDS.get(quant.name, ()) if not field.agreed]
        is_open = loose and self.order == "big" and not suspect.dequantised
        if is_open and np.array_equal(settle_fields(quant, whole, blocks), blocks):
            expected = suspect.tensor.values(start, start + actual.size)
            place = np.arange(start, start + actual.size) % unit - loose[0].at
            return np.where((place >= 0) & (place < loose[0].size), expected, actual), None
        found = block_cause(quant, blocks, self.order, whole)
        return actual, found[0] if found else None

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
        actual, cause = self._by_fields(suspect, start, actual)
        settled = settle(actual, expected) if suspect.dequantised else actual
        is_widened = not suspect.stored.quant and tensor.dtype != suspect.stored.dtype
        wrong = differing(settled, expected, EXACT if is_widened else None)
        if not wrong.any():
            return None
        at = int(wrong.argmax())
        index = [int(each) for each in np.unravel_index(start + at, tensor.shape)]
        hypothesis = best_hypothesis([Observation(expected, actual, wrong)], complete=True)
        return Problem(
            f"{what} is wrong in {len(suspect.blocks):,} of its {suspect.crcs.size:,} blocks of "
            f"64 KiB: at {index} it has {show(actual, (at,))}, expected {show(expected, (at,))}",
            cause or (hypothesis.cause if hypothesis else causes.UNKNOWN),
        )


def _unpack(summary: Array) -> tuple[DType | None, tuple[int, ...], Array]:
    code, bits, lanes, rank = summary[:4].tolist()
    shape = (*summary[4 : 4 + rank].tolist(), *([] if lanes == 1 else [lanes]))
    return dtypes.BY_CODE.get((code, bits)), shape, summary[4 + rank :]
