"""Cuts a checkpoint into groups of tensors that each fit a bound on memory."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from crossrig.params.tensor import Tensor

_BYTES_A_TENSOR = 1024
"""A generous allowance for its name, its shape and the guards around it."""


class Part(NamedTuple):
    """A tensor, or a run of its values that has the same rank."""

    tensor: Tensor
    start: int
    shape: tuple[int, ...]

    def read(self) -> Tensor:
        return self.tensor.part(self.start, self.shape)


def footprint(tensor: Tensor) -> int:
    """What loading costs a device: the tensor in its file, and then as an output."""
    return tensor.stored_bytes + tensor.size * tensor.dtype.itemsize + _BYTES_A_TENSOR


def split(tensors: Iterable[Tensor], limit: int) -> Iterator[list[Part]]:
    """Each group is of one dtype and rank, so a loader that lacks others can still be checked."""
    alike = defaultdict(list)
    for tensor in tensors:
        alike[tensor.type_name, len(tensor.shape)].append(tensor)
    for members in alike.values():
        group: list[Part] = []
        used = 0
        for tensor in members:
            if footprint(tensor) > limit and tensor.size > 1:
                yield from ([part] for part in _slices(tensor, limit))
                continue
            if group and used + footprint(tensor) > limit:
                yield group
                group, used = [], 0
            group.append(Part(tensor, 0, tensor.shape))
            used += footprint(tensor)
        if group:
            yield group


def _slices(tensor: Tensor, limit: int) -> Iterator[Part]:
    block = tensor.quant.values if tensor.quant else 1
    most = max(1, tensor.size * limit // footprint(tensor) // block) * block
    row = math.prod(tensor.shape[1:])
    if 1 < row <= most:
        for start, stop in tensor.ranges(most // row * row):
            yield Part(tensor, start, ((stop - start) // row, *tensor.shape[1:]))
    else:
        for start, stop in tensor.ranges(most):
            yield Part(tensor, start, (1,) * (len(tensor.shape) - 1) + (stop - start,))
