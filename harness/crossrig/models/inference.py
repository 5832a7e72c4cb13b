"""The shape of each op's result, as far as it is known at build time.

Each rule takes the op's operands in order and its attributes by name. It raises ModelError for
what is sure to fail, and leaves what may fail to the device.
"""

from collections.abc import Sequence

from crossrig.models.shapes import (
    MAX_RANK,
    Dim,
    Dims,
    ModelError,
    Shape,
    Unknown,
    broadcast,
    check_broadcasts_to,
    differ,
    product,
    show,
    unknowns,
)
from crossrig.models.values import Value


def _length(value: Value) -> int | None:
    """Of an operand that lists sizes or axes."""
    if value.dims is None:
        return None
    length = product(value.dims)
    if len(value.dims) > 1 or (isinstance(length, int) and length > MAX_RANK):
        raise ModelError(
            f"an operand of shape {show(value.dims)} must list at most {MAX_RANK} integers"
        )
    return length if isinstance(length, int) else None


def _integers(value: Value) -> list[int] | None:
    if _length(value) == 0:
        return []
    if value.data is None:
        return None
    value.fixed = True
    return [int(each) for each in value.data.reshape(-1)]


def _axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ModelError(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def _axes(given: Sequence[int], rank: int) -> list[int]:
    axes = [_axis(axis, rank) for axis in given]
    if len(set(axes)) < len(axes):
        raise ModelError(f"an axis is listed twice in {list(given)}")
    return axes


def _of_rank(dims: Dims, sign: int, listed: Value) -> Shape:
    """The shape after an unknown choice of axes is added or removed."""
    length = _length(listed)
    return None if length is None else unknowns(len(dims) + sign * length)


def elementwise(*operands: Value, **_: object) -> Shape:
    return broadcast(*(operand.dims for operand in operands))


def like_first(first: Value, *others: Value) -> Shape:
    for other in others:
        check_broadcasts_to(other.dims, first.dims)
    return first.dims


def softmax(data: Value, *, axis: int, **_: object) -> Shape:
    if data.dims is not None:
        _axis(axis, len(data.dims))
    return data.dims


def shape(data: Value, *, start: int, end: int) -> Shape:
    return (Unknown() if data.dims is None else len(data.dims[start:end]),)


def expand(data: Value, sizes: Value) -> Shape:
    if (known := _integers(sizes)) is None:
        return broadcast(data.dims, _of_rank((), 1, sizes))
    if min(known, default=0) < 0:
        raise ModelError(f"cannot expand to {show(known)}")
    return broadcast(data.dims, tuple(known))


def reshape(data: Value, sizes: Value, *, allowzero: int) -> Shape:
    if (known := _integers(sizes)) is None:
        return _of_rank((), 1, sizes)
    impossible = ModelError(f"cannot reshape {show(data.dims)} to {show(known)}")
    source = unknowns(len(known)) if data.dims is None else data.dims
    copied = [] if allowzero else [axis for axis, size in enumerate(known) if size == 0]
    if known.count(-1) > 1 or min(known, default=0) < -1 or max(copied, default=-1) >= len(source):
        raise impossible
    dims = [source[axis] if axis in copied else size for axis, size in enumerate(known)]
    total = Unknown() if data.dims is None else product(data.dims)
    if -1 in dims:
        rest = product([dim for dim in dims if dim != -1])
        if rest == 0:
            raise impossible
        exact = isinstance(total, int) and isinstance(rest, int)
        dims[dims.index(-1)] = total // rest if exact else Unknown()  # type: ignore[operator]
    if differ(product(dims), total):
        raise impossible
    return tuple(dims)


def flatten(data: Value, *, axis: int) -> Shape:
    if data.dims is None:
        return unknowns(2)
    if axis != len(data.dims):
        axis = _axis(axis, len(data.dims))
    return product(data.dims[:axis]), product(data.dims[axis:])


def squeeze(data: Value, axes: Value | None) -> Shape:
    if data.dims is None:
        return None
    if axes is None:
        static = all(isinstance(dim, int) for dim in data.dims)
        return tuple(dim for dim in data.dims if dim != 1) if static else None
    if (known := _integers(axes)) is None:
        return _of_rank(data.dims, -1, axes)
    dropped = _axes(known, len(data.dims))
    for axis in dropped:
        if differ(data.dims[axis], 1):
            raise ModelError(f"axis {axis} of {show(data.dims)} is not 1")
    return tuple(dim for axis, dim in enumerate(data.dims) if axis not in dropped)


def unsqueeze(data: Value, axes: Value) -> Shape:
    if data.dims is None:
        return None
    if (known := _integers(axes)) is None:
        return _of_rank(data.dims, 1, axes)
    dims = list(data.dims)
    for axis in sorted(_axes(known, len(dims) + len(known))):
        dims.insert(axis, 1)
    return tuple(dims)


def transpose(data: Value, perm: Value | None) -> Shape:
    if perm is None:
        return None if data.dims is None else data.dims[::-1]
    if data.dims is None or (known := _integers(perm)) is None:
        return _of_rank((), 1, perm)
    if len(known) != len(data.dims):
        raise ModelError(f"perm has {len(known)} axes, but the shape is {show(data.dims)}")
    return tuple(data.dims[axis] for axis in _axes(known, len(known)))


def _sliced(size: int, start: int, end: int, step: int) -> int:
    # Unlike Python, ONNX starts a backward slice at 0 where `start` lies before that.
    return len(range(*slice(max(start, -size), end, step).indices(size)))


def slice_(
    data: Value, starts: Value, ends: Value, axes: Value | None, steps: Value | None
) -> Shape:
    lengths = {_length(each) for each in (starts, ends, axes, steps) if each is not None} - {None}
    if len(lengths) > 1:
        raise ModelError("starts, ends, axes and steps differ in length")
    if data.dims is None:
        return None
    count = next(iter(lengths), None)
    chosen = None if count is None else range(count) if axes is None else _integers(axes)
    if chosen is None:
        return unknowns(len(data.dims))
    first, last = _integers(starts), _integers(ends)
    strides = [1] * len(chosen) if steps is None else _integers(steps)
    if strides and 0 in strides:
        raise ModelError("a step is 0")
    dims = list(data.dims)
    for i, axis in enumerate(_axes(chosen, len(dims))):
        if isinstance(size := dims[axis], int) and first and last and strides:
            dims[axis] = _sliced(size, first[i], last[i], strides[i])
        else:
            dims[axis] = Unknown()
    return tuple(dims)


def gather(data: Value, indices: Value, *, axis: int) -> Shape:
    if data.dims is None or indices.dims is None:
        return None
    axis = _axis(axis, len(data.dims))
    return data.dims[:axis] + indices.dims + data.dims[axis + 1 :]


def concat(*parts: Value, axis: int) -> Shape:
    known = [part.dims for part in parts if part.dims is not None]
    if not known:
        return None
    dims = list(known[0])
    along = _axis(axis, len(dims))
    for other in known[1:]:
        across = [(i, dim) for i, dim in enumerate(other) if i != along]
        if len(other) != len(dims) or any(differ(dims[i], dim) for i, dim in across):
            raise ModelError(
                f"shapes {show(dims)} and {show(other)} cannot be joined along axis {along}"
            )
        for i, dim in across:
            dims[i] = dim if isinstance(dim, int) else dims[i]
    sizes = [size for shape in known if isinstance(size := shape[along], int)]
    dims[along] = sum(sizes) if len(sizes) == len(parts) else Unknown()
    return tuple(dims)


def reduce(data: Value, axes: Value | None, *, keepdims: int, noop_with_empty_axes: int) -> Shape:
    known = [] if axes is None else _integers(axes)
    if known == [] and noop_with_empty_axes:
        return data.dims
    if data.dims is None:
        return () if known == [] and not keepdims else None
    if axes is not None and known is None:
        return unknowns(len(data.dims)) if keepdims else _of_rank(data.dims, -1, axes)
    chosen = _axes(known or range(len(data.dims)), len(data.dims))
    if keepdims:
        return tuple(1 if axis in chosen else dim for axis, dim in enumerate(data.dims))
    return tuple(dim for axis, dim in enumerate(data.dims) if axis not in chosen)


def _matrix_product(a: Shape, b: Shape) -> Shape:
    if a is None or b is None:
        return None
    impossible = ModelError(f"shapes {show(a)} and {show(b)} cannot be multiplied")
    if not a or not b or differ(a[-1], b[-2:][0]):
        raise impossible
    try:
        batch = broadcast(a[:-2], b[:-2]) or ()
    except ModelError:
        raise impossible from None
    columns: tuple[Dim, ...] = b[-1:] if len(b) > 1 else ()
    return batch + a[-2:-1] + columns


def matmul(a: Value, b: Value) -> Shape:
    return _matrix_product(a.dims, b.dims)


def gemm(a: Value, b: Value, c: Value | None, *, transA: int, transB: int, **_: object) -> Shape:
    def oriented(dims: Shape, transposed: int) -> Shape:
        return dims[:-2] + dims[-2:][::-1] if dims and transposed else dims

    if b.dims is not None and len(b.dims) != 2:
        raise ModelError(f"B has shape {show(b.dims)}, but must be a matrix")
    dims = _matrix_product(oriented(a.dims, transA), oriented(b.dims, transB))
    if c is not None:
        check_broadcasts_to(c.dims, dims)
    return dims
