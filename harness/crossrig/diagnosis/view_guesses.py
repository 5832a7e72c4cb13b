"""Faults that are predicted by reading a view with the wrong strides or from the wrong place."""

from collections.abc import Callable, Iterator

import numpy as np

from crossrig.calls.views import View, dense_strides, places
from crossrig.core.dtypes import Array
from crossrig.diagnosis import causes
from crossrig.diagnosis.causes import Cause, Guess, Observation

_Strides = tuple[int, ...]
_Misreading = Callable[[View], tuple[_Strides, int]]
"""Gives the strides and the offset that are used in place of the view's."""


def _rows_from_shape(view: View) -> _Strides:
    return tuple(step * view.strides[-1] for step in dense_strides(view.shape))


def _zeros_as_dense(view: View) -> _Strides:
    pairs = zip(view.strides, dense_strides(view.shape), strict=True)
    return tuple(own or dense for own, dense in pairs)


_MISREADINGS: list[tuple[Cause, str, _Misreading]] = [
    (causes.OFFSET_IGNORED, "The offset is taken to be 0.", lambda v: (v.strides, 0)),
    (
        causes.OFFSET_IGNORED,
        "The offset is taken to count elements.",
        lambda v: (v.strides, v.offset * v.base.itemsize),
    ),
    (causes.NEGATIVE_STRIDE, "", lambda v: (tuple(map(abs, v.strides)), v.offset)),
    (causes.ZERO_STRIDE, "", lambda v: (_zeros_as_dense(v), v.offset)),
    (
        causes.ZERO_STRIDE,
        "The stride becomes 1.",
        lambda v: (tuple(s or 1 for s in v.strides), v.offset),
    ),
    (
        causes.STRIDES_IGNORED,
        "The view is read as a dense array.",
        lambda v: (dense_strides(v.shape), v.offset),
    ),
    (
        causes.STRIDES_IGNORED,
        "The view's byte_offset is ignored too.",
        lambda v: (dense_strides(v.shape), 0),
    ),
    (
        causes.STRIDES_IGNORED,
        "The last stride is taken to be 1.",
        lambda v: ((*v.strides[:-1], 1)[: len(v.shape)], v.offset),
    ),
    (
        causes.STRIDES_IGNORED,
        "Only the last stride is used, and the others are worked out from the shape.",
        lambda v: (_rows_from_shape(v), v.offset),
    ),
]


def _predicted(seen: Observation, indices: dict[int, Array]) -> Array:
    """The result, if those operands come from these places in their bases.

    What lies outside a base is unknown, so there the answer is taken as seen.
    """
    assert seen.compute
    operands, outside = list(seen.operands), np.zeros(seen.expected.shape, bool)
    for at, index in indices.items():
        view = seen.given[at]
        assert isinstance(view, View)
        outside |= (index < 0) | (index >= view.base.size)
        operands[at] = np.asarray(view.base.take(index, mode="clip")).astype(operands[at].dtype)
    return np.where(outside, seen.actual, seen.compute(operands))


def view_guesses(seen: Observation) -> Iterator[Guess]:
    views = {at: view for at, view in enumerate(seen.given) if isinstance(view, View)}
    # A dialect that tiles, or aligns at the first axis, has reshaped the operands.
    if not views or any(view.shape != seen.operands[at].shape for at, view in views.items()):
        return
    for cause, detail, misread in _MISREADINGS:
        indices = {at: places(view.shape, *misread(view)) for at, view in views.items()}
        # A misreading that lands mostly outside the base would fit anything.
        inside = [((i >= 0) & (i < views[at].base.size)).mean() for at, i in indices.items()]
        if min(inside) >= 0.5:
            yield Guess(cause, detail, _predicted(seen, indices))
    full = seen.expected.shape
    stretched = {
        at: places(full[len(full) - len(view.shape) :], view.strides, view.offset)
        for at, view in views.items()
    }
    if all(i.min() >= 0 and i.max() < views[at].base.size for at, i in stretched.items()):
        yield Guess(causes.UNIT_AXIS_STRIDE, "", _predicted(seen, stretched))
