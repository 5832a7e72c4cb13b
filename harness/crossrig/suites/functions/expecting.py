"""Judges a call's outputs by what the key `expect` says must hold."""

import ast
import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from crossrig.cases.compare import EXACT, Tolerance, differing, is_float
from crossrig.core.dtypes import Array
from crossrig.core.errors import InputError
from crossrig.diagnosis.causes import Cause
from crossrig.subjects.functions.conditions import (
    Clause,
    clauses_of,
    name_of,
    names_in_condition,
    value_of,
)
from crossrig.subjects.functions.signature import Signature
from crossrig.suites.functions.inputs import FLOAT_LIMITS, SUBNORMAL
from crossrig.suites.functions.trial import Answers, Trial, TrialResult, Values

UNMET = Cause(
    "expect-unmet",
    "what `expect` says does not hold",
    "Start from the example. If it need not hold for such input, bound that with `values`.",
)
_BAD_ARITHMETIC = (ArithmeticError, LookupError, TypeError, ValueError)


class Unmet(NamedTuple):
    clause: str
    output: str
    """The output that it says should equal something, if it says that."""
    actual: Array
    expected: Array
    wrong: Array
    seen: Values
    """What the call gave for the names in the clause."""
    detail: str = ""


class Condition(NamedTuple):
    text: str
    signature: Signature
    tolerance: Tolerance | None
    """For `==`, which is otherwise exact."""
    extremes: bool | None

    def _clauses(self, trial: Trial) -> Iterator[Clause]:
        """Arithmetic on NaN and infinity says little. A plain `y == x` holds for those too."""
        is_extreme = trial.category in (FLOAT_LIMITS, SUBNORMAL) and not self.extremes
        for clause in clauses_of(self.text) if self.text else ():
            is_plain = clause.sides and all(map(name_of, clause.sides))
            if not is_extreme or (is_plain and self.tolerance in (None, EXACT)):
                yield clause

    def _arrays(self, trial: Trial, result: TrialResult) -> dict[str, Any]:
        before = {f"input({name})": values for name, values in trial.values.items()}
        return {**trial.values, **before, **(result.outputs or {}), **(result.watched or {})}

    def _compare(self, clause: Clause, known: dict[str, Any]) -> tuple[Array, Array, Array]:
        """Its two sides, and where it does not hold."""
        if not clause.sides:
            holds = np.asarray(value_of(clause.node, known), bool)
            return holds, np.ones_like(holds), ~holds
        left, right = (np.asarray(value_of(side, known)) for side in clause.sides)
        if left.size == right.size and left.ndim and right.ndim:
            right = right.reshape(left.shape)
        left, right = (np.array(each) for each in np.broadcast_arrays(left, right))
        are_bytes = all(x.dtype.kind in "iu" and x.itemsize == 1 for x in (left, right))
        if are_bytes or (is_float(left.dtype) and not name_of(clause.sides[1])):
            right = right.astype(left.dtype)
        if left.dtype == right.dtype and left.dtype != object:
            zero_signs = (left == right) & (not all(map(name_of, clause.sides)))
            return left, right, differing(left, right, self.tolerance or EXACT) & ~zero_signs
        if is_float(left.dtype) or is_float(right.dtype):
            wide = left.astype(np.float64), right.astype(np.float64)
            if object not in (left.dtype, right.dtype):
                return left, right, differing(*wide, self.tolerance or EXACT) & (wide[0] != wide[1])
        return left, right, np.asarray(left != right, bool)

    def unmet(self, trial: Trial, result: TrialResult) -> Unmet | None:
        """The first clause that does not hold."""
        for clause in self._clauses(trial) if result.outputs else ():
            if found := self._unmet(_output_first(clause, result), trial, result):
                return found
        return None

    def _unmet(self, clause: Clause, trial: Trial, result: TrialResult) -> Unmet | None:
        known = {**self.signature.constants, **trial.sizes, **self._arrays(trial, result)}
        detail = ""
        try:
            with np.errstate(all="ignore"):
                left, right, wrong = self._compare(clause, known)
        except _BAD_ARITHMETIC as error:
            if not all(trial.sizes.values()):  # As with the first element of nothing.
                return None
            if clause.is_elementwise:
                raise InputError(f"cannot work out `{clause.text}` of expect: {error}") from None
            left, right, wrong = np.array(False), np.array(True), np.array(True)
            detail = str(error)  # A slice may end at a result that is wrong.
        if not wrong.any():
            return None
        made = {**(result.outputs or {}), **(result.watched or {})}
        seen = {name: made[name] for name in names_in_condition(clause.text) if name in made}
        output = (clause.sides and name_of(clause.sides[0])) or ""
        if output in (result.outputs or {}) and seen[output].shape == left.shape == wrong.shape:
            with np.errstate(all="ignore"):
                held = right.astype(left.dtype) if right.dtype != object else left
                if (np.asarray(held == right) | (right != right)).all():
                    return Unmet(clause.text, output, left, held, wrong, seen)
        return Unmet(clause.text, "", ~wrong, np.ones_like(wrong), wrong, seen, detail)

    def always_empty(self, answers: Answers) -> list[str]:
        """The names and slices that had no element in any trial. Anything holds of those."""
        empty = {node for clause in clauses_of(self.text) for node in clause.arrays}
        for trial, result in answers.items():
            if empty and result.outputs and not (trial.rows or trial.overlap):
                known = {**self.signature.constants, **trial.sizes, **self._arrays(trial, result)}
                for node in empty & {x for clause in self._clauses(trial) for x in clause.arrays}:
                    with contextlib.suppress(*_BAD_ARITHMETIC), np.errstate(all="ignore"):
                        if np.size(value_of(node, known)):
                            empty.remove(node)
        return sorted({ast.unparse(node).replace("return_", "return") for node in empty})

    def doubtful_rows(self, stack: Trial, result: TrialResult) -> Array:
        """Those of a stack in which it may not hold."""
        doubtful, arrays = np.zeros(stack.rows, bool), self._arrays(stack, result)
        rank = max(each.ndim for each in arrays.values())
        # Within a row, shapes are aligned at their last axes.
        known = {**self.signature.constants, **stack.sizes} | {
            name: each.reshape(stack.rows, *[1] * (rank - each.ndim), *each.shape[1:])
            for name, each in arrays.items()
        }
        for clause in (_output_first(each, result) for each in self._clauses(stack)):
            if clause.is_elementwise:
                with np.errstate(all="ignore"):
                    wrong = self._compare(clause, known)[2]
                doubtful |= wrong.reshape(stack.rows, -1).any(axis=1) if wrong.ndim else wrong
            else:
                rows = range(stack.rows)
                doubtful |= [bool(self._unmet(clause, stack.row(x), result.row(x))) for x in rows]
        return np.flatnonzero(doubtful)


def _output_first(clause: Clause, result: TrialResult) -> Clause:
    outputs = result.outputs or {}
    if clause.sides and [name_of(side) in outputs for side in clause.sides] == [False, True]:
        return clause._replace(sides=clause.sides[::-1])
    return clause
