"""Writes a trial as the table that c/functions/shim.c follows."""

import math
from typing import NamedTuple

import numpy as np

from crossrig.core import dtypes
from crossrig.core.dtypes import Array
from crossrig.core.errors import InputError
from crossrig.subjects.functions.grammar import evaluate, names_in
from crossrig.subjects.functions.signature import Argument, ChainStep, Signature, Variable
from crossrig.suites.functions import memory
from crossrig.suites.functions.trial import AT_END, Trial, shape_of
from crossrig_devices.targets import ByteOrder

_NOWHERE, _STORED = -1, -2
_COPY, _ADDRESS, _CONVERT, _REQUIRE = -1, -2, -3, -4

Pair = tuple[int, int]
Place = tuple[int, int, int]
"""A region, an offset and a length."""


class Region(NamedTuple):
    size: int
    at_end: bool
    gap: int
    stride: int = 0
    """From one row of a stack to the next."""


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
) -> tuple[list[Region], dict[str, Place]]:
    """The regions, and each buffer's region, offset and length. Region 0 is left for scalars."""
    regions, places = [Region(0, False, 0)], dict[str, Place]()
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
        if trial.rows:
            stride = size + -size % unit
            regions.append(Region(trial.rows * stride, False, 0, stride))
        elif trial.placement == AT_END:
            regions.append(Region(size, True, -size % unit))
        else:  # Buffers differ, since code may assume that all are aligned like the first.
            steps = trial.placement and (trial.placement * len(regions)) % 8
            regions.append(Region(size, False, steps * unit))
    return regions, places


def keeps_crossings(trial: Trial) -> bool:
    """Whether its answer also has what the chain had written at each crossing."""
    return not (trial.rows or trial.overlap or trial.arrived)


class CallTable:
    """Region 0 holds all that is no buffer: scalars, results, structs, and bytes that travel."""

    def __init__(
        self,
        signature: Signature,
        trial: Trial,
        align: int,
        order: ByteOrder,
        *,
        timed: bool = False,
    ) -> None:
        self._signature, self._trial, self._order = signature, trial, order
        self._regions, self._places = lay_out(signature, trial, align)
        self._used, self._align = 0, 1
        self._contents: list[tuple[int, Array]] = []
        """Offsets in region 0, with their bytes: one row for all, or one for each."""
        self._steps: list[list[int]] = []
        self._kept: list[Place] = []
        self.starts: list[int] = []
        """For each call, how many steps come before those that prepare it."""
        for variable in signature.variables:
            if not (variable.extents or variable.given or variable.is_struct):
                self._places[variable.name] = self._slot(variable.type.size, variable.type.align)
        for at, step in enumerate(signature.steps):
            self.starts.append(len(self._steps))
            self._call(step)
            if signature.crossings and not timed:
                self._cross(at)

    def _slot(self, size: int, align: int = 16, contents: Array | None = None) -> Place:
        offset = self._used + -self._used % align
        self._used, self._align = offset + size, max(self._align, align)
        if contents is not None:
            self._contents.append((offset, contents))
        return 0, offset, size

    def _add(self, step: int, *pairs: Pair) -> None:
        self._steps.append([step, len(pairs), *(number for pair in pairs for number in pair)])

    def _call(self, step: ChainStep) -> None:
        result = self._places[step.result][:2] if step.result else (_NOWHERE, 0)
        self._add(step.thunk, result, *[self._pointer_to(each) for each in step.arguments])
        if step.gives_handle:
            self._require(step.result, result[1])

    def _require(self, name: str, offset: int) -> None:
        number = [each.name for each in self._signature.variables].index(name)
        self._add(_REQUIRE, (_STORED, offset), (number, 0))

    def _pointer_to(self, argument: Argument) -> Pair:
        """A pointer argument itself, or the address of any other."""
        kind = argument.type
        if argument.kind == "null":
            return _NOWHERE, 0
        if argument.kind in ("scalar", "value"):
            return self._slot(kind.size, kind.align, self._bytes_of(argument))[:2]
        if argument.kind == "struct" and argument.text not in self._places:
            self._build(argument)
        source = self._places[argument.text]
        if argument.kind == "handle":
            if source[0]:  # An earlier call put it in a buffer.
                stored = self._slot(source[2])
                self._add(_COPY, stored[:2], source[:2], (source[2], 0))
                self._require(argument.text, stored[1])
                source = stored
            return _STORED, source[1]
        if argument.conversion:
            converted = self._slot(kind.size, kind.align)[:2]
            signed = self._signature.variable(argument.text).type.fields[0].dtype.startswith("int")
            sizes = kind.size, -source[2] if signed else source[2]
            self._add(_CONVERT, converted, source[:2], sizes, argument.conversion)
            return converted
        return source[:2]

    def _bytes_of(self, argument: Argument) -> Array:
        signature, trial = self._signature, self._trial
        if argument.kind == "scalar":
            variable = signature.variable(argument.text)
            values = [trial.values[name] for name, _ in variable.leaves()]
        elif trial.rows and trial.values.keys() & names_in(argument.text):
            rows = map(trial.row, range(trial.rows))
            values = [np.array([argument_value(signature, argument, each) for each in rows])]
        else:
            values = [argument_value(signature, argument, trial)]
        return memory.to_rows(argument.type, values, self._order)

    def _build(self, struct: Argument) -> None:
        """Fields that the call does not name are zero."""
        _, start, _ = self._places[struct.text] = self._slot(struct.type.size, struct.type.align)
        for member in struct.members:
            argument, place = member.argument, (0, start + member.offset)
            if member.by_address:
                self._add(_ADDRESS, place, self._pointer_to(argument))
            elif argument.kind == "result":
                self._add(_COPY, place, self._pointer_to(argument), (argument.type.size, 0))
            else:
                rows = self._bytes_of(argument)
                self._contents.append((place[1], rows[:, : struct.type.size - member.offset]))

    def _cross(self, step: int) -> None:
        trial = self._trial
        for at, crossing in enumerate(self._signature.crossings):
            for name in crossing.names if crossing.after == step else ():
                own, variable = self._places[name], self._signature.variable(name)
                if trial.arrived and trial.arrived.crossing == at:
                    values = [trial.arrived.values[leaf] for leaf, _ in variable.leaves()]
                    rows = memory.to_rows(variable.type, values, self._order).reshape(1, -1)
                    self._add(_COPY, own[:2], self._slot(own[2], 1, rows)[:2], (own[2], 0))
                elif keeps_crossings(trial):
                    self._kept.append(self._slot(own[2], 1))
                    self._add(_COPY, self._kept[-1][:2], own[:2], (own[2], 0))

    def _first_contents(self, variable: Variable) -> Array | None:
        trial = self._trial
        if variable.given:
            values = [trial.values[name] for name, _ in variable.leaves()]
            return memory.to_rows(variable.type, values, self._order)
        if any(field.bit_count for field in variable.type.fields):
            count = math.prod((*trial.stacked, *shape_of(self._signature, variable, trial.sizes)))
            return memory.unwritten(variable.type, count, trial.fill, self._order)
        return None

    def arguments(self) -> tuple[Array, bytes]:
        """The shim's two inputs: the table, and the data that it loads."""
        signature, trial, places = self._signature, self._trial, self._places
        rows, stride = trial.rows or 1, self._used + -self._used % self._align
        scalars = np.zeros((rows, stride), np.uint8)
        for offset, contents in self._contents:  # Bit-fields share their bytes.
            scalars[:, offset : offset + contents.shape[1]] |= contents
        regions = [Region(scalars.size, False, 0, stride), *self._regions[1:]]
        loads, data = [(0, 0, stride, 0, False)], bytearray(scalars.tobytes())
        for variable in signature.buffers:
            if (first := self._first_contents(variable)) is not None:
                overlapped = trial.overlap and trial.overlap.input == variable.name
                keep = not variable.writable and not overlapped
                loads.append((*places[variable.name], len(data), keep))
                data += first.tobytes()
        reads = [places[each.name] for each in (*signature.outputs, *signature.watched)]
        table = [trial.fill, rows]
        for entries in (regions, loads, self._steps, reads + self._kept):
            table += [len(entries), *(number for entry in entries for number in entry)]
        return np.array(table, np.int64), bytes(data)
