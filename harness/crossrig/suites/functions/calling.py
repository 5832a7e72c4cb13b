"""Calls a function through the shim, and reads its answers. See c/functions/shim.c."""

import functools
import math
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

import numpy as np

from crossrig.calls.device import Library
from crossrig.cases.case import Answer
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
from crossrig.subjects.functions.signature import RETURNED, Signature, Variable, load_signatures
from crossrig.subjects.functions.spec import FunctionSpec
from crossrig.suites.functions import memory
from crossrig.suites.functions import places as pointer_places
from crossrig.suites.functions.table import CallTable, keeps_crossings, lay_out
from crossrig.suites.functions.trial import Trial, TrialResult, shape_of
from crossrig_devices.targets import ByteOrder

EXPORT = "crossrig.function"

_OWN_FRAMES = re.compile(
    r", called from (call_functions|run_steps|crossrig_thunk_\d+)( \([^()]*\))?"
)
_GUARD = re.compile(r"((?:read or )?wrote \w+ the \w+ of|changed its read-only) region (\d+)")
_NULL_HANDLE = re.compile(r"handle (\d+) is NULL")


class NoHandle(CallError):
    """A call gave NULL for a handle, so the rest of the chain was not made."""


class Caller:
    """One function in one runner."""

    def __init__(
        self, lib: Callable[[], Library], name: str, signature: Signature, align: int = 1
    ) -> None:
        """`lib` is asked anew each time, since its device may be let go between two uses."""
        self.lib, self.name, self.signature, self.align = lib, name, signature, align
        self.buffer_names = [each.name for each in signature.buffers]
        """Those by which a returned pointer's place is numbered."""
        self.encoded: Mapping[Trial, tuple[Array, bytes]] = {}
        """The trials that have been encoded already."""

    def elsewhere(self, lib: Callable[[], Library], signature: Signature) -> "Caller":
        """Code that stands for this function: itself in another build, or its reference in C."""
        own = {step.function for step in self.signature.steps}
        others = [step.function for step in signature.steps if step.function not in own]
        other = Caller(lib, others[-1] if others else self.name, signature, self.align)
        other.buffer_names = self.buffer_names
        return other

    def with_inputs(self, names: Collection[str]) -> "Caller":
        return self.elsewhere(self.lib, self.signature.with_inputs(names))

    @functools.cached_property
    def order(self) -> ByteOrder:
        return self.lib().device.byteorder

    def table(self, trial: Trial, *, timed: bool = False) -> CallTable:
        return CallTable(self.signature, trial, self.align, self.order, timed=timed)

    def encode(self, trial: Trial) -> tuple[Array, bytes]:
        return self.encoded.get(trial) or self.table(trial).arguments()

    def decode(self, trial: Trial, answer: Answer) -> TrialResult:
        if answer.error:
            return TrialResult(None, error=self.explained(trial, answer.error))
        signature, data, start = self.signature, answer.arrays[0], 0

        def take(variables: Iterable[Variable]) -> dict[str, Array]:
            nonlocal start
            values = {}
            for variable in variables:
                shape = (*trial.stacked, *shape_of(signature, variable, trial.sizes))
                size = variable.type.size
                rows = data[start : start + size * math.prod(shape)].reshape(-1, size)
                start += rows.size
                for name, field in variable.leaves():
                    values[name] = memory.field_of(rows, field, shape, self.order)
            return values

        outputs, watched = take(signature.outputs), take(signature.watched)
        crossings = signature.crossings if keeps_crossings(trial) else ()
        sent = tuple(take(map(signature.variable, each.names)) for each in crossings)
        if signature.returns_pointer:
            outputs[RETURNED] = self._places(trial, outputs[RETURNED])
        return TrialResult(outputs, bool(data[-1]), watched=watched, sent=sent)

    def _places(self, trial: Trial, from_shim: Array) -> Array:
        places = lay_out(self.signature, trial, self.align)[1]
        by_region = {region: name for name, (region, _, _) in places.items()}
        values = from_shim.reshape(-1).tolist()
        found = [pointer_places.from_shim(x, by_region, self.buffer_names) for x in values]
        return np.array(found, np.int64).reshape(from_shim.shape)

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
        if isinstance(error, CallError) and (found := _NULL_HANDLE.search(text)):
            reason = f"the handle {self.signature.variables[int(found[1])].name} is NULL"
            return NoHandle(f"{self.name}: {reason}", reason)
        if isinstance(error, CallError) and not isinstance(error, OutOfMemory):
            raise InputError(f"cannot call {self.name}: {error.reason or error}")
        error.args = (text,)
        return error

    def __call__(self, trials: Sequence[Trial], most_deaths: int = 4) -> list[TrialResult]:
        """An `Oracle`. After so many crashes, or one hang, the rest get no answer."""
        found: list[TrialResult] = []
        while (rest := trials[len(found) :]) and most_deaths > 0:
            replies = self.lib().replies((EXPORT, self.encode(trial)) for trial in rest)
            for trial, reply in zip(rest, replies, strict=False):
                found.append(self.decode(trial, reply))
                if isinstance(reply.error, Crashed | Timeout):
                    most_deaths = 0 if isinstance(reply.error, Timeout) else most_deaths - 1
                    break
        return found + [TrialResult(None)] * (len(trials) - len(found))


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


def caller_in(lib: Callable[[], Library], spec: FunctionSpec, given: Collection[str]) -> Caller:
    """For the function in another build, where the same variables are `given` values."""
    return callers_in(lib, spec)[0].with_inputs(given)


_loaded = functools.lru_cache(32)(load_signatures)
