"""A trial as a `Case`, which is how reports and replay files know it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from crossrig.calls.device import Library
from crossrig.calls.wire import Reply
from crossrig.cases.case import Answer, Case, Expectation, FailedCall
from crossrig.cases.compare import EXACT, Mismatch, Tolerance, is_float, wrong_values
from crossrig.core.dtypes import Array
from crossrig.core.errors import InputError
from crossrig.core.text import listed
from crossrig.diagnosis.example import describe_array
from crossrig.subjects.functions.signature import RETURNED, Signature, Variable
from crossrig.suites.functions import places
from crossrig.suites.functions.allowance import wrong_elements
from crossrig.suites.functions.calling import EXPORT, Caller, signatures_in
from crossrig.suites.functions.expecting import UNMET, Condition, Unmet
from crossrig.suites.functions.trial import (
    AT_END,
    AT_START,
    Arrived,
    Overlap,
    Trial,
    Values,
    shape_of,
)

TRAVELLED = "travelled"
_LEAVES_SHOWN = 8

JudgeKind = Literal["python", "c", "device", "itself", "expect"]
"""A reference in Python or in C, another device, the function on separate buffers, or the key."""


@dataclass(slots=True, eq=False)
class FunctionCase(Case):
    """Its `op` is the function's name."""

    trial: Trial = field(kw_only=True)

    @property
    def kernel(self) -> str:
        return self.op

    def describe(self) -> str:
        trial = self.trial
        words = [f"{name} = {size}" for name, size in trial.sizes.items()]
        arrays = [f"{name} = {describe_array(each)}" for name, each in trial.values.items()]
        words += arrays[:_LEAVES_SHOWN] + ["..."] * (len(arrays) > _LEAVES_SHOWN)
        text = f"{self.op} with {', '.join(words) or 'no input'}"
        if trial.arrived:
            text += f", and {listed(trial.arrived.values)} as {trial.arrived.saver} wrote that"
        if overlap := trial.overlap:
            shift = f" {'+-'[overlap.shift < 0]} {abs(overlap.shift)}" * bool(overlap.shift)
            return f"{text}, and {overlap.output} at {overlap.input}{shift}"
        return text + ", at offset addresses" * (trial.placement not in (AT_END, AT_START))


def trial_of(failed: FailedCall) -> Trial:
    assert isinstance(failed.case, FunctionCase)
    return failed.case.trial


def class_of(trial: Trial) -> str:
    """Which pattern meets which size depends on the seed, and a known failure must outlast that."""
    if trial.arrived:
        return f"seeded {TRAVELLED}"
    return trial.category if trial.overlap else f"seeded {trial.swept or trial.category}"


def describe_difference(
    caller: Caller, name: str, actual: Array, expected: Array, wrong: Array
) -> Mismatch:
    if name == RETURNED and caller.signature.returns_pointer:
        got, wanted = (places.describe(int(x), caller.buffer_names) for x in (actual, expected))
        text = f"it returns {got}, expected {wanted}"
        return Mismatch("values", text, name, expected, actual, wrong)
    if actual.dtype != expected.dtype:  # A `long`, on targets of two widths.
        common = np.result_type(actual, expected)
        actual, expected = actual.astype(common), expected.astype(common)
    mismatch = wrong_values(actual, expected, wrong)
    assert mismatch
    label = "the return value" if name == RETURNED else name
    return replace(mismatch, message=mismatch.message.replace("the output", label, 1), name=name)


def describe_unmet(caller: Caller, unmet: Unmet) -> Mismatch:
    if unmet.output:
        found = describe_difference(caller, unmet.output, unmet.actual, unmet.expected, unmet.wrong)
        return replace(found, message=f"`{unmet.clause}` does not hold: {found.message}")
    text = f"`{unmet.clause}` does not hold"
    if unmet.wrong.ndim:
        text += f" at {list(map(int, np.argwhere(unmet.wrong)[0]))}"
    facts = [f"{name} = {describe_array(each)}" for name, each in unmet.seen.items()]
    if facts:
        text += f": {', '.join(filter(None, [*facts, unmet.detail]))}"
    return Mismatch("values", text, None, unmet.expected, unmet.actual, unmet.wrong, UNMET)


@dataclass(eq=False)
class FunctionOutputs(Expectation, kind="function"):
    """It holds the trial as values, not as the shim's bytes, so that any target can replay it."""

    name: str
    align: int
    sizes: Mapping[str, int]
    values: Values
    placement: int
    fill: int
    overlap: tuple[str, str, int] | None
    expected: tuple[Values, ...]
    """Any one of these is right. With none, the call need only return."""
    allowed: Values
    exact: bool
    tolerance: Tolerance | None = None
    """The one that the user stated."""
    judged_by: JudgeKind = "python"
    category: str = ""
    patterns: Mapping[str, str] = field(default_factory=dict)
    arrived: tuple[int, str, Values] | None = None
    condition: str = ""
    """The clause of `expect` that judges it. `expected` is then only for the stand-alone file."""
    as_seen: bool = False
    """True if `expected` has the values that broke the condition, since no one value is right."""
    _caller: Caller | None = None

    @property
    def trial(self) -> Trial:
        overlap = Overlap(*self.overlap) if self.overlap else None
        drawn = self.category, self.patterns
        arrived = Arrived(*self.arrived) if self.arrived else None
        return Trial(
            self.sizes, self.values, "", *drawn, self.placement, self.fill, overlap, arrived
        )

    @property
    def given(self) -> set[str]:
        """The variables that have values. An output that the function reads is among them."""
        return {leaf.partition(".")[0] for leaf in self.values}

    def fitted(self, case: Case, lib: Library) -> Case:
        signature, trial = signatures_in(lib, self.name)[0].with_inputs(self.given), self.trial
        caller = Caller(lambda: lib, self.name, signature, self.align)
        try:
            self._check_shapes(signature, signature.inputs, self.values)
            for outputs in () if self.condition else self.expected:
                # A replay of version 1 says nothing of a returned pointer.
                named = {leaf.partition(".")[0] for leaf in outputs}
                compared = [x for x in signature.outputs if not x.is_optional or x.name in named]
                self._check_shapes(signature, compared, outputs)
            if trial.arrived:
                names = signature.crossings[trial.arrived.crossing].names
                self._check_shapes(
                    signature, [*map(signature.variable, names)], trial.arrived.values
                )
            arguments = caller.encode(trial)
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise InputError(f"the replay does not fit {self.name} as it is now: {error}") from None
        expect = replace(self, _caller=caller)
        return FunctionCase(case.id, EXPORT, arguments, expect, op=self.name, trial=trial)

    def _check_shapes(self, signature: Signature, variables: list[Variable], held: Values) -> None:
        shapes = {
            name: (*shape_of(signature, variable, self.sizes), *leaf.shape)
            for variable in variables
            for name, leaf in variable.leaves()
        }
        if shapes != {name: each.shape for name, each in held.items()}:
            raise ValueError("its arrays have other names or shapes")

    def reworded(self, answer: Answer) -> Answer:
        if answer.error and self._caller:
            return Reply(self._caller.explained(self.trial, answer.error), [], [])
        return answer

    def check(self, answer: Answer) -> Mismatch | None:
        if self._caller is None:
            return Mismatch("outputs", "the call was not fitted to this build")
        result = self._caller.decode(self.trial, answer)
        if self.condition:
            condition = Condition(self.condition, self._caller.signature, self.tolerance, True)
            unmet = condition.unmet(self.trial, result)
            return describe_unmet(self._caller, unmet) if unmet else None
        actual = result.outputs or {}
        found = [self._mismatch(self._caller, actual, each) for each in self.expected]
        return found[0] if found and all(found) else None

    def _mismatch(self, caller: Caller, actual: Values, expected: Values) -> Mismatch | None:
        stated = EXACT if self.exact else self.tolerance
        for name, wanted in expected.items():
            got = actual[name]
            if is_float(wanted.dtype) and not is_float(got.dtype):  # It holds a conversion's bits.
                got = got.view(wanted.dtype)
            wrong = wrong_elements(got, wanted, self.allowed[name], stated)
            if wrong.any():
                return describe_difference(caller, name, got, wanted, wrong)
        return None
