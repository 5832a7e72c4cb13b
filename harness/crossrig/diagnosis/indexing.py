"""Tests whether a kernel reads the wrong elements, by making all of an operand's alike."""

import math
from collections.abc import Callable, Collection, Sequence

import numpy as np

from crossrig.cases.case import Case, FailedCall
from crossrig.cases.compare import differing, libm_tolerance
from crossrig.core.dtypes import Array
from crossrig.core.sequences import evenly_spaced
from crossrig.diagnosis.causes import Observation
from crossrig.diagnosis.explain import observe

_TRIED = 4
_MOST_COMBINATIONS = 2**20


def _at_first_wrong(seen: Observation, array: Array) -> Array:
    return np.asarray(np.broadcast_to(array, seen.wrong.shape).flat[int(seen.wrong.argmax())])


def _other_elements_give_it(seen: Observation) -> bool:
    """Whether the first wrong value is the right result for some elements of the operands."""
    assert seen.compute is not None
    every = [each.ravel() for each in seen.operands]
    right = [_at_first_wrong(seen, each) for each in seen.operands]
    choices = [[*right[:at], every[at], *right[at + 1 :]] for at in range(len(every))]
    if math.prod(map(len, every)) <= _MOST_COMBINATIONS:
        choices = [list(np.meshgrid(*every, sparse=True))]
    actual = _at_first_wrong(seen, seen.actual)
    results = map(seen.compute, choices)
    tolerance = libm_tolerance(seen.expected.dtype)
    return not all(differing(np.full_like(x, actual), x, tolerance).all() for x in results)


def _levelled(failed: FailedCall, operands: Collection[int]) -> Case:
    """The same shapes. Those operands hold throughout what they had at the first wrong element."""
    case, seen = failed.case, observe(failed)
    assert case.source is not None
    assert case.rebuild is not None
    return case.rebuild(
        {
            name: np.full_like(array, _at_first_wrong(seen, seen.operands[at]))
            if at in operands
            else array
            for at, (name, array) in enumerate(case.source.items())
        }
    )


def misindexed(failures: Sequence[FailedCall], passes: Callable[[Case], bool]) -> str | None:
    """A sentence for the report, if results come from elements other than their own operands.

    `passes` runs a case on the kernel.
    """
    case = failures[0].case
    if not (case.source and case.rebuild and case.expect.operation()):
        return None
    tried, operands = evenly_spaced(failures, _TRIED), range(len(case.source))
    if not all(_other_elements_give_it(observe(each)) for each in tried):
        return None
    # A failure that does not come again would seem to be cured by anything.
    if any(passes(each.case) or not passes(_levelled(each, operands)) for each in tried):
        return None
    for at in operands:
        if all(passes(_levelled(each, [at])) for each in tried):
            return f"The same shapes pass if operand {at} holds one value throughout."
    return "The same shapes pass if each operand holds one value throughout."
