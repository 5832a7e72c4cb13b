"""What the suite expects of loaders and savers, and the room that it leaves them."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from crossrig.calls.crashes import UndefinedBehaviour
from crossrig.cases.case import (
    Answer,
    Expectation,
    Refuses,
    Survives,
    Tensors,
    check_one_output,
    compare_named,
)
from crossrig.cases.compare import Mismatch
from crossrig.core.dtypes import Array
from crossrig.core.errors import CallError, FormatError, OutOfMemory, Unsupported, UnusableReply
from crossrig.params import load_param_dict, save_param_dict

_NO_ANSWER = (Unsupported, CallError, UnusableReply)
"""The last comes of a loader that passes on a dtype which NumPy lacks."""

TVM_ERAS = (None, "0.22", "0.20")
"""A version for each numbering of bool and float8. A saver may use any."""


@dataclass(eq=False)
class Loads(Tensors, kind="loads"):
    """Like `Tensors`, but a quantised tensor may come back dequantised or as its blocks."""

    blocks: Mapping[str, Array] = field(default_factory=dict)
    """The quantised tensors' bytes, with the scales in the device's order."""
    optional: bool = False
    """Whether an error, too, only means that the loader does not offer this."""

    @property
    def wants_answer(self) -> bool:
        return not self.optional

    def declines(self, answer: Answer) -> bool:
        return isinstance(answer.error, _NO_ANSWER if self.optional else Unsupported)

    def check(self, answer: Answer) -> Mismatch | None:
        arrays, expected = list(answer.arrays), dict(self.tensors)
        for at, name in enumerate(answer.names):
            if name is None or name not in self.blocks:
                continue
            if arrays[at].dtype == np.uint8:
                arrays[at], expected[name] = arrays[at].reshape(-1), self.blocks[name]
            else:
                arrays[at] = settle(arrays[at], expected[name])
        return compare_named(answer.names, arrays, expected)


def settle(actual: Array, expected: Array) -> Array:
    """Gives dequantised zeros and NaNs the expected bits, which the format leaves open."""
    if actual.dtype != expected.dtype or actual.shape != expected.shape:
        return actual
    with np.errstate(invalid="ignore"):
        same = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
    return np.where(same, expected, actual)


@dataclass(eq=False)
class Damaged(Refuses, kind="damaged"):
    """For damage so plain that CROSSRIG_UNSUPPORTED is a wrong answer."""

    def declines(self, answer: Answer) -> bool:
        return isinstance(answer.error, OutOfMemory)


@dataclass(eq=False)
class Odd(Survives, kind="odd"):
    """For a file that a loader may accept or refuse."""

    def declines(self, answer: Answer) -> bool:
        return isinstance(answer.error, _NO_ANSWER)


@dataclass(eq=False)
class Misordered(Odd, kind="misordered"):
    """For a file with some fields reversed, which the loader declined when they were right."""

    fields: str
    shape: tuple[int, ...]

    def check(self, answer: Answer) -> Mismatch | None:
        if [array.shape for array in answer.arrays] != [tuple(self.shape)]:
            return None
        text = f"it declines a valid file, but loads it with its {self.fields} byte-swapped"
        return Mismatch("misordered", text)


@dataclass(eq=False)
class Aligned(Survives, kind="aligned"):
    """For a build that traps unaligned accesses. All else is judged on the user's own build."""

    def declines(self, answer: Answer) -> bool:
        return answer.error is not None and not isinstance(answer.error, UndefinedBehaviour)


@dataclass(eq=False)
class Saves(Expectation, kind="saves"):
    """A TVM params file of these tensors, in any order, and otherwise exactly as TVM writes it."""

    tensors: Mapping[str, Array]
    optional: bool = False

    @property
    def wants_answer(self) -> bool:
        return not self.optional

    def declines(self, answer: Answer) -> bool:
        return isinstance(answer.error, _NO_ANSWER if self.optional else Unsupported)

    def check(self, answer: Answer) -> Mismatch | None:
        if mismatch := check_one_output(answer):
            return mismatch
        (output,) = answer.arrays
        if output.dtype != np.uint8 or output.ndim != 1:
            found = f"{output.dtype} of shape {output.shape}"
            return Mismatch("outputs", f"the file is {found}, expected a 1-d uint8 tensor")
        file = output.tobytes()
        if file == save_param_dict(self.tensors):
            return None
        mismatches = [self._check_as(file, version) for version in TVM_ERAS]
        return mismatches[0] if all(mismatches) else None

    def _check_as(self, file: bytes, version: str | None) -> Mismatch | None:
        try:
            saved = load_param_dict(file, tvm_version=version)
            if mismatch := compare_named(list(saved), list(saved.values()), self.tensors):
                return mismatch
            expected = save_param_dict(saved, tvm_version=version)
        except FormatError as error:
            return Mismatch("outputs", f"the saved file does not load: {error}")
        if file == expected:
            return None
        at = next((at for at, (a, b) in enumerate(zip(file, expected, strict=False)) if a != b), 0)
        return Mismatch(
            "outputs",
            f"the saved file differs from TVM's at byte {at}, in a header: it has "
            f"{file[at : at + 8].hex(' ')}, expected {expected[at : at + 8].hex(' ')}",
        )
