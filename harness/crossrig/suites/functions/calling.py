"""One trial of a function, and how it goes to the shim and comes back. See c/functions/shim.c."""

import functools
import math
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from crossrig.calls.device import Library
from crossrig.cases.case import Answer
from crossrig.cases.compare import is_float
from crossrig.core import dtypes
from crossrig.core.dtypes import Array
from crossrig.core.errors import (
    CallError,
    Crashed,
    Error,
    InputError,
    MemoryFault,
    OutOfMemory,
    Timeout,
)
from crossrig.subjects.functions.grammar import evaluate
from crossrig.subjects.functions.signature import (
    RETURNED,
    Argument,
    Signature,
    Variable,
    load_signatures,
)
from crossrig.subjects.functions.spec import FunctionSpec
from crossrig.suites.functions import places as pointer_places
from crossrig_devices.targets import ByteOrder

EXPORT = "crossrig.function"
AT_END, AT_START = -1, 0
FILLS = (0xA5, 0x5B)
"""As a float the first is nearly 0, so only the second shows a sum that starts from its output."""

Values = Mapping[str, Array]
"""By leaf: a variable's name, or that and a field's."""

_OWN_FRAMES = re.compile(r", called from (call_functions|crossrig_thunk_\d+)( \([^()]*\))?")
_GUARD = re.compile(r"((?:read or )?wrote \w+ the \w+ of|changed its read-only) region (\d+)")


class Overlap(NamedTuple):
    output: str
    input: str
    shift: int
    """The output starts this many elements after the input."""


@dataclass(frozen=True, eq=False)
class Trial:
    """One set of inputs, and where they lie."""

    sizes: Mapping[str, int]
    values: Values
    id: str = ""
    category: str = ""
    patterns: Mapping[str, str] = field(default_factory=dict)
    """How each leaf was drawn."""
    placement: int = AT_END
    """Against the guard after it; against the one before it; or some elements from that."""
    fill: int = FILLS[0]
    overlap: Overlap | None = None

    @property
    def elements(self) -> int:
        return sum(each.size for each in self.values.values())


class Result(NamedTuple):
    outputs: Values | None
    """None if there is an error, or the judge has no answer."""
    out_of_range: bool = False
    """Whether a float overflowed or underflowed on the way."""
    error: Error | None = None
    undefined: Values | None = None
    """Marks the elements of which a reference says nothing."""
    masked: frozenset[str] = frozenset()
    """The leaves that a reference gave as masked arrays, so left open on purpose."""


Oracle = Callable[[Sequence[Trial]], list[Result]]


class Region(NamedTuple):
    size: int
    at_end: bool
    gap: int


def distance(actual: Array, expected: Array) -> Array:
    """0 where they are equal or both NaN. Where only one is finite it is the largest float."""
    got, wanted = np.array(actual, np.float64), np.array(expected, np.float64)
    if not is_float(expected.dtype):
        unequal = actual != expected
        if actual.dtype != expected.dtype and actual.dtype.kind == "u":  # As (size_t)-1 is.
            tops = [each == np.iinfo(each.dtype).max for each in (actual, expected)]
            unequal &= ~(tops[0] & tops[1])
        return np.where(unequal, np.maximum(np.abs(got - wanted), 1), 0)
    same = (got == wanted) | (np.isnan(got) & np.isnan(wanted))
    most = np.finfo(np.float64).max
    return np.where(same, 0, np.nan_to_num(np.abs(got - wanted), nan=most, posinf=most))


def shape_of(signature: Signature, variable: Variable, sizes: Mapping[str, int]) -> tuple[int, ...]:
    known = {**signature.constants, **sizes}
    return tuple(evaluate(text, known) for text in variable.extents)


def argument_value(signature: Signature, argument: Argument, trial: Trial) -> Array:
    """A number that does not fit its parameter wraps round, as in C."""
    assert argument.type.number
    dtype = dtypes.native(argument.type.number.dtype)
    scalars = {name: each.item() for name, each in trial.values.items() if not each.ndim}
    try:
        value = evaluate(argument.text, {**signature.constants, **scalars, **trial.sizes})
        if dtype.kind in "iu":
            return np.array(int(value) % 2**64, np.uint64).astype(dtype)
        with np.errstate(over="ignore"):
            return np.array(float(value)).astype(dtype)
    except (ArithmeticError, TypeError, ValueError) as error:
        raise InputError(f"cannot work out {argument.text}: {error}. Bound its values.") from None


def lay_out(
    signature: Signature, trial: Trial, align: int
) -> tuple[list[Region], dict[str, tuple[int, int, int]]]:
    """The regions, and each buffer's region, offset and length. Region 0 is left for scalars."""
    regions, places = [Region(0, False, 0)], dict[str, tuple[int, int, int]]()
    overlap = trial.overlap
    for variable in signature.variables:
        if not variable.extents or (overlap and variable.name == overlap.output):
            continue
        item, unit = variable.type.size, max(align, variable.type.align)
        size = length = item * math.prod(shape_of(signature, variable, trial.sizes))
        offset = 0
        if overlap and variable.name == overlap.input:
            size += abs(overlap.shift) * item
            offset = max(-overlap.shift, 0) * item
            places[overlap.output] = len(regions), offset + overlap.shift * item, length
        places[variable.name] = len(regions), offset, length
        if trial.placement == AT_END:
            regions.append(Region(size, True, -size % unit))
        else:  # Buffers differ, since code may assume that all are aligned like the first.
            steps = trial.placement and (trial.placement * len(regions)) % 8
            regions.append(Region(size, False, steps * unit))
    return regions, places


class Caller:
    """One function in one runner."""

    def __init__(
        self, lib: Callable[[], Library], name: str, signature: Signature, align: int = 1
    ) -> None:
        """`lib` is asked anew each time, since its device may be let go between two uses."""
        self.lib, self.name, self.signature, self.align = lib, name, signature, align
        self.buffer_names = [each.name for each in signature.buffers]
        """Those by which a returned pointer's place is numbered."""

    def elsewhere(self, lib: Callable[[], Library], signature: Signature) -> "Caller":
        """Code that stands for this function: itself in another build, or its reference in C."""
        same = signature.steps[-1].function == self.signature.steps[-1].function
        other = Caller(
            lib, self.name if same else signature.steps[-1].function, signature, self.align
        )
        other.buffer_names = self.buffer_names
        return other

    def with_inputs(self, names: Collection[str]) -> "Caller":
        return self.elsewhere(self.lib, self.signature.with_inputs(names))

    @functools.cached_property
    def _order(self) -> ByteOrder:
        return self.lib().device.byteorder

    def _bytes(self, variable: Variable, values: Values) -> bytes:
        kind, leaves = variable.type, list(variable.leaves())
        parts = [
            dtypes.to_bytes(values[name].astype(each.dtype, copy=False), self._order)
            for name, each in leaves
        ]
        if kind.number:
            return parts[0].tobytes()
        widths = [math.prod(f.shape) * dtypes.native(f.dtype).itemsize for _, f in leaves]
        rows = np.zeros((parts[0].size // widths[0], kind.size), np.uint8)
        for (_, each), part, width in zip(leaves, parts, widths, strict=True):
            rows[:, each.offset : each.offset + width] = part.reshape(-1, width)
        return rows.tobytes()

    def encode(self, trial: Trial) -> tuple[Array, bytes]:
        signature, overlap = self.signature, trial.overlap
        regions, places = lay_out(signature, trial, self.align)
        scalars, steps = bytearray(), list[int]()

        def scalar(data: bytes) -> tuple[int, int]:
            scalars.extend(bytes(-len(scalars) % 64) + data)
            return 0, len(scalars) - len(data)

        if returns := signature.variables[0].name == RETURNED:
            size = signature.variables[0].type.size
            places[RETURNED] = (*scalar(bytes(size)), size)
        for at, step in enumerate(signature.steps, start=1):
            steps += [step.thunk, len(step.arguments) + 1]
            steps += places[RETURNED][:2] if returns and at == len(signature.steps) else (-1, 0)
            for argument in step.arguments:
                if argument.kind == "buffer":
                    steps += places[argument.text][:2]
                elif argument.kind == "scalar":
                    steps += scalar(self._bytes(signature.variable(argument.text), trial.values))
                elif argument.kind == "value":
                    value = argument_value(signature, argument, trial)
                    steps += scalar(dtypes.to_bytes(value, self._order).tobytes())
                else:
                    steps += (-1, 0)
        regions[0] = Region(len(scalars), False, 0)
        loads, data = [(0, 0, len(scalars), 0, False)], scalars
        for variable in signature.inputs:
            if variable.extents:
                keep = not variable.writable and not (overlap and overlap.input == variable.name)
                loads.append((*places[variable.name], len(data), keep))
                data += self._bytes(variable, trial.values)
        reads = [places[each.name] for each in signature.outputs]
        table = [trial.fill, len(regions), *(n for each in regions for n in each)]
        table += [len(loads), *(n for each in loads for n in each), len(signature.steps), *steps]
        table += [len(reads), *(n for each in reads for n in each)]
        return np.array(table, np.int64), bytes(data)

    def decode(self, trial: Trial, answer: Answer) -> Result:
        if answer.error:
            return Result(None, error=self.explained(trial, answer.error))
        data, outputs, start = answer.arrays[0], {}, 0
        for variable in self.signature.outputs:
            shape, size = shape_of(self.signature, variable, trial.sizes), variable.type.size
            rows = data[start : start + size * math.prod(shape)].reshape(-1, size)
            start += rows.size
            for name, each in variable.leaves():
                dtype = dtypes.native(each.dtype)
                part = rows[:, each.offset : each.offset + dtype.itemsize * math.prod(each.shape)]
                outputs[name] = dtypes.from_bytes(
                    part.tobytes(), dtype, (*shape, *each.shape), self._order
                )
        if self.signature.returns_pointer:
            outputs[RETURNED] = self._place(trial, int(outputs[RETURNED]))
        return Result(outputs, bool(data[-1]))

    def _place(self, trial: Trial, from_shim: int) -> Array:
        places = lay_out(self.signature, trial, self.align)[1]
        by_region = {region: name for name, (region, _, _) in places.items()}
        return np.array(pointer_places.from_shim(from_shim, by_region, self.buffer_names), np.int64)

    def explained(self, trial: Trial, error: Exception) -> Error:
        """Names the function and the buffer, where the shim knows only numbers."""
        if not isinstance(error, Error):
            raise error
        text = re.sub(f"'?{re.escape(EXPORT)}'?:?", lambda _: self.name, str(error))
        text = _OWN_FRAMES.sub("", text)
        if found := _GUARD.search(text):
            places = lay_out(self.signature, trial, self.align)[1]
            names = [name for name, place in places.items() if place[0] == int(found[2])]
            text = text.replace(found[0], f"{found[1]} {' and '.join(names) or 'its arguments'}")
            return MemoryFault(text, getattr(error, "signal", ""), getattr(error, "function", ""))
        if isinstance(error, CallError) and not isinstance(error, OutOfMemory):
            raise InputError(f"cannot call {self.name}: {error.reason or error}")
        error.args = (text,)
        return error

    def __call__(self, trials: Sequence[Trial], most_deaths: int = 4) -> list[Result]:
        """An `Oracle`. After so many crashes, or one hang, the rest get no answer."""
        found: list[Result] = []
        while (rest := trials[len(found) :]) and most_deaths > 0:
            replies = self.lib().replies((EXPORT, self.encode(trial)) for trial in rest)
            for trial, reply in zip(rest, replies, strict=False):
                found.append(self.decode(trial, reply))
                if isinstance(reply.error, Crashed | Timeout):
                    most_deaths = 0 if isinstance(reply.error, Timeout) else most_deaths - 1
                    break
        return found + [Result(None)] * (len(trials) - len(found))


def signatures_in(lib: Library, name: str) -> list[Signature]:
    """The function's own, and that of its reference in C if it has one."""
    (reply,) = lib.replies([("crossrig.signatures", ())])
    if reply.error:
        raise reply.error
    return _loaded(reply.arrays[0].tobytes())[name]


def callers_in(lib: Callable[[], Library], spec: FunctionSpec) -> tuple[Caller, Caller | None]:
    """For the function, and for its reference in C if it has one."""
    own, *twins = signatures_in(lib(), spec.name)
    caller = Caller(lib, spec.name, own, spec.align)
    return caller, caller.elsewhere(lib, twins[0]) if twins else None


_loaded = functools.lru_cache(32)(load_signatures)
