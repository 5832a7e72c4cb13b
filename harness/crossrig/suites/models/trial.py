"""One run of a model, and how near its outputs must come."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from crossrig.calls.wire import Reply
from crossrig.cases.case import Answer, Expectation, Operation, compare_names
from crossrig.cases.compare import Mismatch, Tolerance, compare, is_float, with_rank_of
from crossrig.cases.operator import all_operators
from crossrig.core.dtypes import Array, DType
from crossrig.suites.models import measures

ONNX_DEFAULT = Tolerance(rtol=1e-3, atol=1e-7)

_COARSEST_FIRST = {
    "bfloat16": Tolerance(rtol=5e-2, atol=1e-2, typical=True),
    "float16": Tolerance(rtol=1e-2, atol=1e-3, typical=True),
    "float32": Tolerance(rtol=1e-4, atol=1e-6, typical=True),
    "float64": Tolerance(rtol=1e-7, atol=1e-9, typical=True),
}


class JudgeRefusal(Exception):
    """The judge cannot run a model, or cannot run it on some inputs."""


class Floor(NamedTuple):
    """How far rounding alone may move one output, as `noise` measures it."""

    most: float
    """For any one value."""
    typical: float
    """For the root mean square of all its errors."""


def root_mean_square(values: Array) -> float:
    return math.sqrt(float(np.mean(np.square(values)))) if values.size else 0.0


def compare_output(
    actual: Array, expected: Array, tolerance: Tolerance, name: str
) -> Mismatch | None:
    """As ONNX's own runner compares: integers exactly, and the two zeros as equal."""
    if not is_float(expected.dtype):
        return compare(actual, expected, name=name)
    # It allows bfloat16 two steps, whatever the test asks for.
    rtol = max(tolerance.rtol, 2**-6) if expected.dtype.name == "bfloat16" else tolerance.rtol
    allowed = replace(tolerance, rtol=rtol, atol=tolerance.atol or math.ulp(0))
    return compare(actual, expected, allowed, name)


def tolerance_for(dtypes: Iterable[DType]) -> Tolerance:
    """A model is only as exact as the coarsest floats that it computes."""
    names = {dtype.name for dtype in dtypes} | {"float64"}
    return next(tolerance for name, tolerance in _COARSEST_FIRST.items() if name in names)


def output_names(answer: Answer) -> list[str]:
    """An output with no name goes by its position."""
    return [str(at) if name is None else name for at, name in enumerate(answer.names)]


def named_outputs(answer: Answer) -> dict[str, Array]:
    """Empty if the call failed."""
    return {} if answer.error else dict(zip(output_names(answer), answer.arrays, strict=True))


def reply_with(outputs: Mapping[str, Array]) -> Reply:
    return Reply(None, list(outputs.values()), list(outputs))


@dataclass(eq=False)
class ModelOutputs(Expectation, kind="model-outputs"):
    """These named outputs, in any order."""

    outputs: Mapping[str, Array]
    tolerance: Tolerance | None
    """None if all must be exact, but for the bits of a NaN."""
    slack: Mapping[str, float] = field(default_factory=dict)
    """How much further each quantised output may be off."""
    op: str = ""
    """The operator that gives the one output from `operands`, if there is one."""
    operands: tuple[Array, ...] = ()
    keeps_rank: bool = True
    floors: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    """The `Floor` of each output that may miss the tolerance, if it stays under that."""
    cosine: float | None = None
    top_k: int | None = None
    """With either, the user's own measure takes the place of all the above."""

    def operation(self) -> Operation | None:
        op = all_operators().get(self.op)
        return Operation(op.ufunc, self.operands, op.compute) if op else None

    def tolerance_of(self, name: str) -> Tolerance:
        expected, slack = self.outputs[name], self.slack.get(name, 0.0)
        if self.tolerance is None or not is_float(expected.dtype):
            return Tolerance(atol=slack)
        bound = self.tolerance.for_tensor(expected)
        return Tolerance(rtol=bound.rtol, atol=bound.atol + slack)

    def check(self, answer: Answer) -> Mismatch | None:
        if mismatch := compare_names(output_names(answer), self.outputs):
            return mismatch
        actual = named_outputs(answer)
        for name, expected in self.outputs.items():
            got = actual[name] if self.keeps_rank else with_rank_of(actual[name], expected)
            if mismatch := self._check_output(name, got):
                return mismatch
        return None

    def _check_output(self, name: str, actual: Array) -> Mismatch | None:
        expected, tolerance = self.outputs[name], self.tolerance_of(name)
        if measures.applies(expected, self.cosine, self.top_k):
            return measures.compare_rows(actual, expected, self.cosine, self.top_k, name)
        rounds = self.tolerance is not None and is_float(expected.dtype)
        mismatch = (compare_output if rounds else compare)(actual, expected, tolerance, name)
        if not mismatch or mismatch.wrong is None or name not in self.floors:
            return mismatch
        floor = Floor(*self.floors[name])
        wider = replace(tolerance, atol=max(tolerance.atol, floor.most))
        if beyond := compare(actual, expected, wider, name):
            return _noting(beyond, f"rounding explains errors of up to {floor.most:.3g}")
        finite = np.isfinite(expected)
        errors = actual[finite].astype(np.float64) - expected[finite].astype(np.float64)
        if (typical := root_mean_square(errors)) <= floor.typical:
            return None
        return _noting(
            mismatch,
            f"the errors' root mean square is {typical:.3g}, and rounding explains "
            f"{floor.typical:.3g}",
        )


def _noting(mismatch: Mismatch, text: str) -> Mismatch:
    return replace(mismatch, message=f"{mismatch.message}; {text}")


def eight_bit_step(array: Array) -> float:
    """The step that a tensor would have if it were quantised, for one whose scale is unknown."""
    finite = array[np.isfinite(array)].astype(np.float64)
    return float(finite.max(initial=0) - finite.min(initial=0)) / 255


@dataclass(frozen=True)
class ModelTrial:
    name: str
    inputs: Mapping[str, Array]
    expected: Mapping[str, Array]
    tolerance: Tolerance
    judge: str
    """Where `expected` comes from."""
    seeded: bool = False
    floors: Mapping[str, Floor] = field(default_factory=dict)
    means: Mapping[str, Array] = field(default_factory=dict)
    """For the outputs that have a floor: the judge's means, as `bias` takes them."""
    nudgeable: "ModelTrial | None" = None
    """If it has no float input: the same trial of `Model.nudgeable`, which gave its floors."""
