"""Sorts the failures of one function, dtype and symptom by cause. No device is needed."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from crossrig.calls.crashes import StackOverflow, UndefinedBehaviour
from crossrig.cases.case import FailedCall, Operation, Refuses
from crossrig.cases.compare import is_float
from crossrig.core.errors import Crashed
from crossrig.diagnosis import causes, patterns
from crossrig.diagnosis.causes import Cause, Observation
from crossrig.diagnosis.score_hypotheses import Hypothesis, best_hypothesis

_TRAPS = ("SIGFPE", "SIGILL", "SIGTRAP")
_MOST_CAUSES = 3
_ENOUGH_TO_GENERALISE = 3


@dataclass
class Explanation:
    """Failures that have one cause."""

    cause: Cause
    failures: list[FailedCall]
    notes: tuple[str, ...] = ()
    hypothesis: Hypothesis | None = None
    isolated: FailedCall | None = None
    """A smaller case with this cause that the suite came upon, such as one node of a model."""
    node: str | None = None
    """In a model, the first node that is wrong in this way."""
    peer: str = ""
    """The cell that gave the expected answers, if one did."""

    def may_cover(self, original: FailedCall, smaller: FailedCall) -> bool:
        """Whether a smaller case that fails with the same symptom may have this cause too."""
        return (
            type(smaller.case.expect) is type(original.case.expect)
            and _only_rank_differs(smaller) == _only_rank_differs(original)
            and smaller.mismatch.cause in (None, original.mismatch.cause)
            and (self.hypothesis is None or self.hypothesis.fits(observe(smaller)))
        )


def observe(failed: FailedCall) -> Observation:
    """For a failure whose symptom is wrong values."""
    mismatch = failed.mismatch
    assert mismatch.expected is not None
    assert mismatch.actual is not None
    assert mismatch.wrong is not None
    op, operands, compute, given = failed.case.expect.operation() or Operation("", (), None)
    arrays = mismatch.expected, mismatch.actual, mismatch.wrong
    return Observation(*arrays, operands, compute, op, given)


def _wrong_values(failures: Sequence[FailedCall]) -> Iterator[Explanation]:
    left = [(failed, observe(failed)) for failed in failures]
    for attempt in range(_MOST_CAUSES):
        observations = [seen for _, seen in left]
        if rare := patterns.rare_cause(observations):
            yield Explanation(rare, [failed for failed, _ in left])
            return
        hypothesis = best_hypothesis(observations, complete=attempt == 0)
        if hypothesis is None:
            break
        fits = [hypothesis.fits(seen) for seen in observations]
        places = patterns.place_patterns(list(itertools.compress(observations, fits)))
        notes = tuple(filter(None, [hypothesis.detail, *(text for _, text in places)]))
        explained = [failed for failed, _ in itertools.compress(left, fits)]
        yield Explanation(hypothesis.cause, explained, notes, hypothesis)
        left = [each for each, fit in zip(left, fits, strict=True) if not fit]
        if not left:
            return
    if beside := _beside_special_values(left):
        yield beside
        taken = set(map(id, beside.failures))
        if not (left := [(failed, seen) for failed, seen in left if id(failed) not in taken]):
            return
    found = list(patterns.place_patterns([seen for _, seen in left]))
    cause = found[0][0] if found else causes.UNKNOWN
    yield Explanation(
        cause, [failed for failed, _ in left], tuple(text for _, text in found if text)
    )


def _beside_special_values(left: Sequence[tuple[FailedCall, Observation]]) -> Explanation | None:
    """A second bug with NaN or infinity, in the same outputs, must not hide the first."""
    if not is_float(left[0][1].expected.dtype):
        return None
    ordinary = []
    for failed, seen in left:
        wrong = np.asarray(seen.wrong & np.isfinite(seen.expected))
        if wrong.any():
            ordinary.append((failed, replace(seen, wrong=wrong)))
    if not ordinary or sum(x.wrong.sum() for _, x in ordinary) == sum(
        x.wrong.sum() for _, x in left
    ):
        return None
    hypothesis = best_hypothesis([seen for _, seen in ordinary], complete=True)
    if hypothesis is None:
        return None
    notes = hypothesis.detail, "Results that should be NaN or infinite are wrong in another way."
    explained = [failed for failed, seen in ordinary if hypothesis.fits(seen)]
    return Explanation(hypothesis.cause, explained, tuple(filter(None, notes)), hypothesis)


def _has_zero_against_one(failed: FailedCall) -> bool:
    axes = itertools.zip_longest(*[each.shape[::-1] for each in failed.case.operands], fillvalue=1)
    return any({0, 1} <= set(extents) for extents in axes)


def _shapes(failed: FailedCall) -> tuple[tuple[int, ...], tuple[int, ...]]:
    assert failed.mismatch.actual is not None
    assert failed.mismatch.expected is not None
    return failed.mismatch.actual.shape, failed.mismatch.expected.shape


def _only_rank_differs(failed: FailedCall) -> bool:
    if failed.mismatch.symptom != "shape":
        return False
    actual, expected = ([n for n in shape if n != 1] for shape in _shapes(failed))
    return actual == expected and len(set(map(len, _shapes(failed)))) == 2


def _lost_high_half(failed: FailedCall) -> bool:
    actual, expected = _shapes(failed)
    return actual == tuple(extent % 2**32 for extent in expected)


def _took_operand_shape(failed: FailedCall) -> bool:
    actual, expected = _shapes(failed)
    unstretched = len(actual) == len(expected) and all(
        got in (1, wanted) for got, wanted in zip(actual, expected, strict=True)
    )
    shapes = [each.shape for each in failed.case.operands]
    return actual in shapes or (unstretched and len(shapes) > 1)


def _meets(cause: Cause) -> Callable[[FailedCall], bool]:
    def holds(failed: FailedCall) -> bool:
        operation = failed.case.expect.operation()
        masks = patterns.undefined_in_c(operation.name, operation.operands) if operation else {}
        return cause in masks and bool(masks[cause].any())

    return holds


def _common_cause(failures: Sequence[FailedCall]) -> Cause | None:
    """One that must hold for every failure to be believed."""
    symptom, error = failures[0].mismatch.symptom, failures[0].error
    tests: dict[Cause, Callable[[FailedCall], bool]] = {}
    if symptom in ("shape", "memory", "crash") and len(failures) >= _ENOUGH_TO_GENERALISE:
        tests[causes.ZERO_AGAINST_ONE] = _has_zero_against_one
    if symptom == "shape":
        tests |= {causes.RANK_LOST: _only_rank_differs, causes.OPERAND_SHAPE: _took_operand_shape}
        tests[causes.TRUNCATED_32] = _lost_high_half
    if symptom == "refused" or (isinstance(error, Crashed) and error.signal in _TRAPS):
        zero, overflow = _meets(causes.ZERO_DIVISOR), _meets(causes.DIVISION_OVERFLOW)
        if any(not zero(failed) for failed in failures):
            tests[causes.DIVISION_OVERFLOW] = overflow
        tests[causes.ZERO_DIVISOR] = lambda failed: zero(failed) or overflow(failed)
    return next((cause for cause, holds in tests.items() if all(map(holds, failures))), None)


_BY_SYMPTOM = {
    "shape": causes.WRONG_SHAPE,
    "dtype": causes.WRONG_DTYPE,
    "outputs": causes.WRONG_OUTPUTS,
    "timeout": causes.TIMEOUT,
    "misordered": causes.HOST_ORDER_HEADER,
}


def _own_cause(failed: FailedCall) -> Cause:
    case, mismatch = failed.case, failed.mismatch
    match mismatch.symptom, failed.error:
        case "accepted", _ if case.operands and case.category == "division by zero":
            return causes.ZERO_ACCEPTED
        case "accepted", _ if len(case.operands) > 1:
            return causes.INCOMPATIBLE_ACCEPTED
        case "accepted", _:
            return causes.damage_accepted(case.category)
        case "refused", _:
            return causes.REFUSED_BADLY if isinstance(case.expect, Refuses) else causes.REFUSED
        case "memory", _:
            changed = "changed its read-only" in mismatch.message
            return causes.INPUT_CHANGED if changed else causes.OUT_OF_BOUNDS
        case "crash", UndefinedBehaviour() as error:
            return causes.undefined_behaviour(error.kind, error.function)
        case "crash", StackOverflow():
            return causes.STACK_OVERFLOW
        case "crash", Crashed() as error:
            return causes.crash(error.signal, error.function)
    return _BY_SYMPTOM.get(mismatch.symptom, causes.UNKNOWN)


def _other_symptoms(failures: Sequence[FailedCall]) -> Iterator[Explanation]:
    if cause := _common_cause(failures):
        error = failures[0].error
        explanation = Explanation(cause, list(failures))
        if (
            isinstance(error, Crashed)
            and error.signal
            and not isinstance(error, UndefinedBehaviour)
        ):
            explanation.notes = (f"It {causes.crash(error.signal, error.function).title}.",)
        yield explanation
        return
    ranks = [failed for failed in failures if _only_rank_differs(failed)]
    if len(ranks) >= _ENOUGH_TO_GENERALISE:
        yield Explanation(causes.RANK_LOST, ranks)
        yield from _other_symptoms(
            [failed for failed in failures if not _only_rank_differs(failed)]
        )
        return
    by_cause: dict[Cause, list[FailedCall]] = {}
    for failed in failures:
        by_cause.setdefault(_own_cause(failed), []).append(failed)
    yield from itertools.starmap(Explanation, by_cause.items())


def _stated_cause(failed: FailedCall) -> Cause | None:
    """What the suite knew beforehand. Wrong values say more for themselves than a control can."""
    suspect = None if failed.mismatch.symptom == "values" else failed.case.suspect
    cause = suspect or failed.mismatch.cause
    return Cause(*cause) if cause else None


def explain(failures: Sequence[FailedCall]) -> Iterator[Explanation]:
    stated: dict[Cause, list[FailedCall]] = {}
    for failed in failures:
        if cause := _stated_cause(failed):
            stated.setdefault(cause, []).append(failed)
    found = list(itertools.starmap(Explanation, stated.items()))
    if not (failures := [failed for failed in failures if not _stated_cause(failed)]):
        return iter(found)
    by_values = failures[0].mismatch.wrong is not None
    with np.errstate(invalid="ignore"):  # Even comparing a signalling NaN raises the flag.
        found += _wrong_values(failures) if by_values else _other_symptoms(failures)
    return iter(found)
