"""What the suite expects of loaders and savers, and the room that it leaves them."""

import contextlib
import io
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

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
from crossrig.cases.compare import EXACT, Mismatch, differing, with_rank_of
from crossrig.core import dtypes
from crossrig.core.dtypes import Array
from crossrig.core.errors import CallError, FormatError, OutOfMemory, Unsupported, UnusableReply
from crossrig.diagnosis.causes import Cause
from crossrig.diagnosis.fields import name_fields, reversals, small_numbers, with_reversed
from crossrig.params import save_param_dict
from crossrig.params.base import Options, ParamFile
from crossrig.params.formats import get_format, open_params, write_params
from crossrig.params.source import LIKELY_CUT
from crossrig.params.tensor import Tensor
from crossrig.suites.params.blocks import explained, in_order, settle, settle_fields
from crossrig.suites.params.values import quant_of
from crossrig.suites.params.wording import invalid_file, refusal
from crossrig_devices.targets import ByteOrder, get_target

_NO_ANSWER = (Unsupported, CallError, UnusableReply)
"""The last comes of a loader that passes on a dtype which NumPy lacks."""

FORTRAN_ORDER = Cause(
    "fortran-order",
    "an array in Fortran order is read row by row",
    "Where the header has 'fortran_order': True, reorder the values or refuse the file.",
)

MISORDERED_FIELD = Cause(
    "saves-header-in-host-order",
    "header fields are saved in the wrong byte order",
    "Write counts, lengths and dimensions byte by byte, in the file's order and not the device's.",
    "byteorder",
)
_MOST_COMPARED = 1 << 16

NO_FILE = Cause(
    "no-file",
    "a saver reports success, but leaves no file at the path",
    "Write to the very path in inputs[0], with no suffix added, and pass on the library's errors.",
)
_LEFT_NO_FILE = "it returned CROSSRIG_OK, but "
"""How the runner's own error starts, in files.c."""

TVM_ERAS = (None, "0.22", "0.20")
"""A version for each numbering of bool and float8. A saver may use any."""


@dataclass(eq=False)
class Loads(Tensors, kind="loads"):
    """Like `Tensors`, but a quantised tensor may come back dequantised or as its blocks."""

    blocks: Mapping[str, Array] = field(default_factory=dict)
    """The quantised tensors' bytes, with the scales in `byteorder`."""
    optional: bool = False
    """Whether an error, too, only means that the loader does not offer this."""
    quants: Mapping[str, str] = field(default_factory=dict)
    """The quantised tensors' types."""
    byteorder: ByteOrder = "little"
    keeps_rank: bool = True
    named: bool = True
    """False if the file holds no names. The tensors then come in order, under any names."""
    loads_as: tuple[tuple[str, str], ...] = ()
    """The dtypes that may come back as wider ones."""
    _cause: Cause | None = None
    """What any wrong answer means, where a control has shown that."""
    _by_columns: bool = False

    @property
    def wants_answer(self) -> bool:
        return not self.optional

    def on(self, target: str) -> "Loads":
        order = get_target(target).byteorder
        moved = {
            name: in_order(quant, self.blocks[name], self.byteorder, order)
            for name, kind in self.quants.items()
            if (quant := quant_of(kind))
        }
        return replace(self, blocks={**self.blocks, **moved}, byteorder=order)

    def declines(self, answer: Answer) -> bool:
        return isinstance(answer.error, _NO_ANSWER if self.optional else Unsupported)

    def check(self, answer: Answer) -> Mismatch | None:
        in_order_given = not self.named and len(answer.names) == len(self.tensors)
        names = list(self.tensors) if in_order_given else answer.names
        arrays, expected = list(answer.arrays), dict(self.tensors)
        for at, name in enumerate(names):
            if name is None or name not in expected:
                continue
            if not self.keeps_rank:
                arrays[at] = with_rank_of(arrays[at], expected[name])
            if name not in self.blocks:
                if self.loads_as:
                    expected[name] = self._widened(expected[name], arrays[at])
                continue
            if arrays[at].dtype != np.uint8:
                arrays[at] = settle(arrays[at], expected[name])
                continue
            arrays[at], expected[name] = arrays[at].reshape(-1), self.blocks[name]
            if self.byteorder == "big" and (quant := quant_of(self.quants.get(name, ""))):
                arrays[at] = settle_fields(quant, arrays[at], expected[name])
        mismatch = compare_named(names, arrays, expected)
        name = mismatch.name if mismatch else None
        if mismatch and name is not None and (quant := quant_of(self.quants.get(name, ""))):
            mismatch = explained(mismatch, quant, self.blocks[name], self.byteorder)
        actual, right = (mismatch.actual, mismatch.expected) if mismatch else (None, None)
        if self._by_columns and mismatch and actual is not None and right is not None:
            as_stored = actual.shape == right.shape and actual.tobytes() == right.tobytes("F")
            mismatch = replace(mismatch, cause=FORTRAN_ORDER) if as_stored else mismatch
        return replace(mismatch, cause=self._cause) if mismatch and self._cause else mismatch

    def _widened(self, stored: Array, actual: Array) -> Array:
        """What is expected of a tensor that came back in the dtype of `actual`."""
        if (stored.dtype.name, actual.dtype.name) not in self.loads_as:
            return stored
        wide = dtypes.widened(stored, actual.dtype)
        if wide.shape != actual.shape:
            return wide
        # No rule says what becomes of a NaN's payload.
        return np.where(differing(actual, wide, EXACT), wide, actual)

    def check_refusal(self, reason: str) -> Mismatch | None:
        mismatch = super().check_refusal(reason)
        return mismatch and replace(mismatch, cause=self._cause or refusal(reason))


@dataclass(eq=False)
class Damaged(Refuses, kind="damaged"):
    """For damage so plain that CROSSRIG_UNSUPPORTED is a wrong answer."""

    def declines(self, answer: Answer) -> bool:
        return isinstance(answer.error, OutOfMemory)


@dataclass(eq=False)
class Traced(Refuses, kind="traced"):
    """For damage that was tried beside like files, which showed what accepting it means."""

    _cause: Cause | None = None

    def check_unreadable(self, why: str) -> Mismatch | None:
        return Mismatch("accepted", f"accepted {self.what}", cause=self._cause)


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
        like = np.broadcast_to(0, self.shape)
        if [with_rank_of(array, like).shape for array in answer.arrays] != [like.shape]:
            return None
        text = f"it declines a valid file, but loads it with its {self.fields} byte-swapped"
        return Mismatch("misordered", text)


@dataclass(eq=False)
class Aligned(Survives, kind="aligned"):
    """For a build that traps unaligned accesses. All else is judged on the user's own build."""

    def declines(self, answer: Answer) -> bool:
        return answer.error is not None and not isinstance(answer.error, UndefinedBehaviour)


class ForSaver:
    """What all savers are held to, before their files are looked at."""

    optional: bool

    def declines(self, answer: Answer) -> bool:
        if isinstance(answer.error, CallError) and answer.error.reason.startswith(_LEFT_NO_FILE):
            return False
        return isinstance(answer.error, _NO_ANSWER if self.optional else Unsupported)

    def check_refusal(self, reason: str) -> Mismatch | None:
        if reason.startswith(_LEFT_NO_FILE):
            return Mismatch("outputs", reason, cause=NO_FILE)
        return Mismatch("refused", f"valid input was refused: {reason}", cause=refusal(reason))


def check_is_file(answer: Answer) -> Mismatch | None:
    if mismatch := check_one_output(answer):
        return mismatch
    (output,) = answer.arrays
    if output.dtype != np.uint8 or output.ndim != 1:
        found = f"{output.dtype} of shape {output.shape}"
        return Mismatch("outputs", f"the file is {found}, expected a 1-d uint8 tensor")
    return None


@dataclass(eq=False)
class Saves(ForSaver, Expectation, kind="saves"):
    """A valid file of these tensors, in any order. A TVM file is otherwise as TVM writes it."""

    tensors: Mapping[str, Array]
    optional: bool = False
    format: str = "tvm"
    native: ByteOrder | None = None
    """The order that it must have, in a dialect of native files."""
    keeps_rank: bool = True
    _cause: Cause | None = None
    """What an invalid file means, where a control has shown that."""

    def on(self, target: str) -> "Saves":
        return replace(self, native=self.native and get_target(target).byteorder)

    @property
    def wants_answer(self) -> bool:
        return not self.optional

    def check(self, answer: Answer) -> Mismatch | None:
        if mismatch := check_is_file(answer):
            return mismatch
        file = answer.arrays[0].tobytes()
        if self.format != "tvm":
            return self._check_as(file, None)
        if not self.native and file == save_param_dict(self.tensors):
            return None
        mismatches = [self._check_as(file, version) for version in TVM_ERAS]
        return mismatches[0] if all(mismatches) else None

    def _compare(self, saved: ParamFile) -> Mismatch | None:
        # A NumPy file states an order only for values that have one.
        wide = self.format == "gguf" or any(each.dtype.itemsize > 1 for each in saved.tensors)
        if self.native and wide and saved.byteorder != self.native:
            text = (
                f"the saved file is {saved.byteorder}-endian, and the dialect asks for native ones"
            )
            return Mismatch("outputs", text, cause=invalid_file(text))
        names = list(self.tensors) if self.format == "npy" else [t.name for t in saved.tensors]
        arrays = [tensor.array() for tensor in saved.tensors]
        for at, name in enumerate(names):
            if not self.keeps_rank and name in self.tensors:
                arrays[at] = with_rank_of(arrays[at], self.tensors[name])
        return compare_named(names, arrays, self.tensors)

    def _reversed_fields(self, file: bytes, options: Options) -> str:
        """Says which bytes are in the wrong order, if nothing else keeps the file from loading."""

        def loads(repaired: bytes) -> bool:
            """A wrong number that is moved into a dimension may load too, as another shape."""
            try:
                with open_params(repaired, options, self.format) as saved:
                    mismatch = self._compare(saved)
                    return mismatch is None or mismatch.symptom == "values"
            except FormatError:
                return False

        with contextlib.suppress(FormatError):
            out, tensors = io.BytesIO(), [Tensor.of(*named) for named in self.tensors.items()]
            write_params(get_format(self.format), tensors, out, options)
            if len(file) <= _MOST_COMPARED and (fields := reversals(out.getvalue(), file)):
                return name_fields(fields)
        suspects = small_numbers(file, "big" if options.byteorder == "little" else "little")
        return next((name_fields([f]) for f in suspects if loads(with_reversed(file, [f]))), "")

    def _check_as(self, file: bytes, version: str | None) -> Mismatch | None:
        options = Options(self.native or "little", version, native=bool(self.native))
        out = io.BytesIO()
        try:
            with open_params(file, options, self.format) as saved:
                if (mismatch := self._compare(saved)) or self.format != "tvm":
                    return mismatch
                write_params(get_format("tvm"), saved.tensors, out, options)
        except FormatError as error:
            # The file has just been made, so it is no download.
            why = str(error).removesuffix(LIKELY_CUT).strip()
            text, cause = f"the saved file does not load: {why}", self._cause
            if not cause and (fields := self._reversed_fields(file, options)):
                text = f"the saved file loads only with its {fields} reversed"
                cause = MISORDERED_FIELD
            elif not cause and self.format != "tvm":
                cause = invalid_file(why)
            return Mismatch("outputs", text, cause=cause)
        expected = out.getvalue()
        if file == expected:
            return None
        at = next((at for at, (a, b) in enumerate(zip(file, expected, strict=False)) if a != b), 0)
        return Mismatch(
            "outputs",
            f"the saved file differs from TVM's at byte {at}, in a header: it has "
            f"{file[at : at + 8].hex(' ')}, expected {expected[at : at + 8].hex(' ')}",
        )
