"""Trials that leave no value out: all of a narrow input's, and all of a conversion's ties.

There are too many to send and judge one by one. So they go as stacks, which the shim runs row by
row. `telling_rows` then picks the few rows of a stack that are judged as any other trial is.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from crossrig.cases.compare import EXACT, differing, is_float
from crossrig.core.dtypes import Array
from crossrig.suites.functions.conversions import telling_inputs
from crossrig.suites.functions.inputs import FLOAT_LIMITS, INTEGER_LIMITS, ROUNDING, Inputs
from crossrig.suites.functions.sizes import Sizes
from crossrig.suites.functions.trial import Trial, TrialResult, Values, distance, shape_of
from crossrig.suites.functions.values import Leaf

EVERY_VALUE, EVERY_PAIR = "every value", "every pair"

_LENGTH = 67
"""Of a buffer in one row: a block of 64, and a tail."""
_STACK_ROWS, _STACK_BYTES = 1 << 14, 1 << 22
_SWEEP_BYTES = 1 << 26
_MOST_LASTING_ROWS = 1024
"""For a chain that makes a handle and does not free it."""
_MOST_LEAVES = 8
_ORDINARY = 2**-8, 8
"""The magnitudes of 16-bit floats that other trials send too. A function may overflow beyond."""
_WORST, _SPREAD = 8, 24


def _sizes(inputs: Inputs, leaf: Leaf) -> Sizes | None:
    names = inputs.rules.names
    length = 1 if leaf.scalar else _LENGTH if len(names) == 1 else 9
    for count in (length, 1):
        sizes = inputs.rules.from_counts(dict.fromkeys(names, count))
        if sizes is not None and all(inputs.shapes(sizes)[leaf.name]):
            return sizes
    return None


def _stacks(
    inputs: Inputs, kind: str, category: str, sizes: Sizes, given: Values
) -> Iterator[Trial]:
    """`given` are flat arrays of one length, for leaves of one shape."""
    signature, (name, first) = inputs.signature, next(iter(given.items()))
    in_a_row = math.prod(inputs.shapes(sizes)[name])
    row_bytes = sum(
        x.type.size * math.prod(shape_of(signature, x, sizes)) for x in signature.variables
    )
    most_rows = _MOST_LASTING_ROWS if signature.lasting_steps else max(_SWEEP_BYTES // row_bytes, 1)
    rng = np.random.default_rng([inputs.seed, first.size])
    if first.size > most_rows * in_a_row:
        kept = np.sort(rng.choice(first.size, most_rows * in_a_row, replace=False))
        given = {key: values[kept] for key, values in given.items()}
    in_a_stack = in_a_row * min(_STACK_ROWS, max(_STACK_BYTES // row_bytes, 1))
    label = "/".join([inputs.spec.name, kind, ",".join(given)])
    label += "/extreme" * (category == FLOAT_LIMITS)
    for number, start in enumerate(range(0, given[name].size, in_a_stack), start=1):
        part = {key: values[start : start + in_a_stack] for key, values in given.items()}
        stack = inputs.stack(sizes, math.ceil(part[name].size / in_a_row), part, rng)
        yield replace(stack, id=f"{label}/{number}", category=category, swept=kind)


def _every_value(leaf: Leaf) -> Array:
    if not leaf.is_float:
        return np.arange(leaf.limits[0], leaf.limits[1] + 1).astype(leaf.dtype)
    values = np.arange(1 << leaf.bit_count).astype(f"u{leaf.dtype.itemsize}").view(leaf.dtype)
    return values[leaf.admits(values)]


def _of_one_leaf(inputs: Inputs, name: str) -> Iterator[Trial]:
    if (sizes := _sizes(inputs, inputs.leaves[name])) is None:
        return
    leaf = inputs.leaf(name, sizes)
    values = _every_value(leaf)
    if not leaf.is_float:
        yield from _stacks(inputs, EVERY_VALUE, INTEGER_LIMITS, sizes, {name: values})
        return
    with np.errstate(invalid="ignore"):
        magnitudes = np.abs(values.astype(np.float64))
    top = max(_ORDINARY[1], *(abs(end) for end in leaf.bound[:2] if math.isfinite(end)), 0)
    ordinary = (magnitudes >= _ORDINARY[0]) & (magnitudes <= top)
    yield from _stacks(inputs, EVERY_VALUE, "wide", sizes, {name: values[ordinary]})
    if inputs.spec.extremes is not False or inputs.conversion:
        yield from _stacks(inputs, EVERY_VALUE, FLOAT_LIMITS, sizes, {name: values[~ordinary]})


def _of_a_pair(inputs: Inputs, one: Leaf, other: Leaf) -> list[Trial]:
    sizes = _sizes(inputs, one)
    if sizes is None or inputs.shapes(sizes)[one.name] != inputs.shapes(sizes)[other.name]:
        return []
    grids = np.meshgrid(*(_every_value(inputs.leaf(each.name, sizes)) for each in (one, other)))
    given = {one.name: grids[0].reshape(-1), other.name: grids[1].reshape(-1)}
    return list(_stacks(inputs, EVERY_PAIR, INTEGER_LIMITS, sizes, given))


def _of_the_conversion(inputs: Inputs) -> Iterator[Trial]:
    if not (conversion := inputs.conversion):
        return
    leaf = inputs.leaves[conversion.input]
    has_them_all = leaf.bit_count <= 16 and "float" in conversion.target
    if not has_them_all and (sizes := _sizes(inputs, leaf)) is not None:
        values = telling_inputs(conversion, np.random.default_rng(inputs.seed)).view(leaf.dtype)
        values = values[inputs.leaf(leaf.name, sizes).admits(values)]
        yield from _stacks(inputs, ROUNDING, ROUNDING, sizes, {leaf.name: values})


def sweeps(inputs: Inputs) -> list[Trial]:
    narrow = [x for x in inputs.leaves.values() if x.bit_count <= 16 and not x.choices]
    is_pair = len(narrow) == 2 and all(x.bit_count <= 8 and not x.is_float for x in narrow)
    found = _of_a_pair(inputs, *narrow) if is_pair else []
    for leaf in () if found else narrow[:_MOST_LEAVES]:
        found += _of_one_leaf(inputs, leaf.name)
    return found + list(_of_the_conversion(inputs))


def spread(rows: Array) -> list[int]:
    """A few of them, with the first and the last."""
    places = np.linspace(0, rows.size - 1, min(rows.size, _SPREAD)).astype(int)
    return list(map(int, rows[places]))


def telling_rows(stack: Trial, actual: TrialResult, expected: TrialResult) -> list[int]:
    """Of the rows in which the two differ: the worst by two measures, and a sample of them all."""
    assert actual.outputs
    assert expected.outputs
    found = set[int]()
    for name in actual.outputs.keys() & expected.outputs.keys():
        got, wanted = (
            each[name].reshape(stack.rows, -1) for each in (actual.outputs, expected.outputs)
        )
        gaps = distance(got, wanted)
        wrong = differing(got, wanted, EXACT) if is_float(wanted.dtype) else gaps > 0
        undefined = (expected.undefined or {}).get(name, np.False_)
        wrong &= ~np.broadcast_to(undefined, expected.outputs[name].shape).reshape(wrong.shape)
        if not (rows := np.flatnonzero(wrong.any(axis=1))).size:
            continue
        found.update(spread(rows))
        sizes = np.abs(wanted.astype(np.float64))
        finite = np.isfinite(sizes)
        usual = np.median(sizes[finite]) if finite.any() else 0
        for floor in (np.finfo(np.float64).tiny, usual):
            errors = np.where(wrong & finite, gaps / (sizes + floor), 0).max(axis=1)
            found.update(map(int, rows[np.argsort(-errors[rows], kind="stable")[:_WORST]]))
    return sorted(found)
