"""Cuts a checkpoint into groups of tensors that each fit a bound on memory."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from crossrig.core.sequences import runs_within
from crossrig.params.base import ParamFile
from crossrig.params.tensor import Tensor

_BYTES_A_TENSOR = 1024
"""A generous allowance for its name, its shape and the guards around it."""


class TensorPiece(NamedTuple):
    """A tensor, or a run of its values that has the same rank."""

    tensor: Tensor
    start: int
    shape: tuple[int, ...]

    def read(self) -> Tensor:
        return self.tensor.part(self.start, self.shape)


def footprint(tensor: Tensor) -> int:
    """What loading costs a device: the tensor in its file, and then as an output."""
    return tensor.stored_bytes + tensor.size * tensor.dtype.itemsize + _BYTES_A_TENSOR


def sections(file: ParamFile, limit: int) -> list[ParamFile]:
    """Each has shards, among which a run of tensors from a larger file has no path."""
    shards = []
    for shard in file.shards or [file]:
        runs = list(runs_within(shard.tensors, footprint, limit))
        shards += [replace(shard, tensors=run, path=None) for run in runs] if runs[1:] else [shard]
    return [
        replace(file, tensors=[tensor for shard in run for tensor in shard.tensors], shards=run)
        for run in runs_within(shards, lambda shard: sum(map(footprint, shard.tensors)), limit)
    ]


def split(tensors: Iterable[Tensor], limit: int) -> Iterator[list[TensorPiece]]:
    """Each group is of one dtype and rank, so a loader that lacks others can still be checked."""
    alike = defaultdict(list)
    for tensor in tensors:
        alike[tensor.type_name, len(tensor.shape)].append(tensor)
    for members in alike.values():
        for run in runs_within(members, footprint, limit):
            if footprint(run[0]) > limit and run[0].size > 1:
                yield from ([part] for part in _slices(run[0], limit))
            else:
                yield [TensorPiece(tensor, 0, tensor.shape) for tensor in run]


def _slices(tensor: Tensor, limit: int) -> Iterator[TensorPiece]:
    block = tensor.quant.values if tensor.quant else 1
    most = max(1, tensor.size * limit // footprint(tensor) // block) * block
    row = math.prod(tensor.shape[1:])
    if 1 < row <= most:
        for start, stop in tensor.ranges(most // row * row):
            yield TensorPiece(tensor, start, ((stop - start) // row, *tensor.shape[1:]))
    else:
        for start, stop in tensor.ranges(most):
            yield TensorPiece(tensor, start, (1,) * (len(tensor.shape) - 1) + (stop - start,))
