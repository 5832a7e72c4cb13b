"""Finds the dialect settings under which failures would be none.

A library with narrower rules than NumPy's refuses or aborts on whole classes of case. A setting is
offered for such a failure only if it leaves that case out, and if few of the cases that it leaves
out had passed: so a bug that happens to show at a high rank is not taken for a limit. Wrong values
are excused only by the settings that speak of values.
"""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from crossrig.cases.case import Case, FailedCall
from crossrig.cases.compare import (
    EXACT,
    compare,
    differing,
    is_float,
    is_nan,
    libm_tolerance,
    with_rank_of,
    without_leading_ones,
)
from crossrig.cases.dialect import Rules, Shape, aligned_at_first_axis, toml_line
from crossrig.cases.operator import broadcasts
from crossrig.cases.promotion import Promotion, promoted
from crossrig.core import dtypes
from crossrig.core.dtypes import DType
from crossrig.diagnosis import causes
from crossrig.diagnosis.causes import Cause

_Setting = tuple[str, Any]

_SAME_RANK: _Setting = ("broadcast", "same-rank")
_NARROWER: list[_Setting] = [
    ("empty_tensors", False),
    *(("max_rank", rank) for rank in range(7, 0, -1)),
    _SAME_RANK,
    ("broadcast", "second-to-first"),
    ("broadcast", "none"),
]
_MOST_PASSING = 0.1
"""The share of the valid cases outside a setting that may have passed all the same."""
_MOST_EMPTY_PASSING = 0.8
"""The same for empty tensors, which often pass because there is nothing to do."""
_BY_CAUSE: dict[Cause, _Setting] = {
    causes.ZERO_DIVISOR: ("division_by_zero", "unspecified"),
    causes.DIVISION_OVERFLOW: ("division_by_zero", "unspecified"),
    causes.WIDE_SHIFT: ("wide_shifts", False),
    causes.NAN_LOST: ("nan", "unspecified"),
    causes.NAN_KEPT: ("nan", "unspecified"),
    causes.NAN_COMPARED: ("nan", "unspecified"),
}
_C_DIVISION = {"remainder": "fmod", "floor_divide": "truncate_divide", "divide": "truncate_divide"}


def widening_lines(stored: DType, loaded: DType) -> tuple[str, ...]:
    """A line for each dtype, so that those of several failures can be pasted together."""
    if stored == loaded or not dtypes.holds_all_of(loaded, stored):
        return ()
    return (toml_line(f"loads_as.{stored.name}", loaded.name),)


def _widening(failed: FailedCall) -> tuple[str, ...]:
    """For a loader that gives the right values, or most of them, in a wider dtype."""
    stored, loaded = failed.mismatch.expected, failed.mismatch.actual
    is_loader = failed.case.function.startswith("load_params_")
    if not is_loader or failed.mismatch.symptom != "dtype" or stored is None or loaded is None:
        return ()
    lines = widening_lines(stored.dtype, loaded.dtype)
    if not lines or stored.size != loaded.size:
        return ()
    wrong = differing(loaded.ravel(), dtypes.widened(stored, loaded.dtype).ravel(), EXACT)
    return lines if 2 * np.count_nonzero(wrong) <= wrong.size else ()


class DialectHints:
    """For the cases of one export in one part."""

    def __init__(
        self, rules: Rules, passed: Sequence[Case], failures: Sequence[FailedCall]
    ) -> None:
        self._rules, self._passed, self._failures = rules, passed, failures

    def lines(self, failed: FailedCall, cause: Cause) -> list[str]:
        """Lines of TOML for [tool.crossrig.dialect]. Empty if no setting would excuse it."""
        if lines := _widening(failed):
            return list(lines)
        if failed.case.excused_by and not failed.case.operands:
            return list(failed.case.excused_by)  # A loader's suite has tried them.
        setting = (
            self._of_alignment(failed)
            or self._of_promotion(failed)
            or self._of_op(failed, cause)
            or self._of_shapes(failed)
        )
        if setting and failed.case.op and setting[0].endswith(".op"):
            return []  # A model says itself which op it means.
        return [toml_line(*setting)] if setting else list(failed.case.excused_by)

    def _of_alignment(self, failed: FailedCall) -> _Setting | None:
        rule = self._other_alignment if _depends_on_alignment(failed.case) else None
        return ("broadcast", rule) if rule else None

    @functools.cached_property
    def _other_alignment(self) -> str | None:
        """The rule to offer, if most wrong answers are those of shapes aligned at the other end.

        A library that aligns at either end, by the lengths, can be held only to equal ranks.
        """
        if self._rules.broadcast not in ("numpy", "outer"):
            return None
        is_outer = self._rules.broadcast == "outer"
        other = dataclasses.replace(self._rules, broadcast="numpy" if is_outer else "outer")
        verdicts = []
        for failed in self._failures:
            operation, actual = failed.case.expect.operation(), failed.mismatch.actual
            if not (operation and operation.compute and _depends_on_alignment(failed.case)):
                continue
            if actual is None or other.result_shape(shapes := _shapes(failed.case)) is None:
                continue
            aligned = shapes if is_outer else aligned_at_first_axis(shapes)
            expected = operation.compute(list(map(np.reshape, operation.operands, aligned)))
            verdicts.append(not compare(actual, expected, libm_tolerance(expected.dtype)))
        if 2 * sum(verdicts) <= len(verdicts):
            return None
        follows_both = any(
            case.expect.wants_answer
            and other.result_shape(shapes) != self._rules.result_shape(shapes)
            for case in self._passed
            if _depends_on_alignment(case) and all(map(math.prod, shapes := _shapes(case)))
        )
        return "same-rank" if follows_both else other.broadcast

    def _of_promotion(self, failed: FailedCall) -> _Setting | None:
        operation = failed.case.expect.operation()
        mixed = {operand.dtype for operand in operation.given[-2:]} if operation else set()
        if len(mixed) < 2:
            return None
        if (actual := failed.mismatch.actual) is not None and failed.mismatch.symptom == "dtype":
            rules: tuple[Promotion, ...] = ("numpy", "torch")
            fitting = [rule for rule in rules if str(promoted(rule, *mixed)) == str(actual.dtype)]
            return ("promotion", fitting[0]) if fitting else None
        never_mixes = not any(case.category == failed.case.category for case in self._passed)
        return (
            ("promotion", "none") if never_mixes and failed.mismatch.symptom == "refused" else None
        )

    def _of_op(self, failed: FailedCall, cause: Cause) -> _Setting | None:
        operation, key = failed.case.expect.operation(), f"exports.{failed.case.function}.op"
        if cause.key.startswith("computes-"):
            return key, cause.key.removeprefix("computes-")
        if operation and operation.name in _C_DIVISION:
            keeps_integers = failed.mismatch.symptom == "dtype" and operation.name == "divide"
            if cause == causes.TRUNCATED_DIVISION or keeps_integers:
                return key, _C_DIVISION[operation.name]
        if cause == causes.UNKNOWN and operation and (wrong := failed.mismatch.wrong) is not None:
            nans = [is_nan(each) for each in operation.operands if is_float(each.dtype)]
            if nans and not (wrong & ~functools.reduce(np.logical_or, nans)).any():
                return "nan", "unspecified"
        return _BY_CAUSE.get(cause)

    def _of_shapes(self, failed: FailedCall) -> _Setting | None:
        case, mismatch = failed.case, failed.mismatch
        if mismatch.symptom == "shape" and _differ_in_leading_ones(failed):
            return "keeps_rank", False
        if mismatch.symptom == "values" or not (shapes := _shapes(case)):
            return None
        if _SAME_RANK in self._limits and len(set(map(len, shapes))) > 1 and case.operands:
            return _SAME_RANK
        if case.operands and not broadcasts(shapes):
            return ("broadcast", "repeat") if self._tiles else self._for_bad_shapes
        if case.operands and not case.expect.wants_answer:
            return None
        setting = next((each for each in self._limits if self._outside(each, case)), None)
        return ("broadcast", "repeat") if setting == _NARROWER[-2] and self._tiles else setting

    @functools.cached_property
    def _for_bad_shapes(self) -> _Setting:
        """Under a rule that stretches only one operand, such shapes are not sent."""
        rules = (each for each in self._limits if each[0] == "broadcast" and each != _SAME_RANK)
        return next(rules, ("checks_shapes", False))

    @functools.cached_property
    def _tiles(self) -> bool:
        """Whether it accepted some shapes that only tiling allows, and gave the first's shape."""
        repeat = dataclasses.replace(self._rules, broadcast="repeat")
        accepted = [
            repeat.result_shape(shapes) is not None
            for each in self._failures
            if each.mismatch.symptom == "accepted" and len(each.case.operands) > 1
            if all(map(math.prod, shapes := _shapes(each.case)))
        ]
        refused_or_died = len(accepted) < sum(
            len(each.operands) > 1 and not broadcasts(_shapes(each))
            for each in (*self._passed, *(failed.case for failed in self._failures))
        )
        return bool(accepted) and all(accepted) and refused_or_died

    @functools.cached_property
    def _limits(self) -> list[_Setting]:
        """The narrower settings that the subject seems to have, the narrowest of each key."""
        valid = [each for each in self._failures if each.case.expect.wants_answer]
        taken = [case for case in self._passed if case.expect.wants_answer]
        taken += [each.case for each in valid if _took_the_shapes(each)]
        rejected = [each.case for each in valid if not _took_the_shapes(each)]
        found: dict[str, _Setting] = {}

        def passing_share(setting: _Setting) -> float:
            failing = sum(self._outside(setting, case) for case in rejected)
            passing = sum(self._outside(setting, case, leading_ones=False) for case in taken)
            return passing / (failing + passing) if failing else 1

        # The best fit goes first: most cases of a high rank also broadcast, so that a library that
        # never broadcasts nearly fits a rank of 1.
        for settings, most in (_NARROWER[:1], _MOST_EMPTY_PASSING), (_NARROWER[1:], _MOST_PASSING):
            while passing_share(best := min(settings, key=passing_share)) <= most:
                found[best[0]] = best
                # What this setting explains is no evidence for the next.
                rejected = [case for case in rejected if not self._outside(best, case)]
                taken = [case for case in taken if not self._outside(best, case)]
        return list(found.values())

    def _outside(self, setting: _Setting, case: Case, leading_ones: bool = True) -> bool:
        """A library of a fixed rank may take any shape that differs only in its leading 1s."""
        shapes = _shapes(case)
        if not leading_ones and setting != _SAME_RANK:
            shapes = tuple(map(without_leading_ones, shapes))
        return _is_outside(self._rules, setting, shapes, bool(case.operands))


@functools.lru_cache(maxsize=100_000)
def _is_outside(rules: Rules, setting: _Setting, shapes: tuple[Shape, ...], together: bool) -> bool:
    narrower = dataclasses.replace(rules, **dict([setting]))
    return not (narrower.allows(shapes) if together else all(map(narrower.holds, shapes)))


def _shapes(case: Case) -> tuple[Shape, ...]:
    operands = case.operands[:1] if case.function == "astype" else case.operands
    return tuple(each.shape for each in operands or (case.source or {}).values())


def _depends_on_alignment(case: Case) -> bool:
    """Whether some operand has a lower rank than another, and is more than one element."""
    shapes = [operand.shape for operand in case.operands]
    rank = max(map(len, shapes), default=0)
    return any(len(shape) < rank and math.prod(shape) != 1 for shape in shapes)


def _took_the_shapes(failed: FailedCall) -> bool:
    symptom = failed.mismatch.symptom
    return symptom in ("values", "dtype") or (
        symptom == "shape" and _differ_in_leading_ones(failed)
    )


def _differ_in_leading_ones(failed: FailedCall) -> bool:
    actual, expected = failed.mismatch.actual, failed.mismatch.expected
    assert actual is not None
    assert expected is not None
    return with_rank_of(actual, expected).shape == expected.shape
