"""Shapes whose dimensions may be unknown until a model runs."""

import math
from collections.abc import Sequence
from typing import TypeAlias

from crossrig.core.errors import BuildError, InputError

MAX_RANK = 16
"""CRM_MAX_RANK in models/c/graph.h."""


class ModelError(BuildError, InputError):
    """A model cannot be built as it stands."""


class Unknown:
    """A dimension with no name. Two are known to be equal only if they are one object."""

    def __repr__(self) -> str:
        return "Any"

    def __reduce__(self) -> str | tuple[type["Unknown"], tuple[()]]:
        return "Any" if self is Any else (Unknown, ())


Any = Unknown()
"""A dimension of any size, chosen anew for each run and each place where it is written."""

Dim: TypeAlias = int | str | Unknown
Dims: TypeAlias = tuple[Dim, ...]
Shape: TypeAlias = Dims | None
"""None where not even the rank is known, which only ONNX and computed lists of axes lead to."""


def show(shape: Sequence[Dim] | None) -> str:
    if shape is None:
        return "(...)"
    return f"({', '.join(map(str, shape))}{',' if len(shape) == 1 else ''})"


def unknowns(rank: int) -> Dims:
    return tuple(Unknown() for _ in range(rank))


def differ(a: Dim, b: Dim) -> bool:
    """True only where that is certain."""
    return isinstance(a, int) and isinstance(b, int) and a != b


def product(dims: Sequence[Dim]) -> Dim:
    sizes = [dim for dim in dims if isinstance(dim, int)]
    dynamic = [dim for dim in dims if not isinstance(dim, int)]
    if not dynamic or 0 in sizes:
        return math.prod(sizes)
    return dynamic[0] if len(dynamic) == 1 and math.prod(sizes) == 1 else Unknown()


def _broadcast_dims(dims: set[Dim]) -> Dim | None:
    dims.discard(1)
    sizes = [dim for dim in dims if isinstance(dim, int)]
    if sizes:
        # A dynamic dimension must then turn out to be this size or 1, which the device checks.
        return sizes[0] if len(sizes) == 1 else None
    return Unknown() if len(dims) > 1 else next(iter(dims), 1)


def broadcast(*shapes: Shape) -> Shape:
    known = [shape for shape in shapes if shape is not None]
    result = []
    for back in range(max(map(len, known), default=0), 0, -1):
        dim = _broadcast_dims({shape[-back] for shape in known if len(shape) >= back})
        if dim is None:
            *rest, last = map(show, shapes)
            raise ModelError(f"shapes {', '.join(rest)} and {last} do not broadcast")
        result.append(dim)
    return tuple(result) if len(known) == len(shapes) else None


def check_broadcasts_to(shape: Shape, target: Shape) -> None:
    """For an operand that may be repeated to fit `target`, but may not make it grow."""
    if shape is None or target is None:
        return
    pairs = zip(reversed(shape), reversed(target), strict=False)
    if len(shape) > len(target) or any(dim != 1 and differ(dim, to) for dim, to in pairs):
        raise ModelError(f"shape {show(shape)} does not broadcast to {show(target)}")
