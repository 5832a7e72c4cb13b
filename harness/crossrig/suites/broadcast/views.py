"""Sends operands as views of a larger buffer, under the dialect `strides = true`."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from crossrig.calls.views import View, dense_strides, places
from crossrig.cases.case import Case, Topic
from crossrig.core.dtypes import Array
from crossrig.suites.broadcast.cases import KernelCases
from crossrig.suites.broadcast.expect import Computes
from crossrig.suites.broadcast.shapes import Pair, Shape

_Strides = tuple[int, ...]


def _spaced(shape: Shape, step: int = 1, row_gap: int = 0) -> _Strides:
    """Those of a slice that takes every `step`th element, of rows that are `row_gap` longer."""
    if not shape:
        return ()
    *outer, last = dense_strides((*shape[:-1], shape[-1] * step + row_gap))
    return *outer, last * step


def _in_order(shape: Shape, axes: Sequence[int]) -> _Strides:
    """Those of an array whose axes lie in memory in that order."""
    stored = dict(zip(axes, dense_strides(tuple(shape[axis] for axis in axes)), strict=True))
    return tuple(stored[axis] for axis in range(len(shape)))


def _scaled(strides: _Strides, axes: slice, factor: int) -> _Strides:
    chosen = range(len(strides))[axes]
    return tuple(step * factor if axis in chosen else step for axis, step in enumerate(strides))


def _repeating(shape: Shape, axes: slice) -> _Strides:
    chosen = range(len(shape))[axes]
    stored = tuple(1 if axis in chosen else extent for axis, extent in enumerate(shape))
    return _scaled(dense_strides(stored), axes, 0)


def _odd_unit_axes(shape: Shape) -> _Strides:
    """No element depends on the stride of an axis of length 1, so it may be anything."""
    pairs = zip(shape, dense_strides(shape), strict=True)
    return tuple(2 if extent == 1 else step for extent, step in pairs)


_FIRST, _LAST, _ALL = slice(0, 1), slice(-1, None), slice(None)


@dataclasses.dataclass(frozen=True)
class Arrangement:
    """A way to lay out an operand of any shape, so that it lasts while a case is shrunk."""

    category: str
    label: str
    strides: Callable[[Shape], _Strides]
    lead: int = 0
    """How many elements of the base come before the view's lowest."""
    tight: bool = False
    """Whether the base ends at the view's highest element, so that a longer read may meet a guard.

    Otherwise it has room for the likely misreadings, whose values then say which one it was.
    """

    @property
    def topic(self) -> Topic:
        return Topic(f"an operand that is a view ({self.category})", "strides=false")

    def view(self, array: Array) -> View:
        """Where a stride is 0, the view has only some of the array's values."""
        strides = self.strides(array.shape)
        index = places(array.shape, strides, 0)
        offset = self.lead - int(index.min(initial=0))
        size = offset + int(index.max(initial=0)) + 1
        if not self.tight:
            size = max(size, offset + array.size * max(map(abs, (1, *strides[-1:])))) + 64
        # The gaps hold the operand's own values in another order, which the op is sure to take.
        base = np.resize(np.roll(array.ravel()[::-1], 1), size)
        if array.size == 1 and array.dtype.kind != "b":
            base[:] = 2 if array.item() == 1 else 1
        elif array.size == 1:
            base[:] = not array.item()
        base[index + offset] = array
        return View(base, array.shape, strides, offset)


ARRANGEMENTS = (
    Arrangement("dense view", "", dense_strides),
    Arrangement("dense view", "unit axes", _odd_unit_axes),
    Arrangement("offset", "1", dense_strides, lead=1),
    Arrangement("offset", "19", dense_strides, lead=19, tight=True),
    Arrangement("sliced", "step 2", lambda shape: _spaced(shape, 2)),
    Arrangement("sliced", "step 3", lambda shape: _spaced(shape, 3, 1), lead=2, tight=True),
    Arrangement("sliced", "rows", lambda shape: _spaced(shape, 1, 3)),
    Arrangement("sliced", "first axis", lambda shape: _scaled(dense_strides(shape), _FIRST, 2)),
    Arrangement("transposed", "", lambda shape: _in_order(shape, range(len(shape))[::-1])),
    Arrangement(
        "transposed",
        "rolled",
        lambda shape: _in_order(shape, np.roll(range(len(shape)), 1).tolist()),
    ),
    Arrangement("reversed", "last", lambda shape: _scaled(dense_strides(shape), _LAST, -1)),
    Arrangement("reversed", "first", lambda shape: _scaled(dense_strides(shape), _FIRST, -1)),
    Arrangement("reversed", "all", lambda shape: _scaled(_spaced(shape, 2), _ALL, -1), tight=True),
    Arrangement("stride 0", "last", lambda shape: _repeating(shape, _LAST)),
    Arrangement("stride 0", "first", lambda shape: _repeating(shape, _FIRST)),
    Arrangement("stride 0", "all", lambda shape: _repeating(shape, _ALL), lead=1),
)

_PAIRS: tuple[Pair, ...] = (
    *(((n,), (n,)) for n in (2, 7, 16, 67, 259)),
    *((shape, shape) for shape in [(), (4, 4), (5, 19), (19, 3), (3, 4, 5), (2, 3, 2, 5)]),
    ((19,), (1,)),
    ((5, 19), (19,)),
    ((5, 19), (5, 1)),
    ((5, 1), (1, 7)),
    ((3, 1, 5), (3, 4, 1)),
    ((0, 3), (0, 3)),
)
_LARGE: tuple[Pair, ...] = (((2, 33001), (2, 33001)),)
"""Its strides, and not only its size, pass 16 bits."""
_FOR_LARGE = ("step 2", "last")


def _case(
    kernel: KernelCases, operands: tuple[Array, ...], sides: Sequence[int], how: Arrangement
) -> Case | None:
    """The operands at `sides` go as views."""
    label = "/".join(filter(None, [how.label, "operand " + ",".join(map(str, sides))]))
    if not (fitted := kernel.plain_case(how.category, operands, label)):
        return None
    given = [how.view(x) if at in sides else x for at, x in enumerate(fitted.operands)]
    case = kernel.plain_case(how.category, tuple(map(np.asarray, given)), label)
    if not case:
        return None
    assert isinstance(case.expect, Computes)

    def rebuild(source: Mapping[str, Array]) -> Case:
        kernel.rebuild(source)  # It raises if the dialect leaves them out.
        if smaller := _case(kernel, tuple(source.values()), sides, how):
            return smaller
        raise ValueError("these operands have no answer")

    case.id, case.rebuild = fitted.id, rebuild
    case.args = case.expect.given = tuple(given)
    case.covers = (how.topic,)
    return case


def view_cases(kernel: KernelCases) -> Iterator[Case]:
    """Each operand alone is a view, and then all are, in each arrangement that its shape shows."""
    every = tuple(range(kernel.op.arity))
    choices = list(dict.fromkeys([*((side,) for side in every), every]))
    seen: set[object] = set()
    for operands in kernel.ordinary_operands(_PAIRS + _LARGE):
        is_large = math.prod(operands[0].shape) > 10_000
        for how in ARRANGEMENTS:
            if is_large and how.label not in _FOR_LARGE:
                continue
            for sides in choices[-1:] if is_large else choices:
                shapes = tuple(operand.shape for operand in operands)
                key = shapes, sides, how.lead, *(how.strides(shapes[side]) for side in sides)
                if key not in seen and (case := _case(kernel, operands, sides, how)):
                    seen.add(key)
                    yield case
