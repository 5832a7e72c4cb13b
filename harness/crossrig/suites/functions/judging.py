"""Judges trials against an oracle: a Python reference, a C function or another device."""

import functools
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from crossrig.cases.case import FailedCall
from crossrig.cases.compare import Mismatch, is_float
from crossrig.core.dtypes import Array
from crossrig.core.errors import Crashed, Error, MemoryFault, Timeout
from crossrig.diagnosis import causes
from crossrig.subjects.functions.signature import RETURNED
from crossrig.suites.functions.allowance import (
    MOST_RELATIVE,
    Difference,
    rounding,
    stated_tolerance,
)
from crossrig.suites.functions.calling import EXPORT, Caller, NoHandle
from crossrig.suites.functions.conversions import seen_as_converted
from crossrig.suites.functions.expecting import Condition
from crossrig.suites.functions.inputs import ROUNDING, Inputs
from crossrig.suites.functions.leaning import Lean, has_coarse_floats, with_halves_of
from crossrig.suites.functions.only_read import leaves_only_read, without_judging
from crossrig.suites.functions.saved import (
    FunctionCase,
    FunctionOutputs,
    JudgeKind,
    class_of,
    describe_difference,
    describe_unmet,
    trial_of,
)
from crossrig.suites.functions.sweeps import spread, telling_rows
from crossrig.suites.functions.trial import Answers, Oracle, Trial, TrialResult, Values

_NEARBY = 3
_REDRAWN = ("", "", "signed", "positive")
"""Two like the trial's own values, and two of usual ones."""
_STEP_PAIRS, _CLOSE_PAIRS = 12, 6
_ENOUGH_CONFIRMED = 6
"""The function fails whatever the other suspects turn out to be, so those are not probed."""
_CONDITION_PAIRS = 16
_LEAN_PROBES, _USUAL_PROBES = 16, 4
_MOST_LOOP_STEPS = 300
_PROBED_ELEMENTS = 40_000
"""Of the suspects that are probed together."""


def death(error: Error | None) -> Mismatch | None:
    if isinstance(error, Timeout):
        return Mismatch("timeout", str(error))
    if isinstance(error, Crashed):
        return Mismatch("memory" if isinstance(error, MemoryFault) else "crash", str(error))
    if isinstance(error, NoHandle):
        return Mismatch("refused", f"valid input was refused: {error.reason}")
    return None


@dataclass(eq=False)
class _Suspect:
    trial: Trial
    expected: Values
    differences: list[Difference]

    @property
    def is_wrong(self) -> bool:
        return any(each.wrong.any() for each in self.differences)

    @property
    def may_be_rounding(self) -> bool:
        wrong = [each for each in self.differences if each.wrong.any()]
        return bool(wrong) and all(each.may_be_rounding for each in wrong)


def _same_bytes(actual: Values, expected: Values) -> bool:
    return all(actual[x].tobytes() == expected[x].tobytes() for x in actual if x in expected)


def _noise_by_value(values: Array, salt: int) -> Array:
    """From -1 to 1, and alike for equal magnitudes, so that ties between inputs stay ties."""
    mixed = np.abs(values.astype(np.float64)).reshape(-1).view(np.uint64) ^ np.uint64(salt)
    for _ in range(3):
        mixed = (mixed ^ (mixed >> np.uint64(31))) * np.uint64(0x9E3779B97F4A7C15)
    return np.asarray(mixed / 2.0**63 - 1).reshape(values.shape)


def seen_through_overlap(inputs: Inputs, trial: Trial, outputs: Values) -> Trial:
    """The trial with separate buffers, and its input as the overlapping output leaves it."""
    assert trial.overlap
    output, name, shift = trial.overlap
    values = dict(trial.values)
    for leaf, kind in inputs.signature.variable(name).leaves():
        seen = values[leaf].reshape(-1, *kind.shape).copy()
        written = outputs[output + leaf.removeprefix(name)].reshape(seen.shape)
        if shift > 0:
            seen[shift:] = written[:-shift]
        elif shift < 0:
            seen[:shift] = written[-shift:]
        values[leaf] = seen.reshape(values[leaf].shape)
    return replace(trial, values=values, overlap=None)


def condition_of(inputs: Inputs) -> Condition:
    spec = inputs.spec
    return Condition(spec.expect, inputs.signature, stated_tolerance(spec), spec.extremes)


class FunctionJudge:
    def __init__(self, inputs: Inputs, subject: Caller, judge: Oracle, kind: JudgeKind) -> None:
        self.inputs, self.subject, self.judge, self.kind = inputs, subject, judge, kind
        self._rng = np.random.default_rng(0)
        self.platform_differences: list[Trial] = []
        self.condition = condition_of(inputs)
        self.only_read = set[str]()
        """The outputs that a chain's later call has left as an earlier one wrote them."""

    def of(self, subject: Caller) -> "FunctionJudge":
        """The same judge, of another subject."""
        return FunctionJudge(self.inputs, subject, self.judge, self.kind)

    def case(
        self, trial: Trial, expected: tuple[Values, ...] = (), allowed: Values | None = None
    ) -> FunctionCase:
        """It gets arguments when it is fitted to a build. With no `expected`, any answer does."""
        spec = self.inputs.spec
        expect = FunctionOutputs(
            spec.name,
            spec.align,
            trial.sizes,
            trial.values,
            trial.placement,
            trial.fill,
            trial.overlap,
            expected,
            allowed or {},
            spec.exact or self._converts(trial),
            stated_tolerance(spec),
            self.kind,
            trial.category,
            trial.patterns,
            trial.arrived,
        )
        dtype, category = self.inputs.dtype, class_of(trial)
        return FunctionCase(
            trial.id, EXPORT, (), expect, dtype, category, trial.values, op=spec.name, trial=trial
        )

    def _failure(self, suspect: _Suspect, *, confirmed: bool) -> FailedCall:
        first = next(each for each in suspect.differences if each.wrong.any())
        arrays = first.actual, first.expected, first.wrong
        mismatch = describe_difference(self.subject, first.name, *arrays)
        if first.is_unstable:
            mismatch = replace(mismatch, cause=causes.UNSTABLE)
        allowed = {each.name: each.allowed for each in suspect.differences}
        case = self.case(suspect.trial, (suspect.expected,), allowed)
        return FailedCall(case, mismatch, confirmed=confirmed)

    def check(self, trials: Sequence[Trial]) -> list[FailedCall]:
        """Calls both sides, and gives the trials that fail, in order."""
        actual = self.subject(trials)
        plain = [x for x, y in zip(trials, actual, strict=True) if y.outputs and not x.overlap]
        expected = dict(zip(plain, self.judge(plain), strict=True)) if plain else {}
        return self.failures(dict(zip(trials, actual, strict=True)), expected)

    def failures(
        self, actual: Mapping[Trial, TrialResult], expected: Mapping[Trial, TrialResult]
    ) -> list[FailedCall]:
        """The same, from answers that are in hand."""
        order = {trial.id or trial: at for at, trial in enumerate(actual)}
        if only_read := leaves_only_read(self.inputs.signature, actual, expected):
            self.only_read |= only_read
            expected = without_judging(only_read, expected)
        if any(trial.rows for trial in actual):
            actual, expected = self._unstacked(actual, expected)
        found = [
            FailedCall(self.case(trial), mismatch, result.error)
            for trial, result in actual.items()
            if (mismatch := death(result.error))
        ]
        if self.condition.text:
            found += filter(None, itertools.starmap(self._unmet, actual.items()))
            failed = {trial_of(each) for each in found}
            actual = {trial: each for trial, each in actual.items() if trial not in failed}
            if self.kind == "device":  # A device that breaks the condition judges no other.
                expected = {x: y for x, y in expected.items() if not self.condition.unmet(x, y)}
        found += self.overlaps([(x, y) for x, y in actual.items() if y.outputs and x.overlap])
        found += self.compare([(x, y, expected[x]) for x, y in actual.items() if x in expected])
        return sorted(found, key=lambda wrong: order[wrong.case.id or trial_of(wrong)])

    def _unstacked(self, actual: Answers, expected: Answers) -> tuple[Answers, Answers]:
        """With each stack replaced by those of its rows that may be wrong."""
        own, judges = {x: y for x, y in actual.items() if not x.rows}, dict(expected)
        for stack, result in ((x, y) for x, y in actual.items() if x.rows):
            right = expected.get(stack, TrialResult(None))
            if death(result.error):
                rows = self._one_by_one(stack, result)
            else:
                picked = self._rows_to_judge(stack, result, right) if result.outputs else []
                rows = {at: (stack.row(at), result.row(at)) for at in picked}
            for at, (trial, answer) in rows.items():
                own[trial], judges[trial] = answer, right.row(at)
        return own, judges

    def _rows_to_judge(self, stack: Trial, result: TrialResult, right: TrialResult) -> list[int]:
        picked = spread(self.condition.doubtful_rows(stack, result)) if self.condition.text else []
        if right.outputs and not _same_bytes(result.outputs or {}, right.outputs):
            with np.errstate(all="ignore"):
                both = (seen_as_converted(self.inputs, stack, each) for each in (result, right))
                picked += telling_rows(stack, *both)
        return picked

    def _one_by_one(self, stack: Trial, died: TrialResult) -> dict[int, tuple[Trial, TrialResult]]:
        """The row on which a stack died. If it only took too long, all of them."""
        trials = [stack.row(at) for at in range(stack.rows)]
        rows = dict(enumerate(zip(trials, self.subject(trials, most_deaths=1), strict=True)))
        for at, (_, result) in rows.items():
            if death(result.error):
                return {at: rows[at]}
        return rows if isinstance(died.error, Timeout) else {stack.rows - 1: (trials[-1], died)}

    def _unmet(self, trial: Trial, result: TrialResult) -> FailedCall | None:
        if trial.overlap or not (unmet := self.condition.unmet(trial, result)):
            return None
        shown = {unmet.output: unmet.expected} if unmet.output else unmet.seen
        allowed = {name: np.zeros(each.shape) for name, each in shown.items()}
        if unmet.output:  # The stand-alone file knows no ULPs, so it looks where this one differs.
            allowed[unmet.output] = np.where(unmet.wrong, 0, np.inf)
        case = self.case(trial, (shown,), allowed)
        assert isinstance(case.expect, FunctionOutputs)
        case.expect = replace(
            case.expect, judged_by="expect", condition=unmet.clause, as_seen=not unmet.output
        )
        return FailedCall(case, describe_unmet(self.subject, unmet))

    def compare(
        self, answers: Sequence[tuple[Trial, TrialResult, TrialResult]]
    ) -> list[FailedCall]:
        """Each is a trial, the subject's result and the judge's."""
        with np.errstate(all="ignore"):
            suspects = [each for answer in answers if (each := self._suspect(*answer))]
            suspects.sort(key=lambda each: each.trial.elements)
            within = [each for each in suspects if not each.is_wrong]
            suspects = [each for each in suspects if each.is_wrong]
            found = [self._failure(x, confirmed=True) for x in suspects if not x.may_be_rounding]
            doubtful = [each for each in suspects if each.may_be_rounding]
            for chunk in self._chunks(doubtful):
                self._probe_cancellation(chunk)
            excused = [each for each in doubtful if not each.is_wrong]
            for chunk in self._chunks([each for each in doubtful if each.is_wrong]):
                if probed := len(found) < _ENOUGH_CONFIRMED:
                    self._probe_steps(chunk)
                found += [self._failure(x, confirmed=probed) for x in chunk if x.is_wrong]
                excused += [each for each in chunk if not each.is_wrong]
            found += self._unstable(excused)
            return found + self._leaning([*within, *(x for x in excused if not x.is_wrong)])

    def _leaning(self, passing: Sequence[_Suspect]) -> list[FailedCall]:
        """Those with 16-bit floats whose errors are small, but are no rounding."""
        leans = {}
        for suspect in passing if has_coarse_floats(self.inputs) else ():
            each = (Lean(self.inputs, suspect.trial, x) for x in suspect.differences)
            if possible := [lean for lean in each if lean.is_possible]:
                leans[suspect] = possible
        for chunk in self._chunks(list(leans)):
            nearby, others = list[Trial](), list[Trial]()
            for trial in (replace(each.trial, id="") for each in chunk):
                nearby += [self._near(trial) for _ in range(_LEAN_PROBES)]
                others += [
                    self.inputs.redrawn(trial, self._rng, "signed") for _ in range(_USUAL_PROBES)
                ]
                others += with_halves_of(trial, others[-1])
            own, judges = iter(self.subject(nearby)), iter(self.judge(nearby))
            further = iter(self.judge(others))
            for suspect in chunk:
                answers = [list(itertools.islice(x, _LEAN_PROBES)) for x in (own, judges)]
                answers += [list(itertools.islice(further, n)) for n in (_USUAL_PROBES, 2)]
                for lean in leans[suspect]:
                    lean.narrow(*answers)
        return [self._failure(suspect, confirmed=True) for suspect in leans if suspect.is_wrong]

    def _near(self, trial: Trial) -> Trial:
        """With all its roundings different. Integers have no values nearby, so are drawn anew."""
        moves = {
            name: self._rng.uniform(-MOST_RELATIVE, MOST_RELATIVE, values.shape)
            for name, values in trial.values.items()
        }
        moved, leaves = self._moved(trial, moves), self.inputs.leaves
        if integers := [name for name, leaf in leaves.items() if not leaf.is_float]:
            drawn = self.inputs.redrawn(trial, self._rng).values
            return replace(moved, values={**moved.values, **{x: drawn[x] for x in integers}})
        return moved

    def _unstable(self, excused: Sequence[_Suspect]) -> list[FailedCall]:
        """Those that lose most of their digits where the reference barely depends on rounding."""
        buffers = [leaf for leaf in self.inputs.leaves.values() if not leaf.scalar]
        can_move = self.inputs.has_floats and all(leaf.is_float for leaf in buffers)
        if self.kind not in ("python", "c") or not can_move:
            return []
        lossy = [x for x in excused if any(each.lost_digits.any() for each in x.differences)]
        steps = [min(math.sqrt(self.inputs.eps), MOST_RELATIVE), MOST_RELATIVE] * _CONDITION_PAIRS
        found: list[FailedCall] = []
        for suspect in lossy:
            if len(found) >= _ENOUGH_CONFIRMED:
                break
            trial, probes = suspect.trial, []
            for step in steps:
                moves = {
                    name: self._rng.choice([step, -step], values.shape)
                    for name, values in trial.values.items()
                }
                probes.append(self._moved(trial, moves))
            own, judges = self.subject(probes), self.judge(probes)
            for each in suspect.differences:
                each.narrow_where_well_conditioned(steps, own, judges)
            if suspect.is_wrong:
                found.append(self._failure(suspect, confirmed=True))
        return found

    def overlaps(self, answers: Sequence[tuple[Trial, TrialResult]]) -> list[FailedCall]:
        """With overlap, the subject must do as it does on separate buffers.

        Those hold the input either as it was, or as a loop that takes one element at a time finds
        it, which is as the call leaves it.
        """
        itself = FunctionJudge(self.inputs, self.subject, self.subject, "itself")
        wrong: dict[Trial, FailedCall] = {}
        left = list(answers)
        for as_loop in (False, True):
            tried = [each for each in left if self.accepts(each[0], as_loop=as_loop)]
            apart = [
                seen_through_overlap(self.inputs, trial, result.outputs or {})
                if as_loop
                else replace(trial, overlap=None)
                for trial, result in tried
            ]
            usual = self.subject(apart)
            if self.inputs.signature.returns_pointer:  # It may lie in both buffers at once.
                usual = [each._replace(undefined={RETURNED: np.array(True)}) for each in usual]
            triples = zip(apart, (x for _, x in tried), usual, strict=True)
            failed = {trial_of(each): each for each in itself.compare(list(triples))}
            for (trial, result), separate in zip(tried, apart, strict=True):
                if separate in failed:
                    expect = failed[separate].case.expect
                    assert isinstance(expect, FunctionOutputs)
                    case = self.case(trial, expect.expected, expect.allowed)
                    wrong.setdefault(trial, failed[separate]._replace(case=case))
                else:
                    wrong.pop(trial, None)
                    left = [each for each in left if each[1] is not result]
        return list(wrong.values())

    def right_with_overlap(self, trial: Trial) -> tuple[Values, ...]:
        """Each answer that `overlaps` would accept. A loop's is found one step at a time."""
        apart = self.subject([replace(trial, overlap=None)])[0].outputs
        found = [apart] if apart and self.accepts(trial, as_loop=False) else []
        for _ in range(_MOST_LOOP_STEPS if self.accepts(trial, as_loop=True) else 0):
            if not (before := apart):
                break
            apart = self.subject([seen_through_overlap(self.inputs, trial, before)])[0].outputs
            if apart and _same_bytes(apart, before):
                return (*found, apart)
        return tuple(found)

    def accepts(self, trial: Trial, *, as_loop: bool) -> bool:
        assert trial.overlap
        rule, shift = self.inputs.overlap_rule(trial.overlap.input), trial.overlap.shift
        if as_loop:
            return (rule == "any" and shift != 0) or (rule == "loop" and shift > 0)
        return rule != "loop" or shift <= 0

    def _converts(self, trial: Trial) -> bool:
        """Whether it has one right answer. A cast to an integer has that only within range."""
        conversion = self.inputs.conversion
        return bool(conversion and ("float" in conversion.target or trial.category == ROUNDING))

    @functools.cached_property
    def _reductions(self) -> dict[str, float]:
        """The usual size of each output that sums up many integers, as a cosine of bytes does.

        Terms may cancel in its last steps, and there is no float input to move that would show it.
        """
        sizes = self.inputs.moderate_sizes
        if self.inputs.has_floats or sizes is None:
            return {}
        trials = [self.inputs.trial(sizes, "signed") for _ in range(4)]
        answers = [each.outputs for each in self.judge(trials) if each.outputs]
        usual = {}
        for name, first in answers[0].items() if answers else ():
            if is_float(first.dtype) and 0 < 8 * first.size <= trials[0].elements:
                values = np.array([each[name] for each in answers], np.float64)
                usual[name] = float(np.nan_to_num(np.median(np.abs(values)), posinf=0))
        return usual

    def _suspect(self, trial: Trial, actual: TrialResult, expected: TrialResult) -> _Suspect | None:
        if not actual.outputs or not expected.outputs:
            return None
        if _same_bytes(actual.outputs, expected.outputs):
            return None
        actual, expected = (seen_as_converted(self.inputs, trial, x) for x in (actual, expected))
        assert actual.outputs
        assert expected.outputs
        names = [name for name in actual.outputs if name in expected.outputs]
        differences = [Difference(self.inputs, trial, name, actual, expected) for name in names]
        converted = self.inputs.conversion if self._converts(trial) else None
        for each in differences:
            converts = converted is not None and each.name == converted.output
            each.apply_rules(same_source=self.kind != "python", converts=converts)
        if any(each.platform_difference for each in differences):
            self.platform_differences.append(trial)
        suspect = _Suspect(trial, {x: expected.outputs[x] for x in names}, differences)
        return suspect if suspect.is_wrong or has_coarse_floats(self.inputs) else None

    def _chunks(self, suspects: Sequence[_Suspect]) -> Iterator[list[_Suspect]]:
        """The first is small, since a faulty function needs no more."""
        chunk, elements, most = list[_Suspect](), 0, 2 * _ENOUGH_CONFIRMED
        for suspect in suspects:
            chunk.append(suspect)
            elements += suspect.trial.elements
            if len(chunk) >= most or elements > _PROBED_ELEMENTS:
                yield chunk
                chunk, elements, most = [], 0, 100
        if chunk:
            yield chunk

    def _moved(self, trial: Trial, relative: Values) -> Trial:
        values = {
            name: self.inputs.leaf(name, trial.sizes).moved(each, relative[name])
            for name, each in trial.values.items()
        }
        return replace(trial, id="", values=values)

    def _probe_cancellation(self, suspects: Sequence[_Suspect]) -> None:
        suspects = [x for x in suspects if any(is_float(y.dtype) for y in x.expected.values())]
        step, probes = min(math.sqrt(self.inputs.eps), MOST_RELATIVE), []
        for trial in (each.trial for each in suspects):
            for _ in range(_NEARBY):
                moves = {
                    k: step * self._rng.uniform(-1, 1, v.shape) for k, v in trial.values.items()
                }
                probes.append(self._moved(trial, moves))
            probes += [replace(self.inputs.redrawn(trial, self._rng, x), id="") for x in _REDRAWN]
        results = iter(self.judge(probes) if probes else ())
        for suspect in suspects:
            nearby, redrawn, usual = ([next(results) for _ in range(n)] for n in (_NEARBY, 2, 2))
            for each in suspect.differences:
                reduced = self._reductions.get(each.name, 0.0)
                each.widen_for_cancellation(step / 2, nearby, redrawn, usual, reduced)

    def _probe_steps(self, suspects: Sequence[_Suspect]) -> None:
        if not self.inputs.has_floats:
            return
        probes = []
        for trial in (each.trial for each in suspects):
            far = min(4 * rounding(self.inputs, trial), MOST_RELATIVE)
            close = min(4 * self.inputs.eps, far)
            steps = [close] * _CLOSE_PAIRS + [*np.geomspace(close, far, _STEP_PAIRS - _CLOSE_PAIRS)]
            for step in steps:
                salt = int(self._rng.integers(2**63))
                noise = {name: _noise_by_value(each, salt) for name, each in trial.values.items()}
                for sign in (step, -step):  # One of the two crosses any step that is near.
                    probes.append(self._moved(trial, {k: sign * v for k, v in noise.items()}))
        own, judges, count = self.subject(probes), self.judge(probes), 2 * _STEP_PAIRS
        for at, suspect in enumerate(suspects):
            part = slice(at * count, (at + 1) * count)
            for each in suspect.differences:
                each.widen_for_steps(own[part], judges[part], 2 * _CLOSE_PAIRS)
