"""Runs the files that `steering` made by changing a header.

Nothing says whether such a file is valid, so a loader may refuse it or load it. But it must survive
it, and do the same with it on every device.
"""

import functools
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from crossrig.calls.device import Library
from crossrig.cases.case import Answer, Case, Returns, compare_named
from crossrig.cases.cell import Cell
from crossrig.cases.compare import Mismatch, float_limits, is_float
from crossrig.cases.crash_budget import small_crash_budget
from crossrig.cases.suite import Outcome, SuiteContext
from crossrig.core.dtypes import Array
from crossrig.core.errors import CallError
from crossrig.diagnosis.causes import Cause
from crossrig.diagnosis.peers import PeerSilent, ask_peer, doubt
from crossrig.suites.params.expectations import Odd
from crossrig.suites.params.layouts.base import Layout
from crossrig.suites.params.steered import STEERED, steered_files
from crossrig.suites.params.values import QUANTISED
from crossrig_devices.probe import own_target

_CATEGORY = f"{STEERED} files"
_ROUNDING_STEPS = 64
LOADS_ELSEWHERE = Cause(
    "loads-on-some",
    "a file loads on one device, and is refused on another",
    "Look at how the header's rarer fields are read and checked.",
    "byteorder",
)


@dataclass(eq=False)
class LoadsAlike(Odd, kind="loads-alike"):
    """For a file that a loader may accept or refuse, so long as it does what it did on `peer`."""

    peer: str
    arrays: tuple[Array, ...] | None
    """None if it was refused there."""
    names: tuple[str | None, ...] = ()
    may_refuse: bool = False
    has_native_blocks: bool = False
    """True if bytes may be quantised blocks, which each device gives in its own byte order."""

    def declines(self, answer: Answer) -> bool:
        must_load = self.arrays is not None and not self.may_refuse
        return super().declines(answer) and not (must_load and _is_refusal(answer))

    def check_refusal(self, reason: str) -> Mismatch | None:
        text = f"it refused a file that loads on {self.peer}: {reason}"
        return Mismatch("refused", text, cause=LOADS_ELSEWHERE)

    def check(self, answer: Answer) -> Mismatch | None:
        if self.arrays is None:
            text = f"accepted a file that is refused on {self.peer}"
            return Mismatch("accepted", text, cause=LOADS_ELSEWHERE)
        named = dict(zip(self.names, self.arrays, strict=True))
        if len(named) == len(self.arrays) and None not in named:
            own = dict(zip(answer.names, answer.arrays, strict=True))
            expected = {str(name): self._settled(x, own.get(name)) for name, x in named.items()}
            mismatch = compare_named(answer.names, answer.arrays, expected)
        else:
            actual = [*answer.arrays, *[None] * len(self.arrays)]
            mismatch = Returns(tuple(map(self._settled, self.arrays, actual))).check(answer)
        return mismatch and replace(mismatch, message=f"{mismatch.message}, as on {self.peer}")

    def _settled(self, theirs: Array, own: Array | None) -> Array:
        """What is expected, given what may differ. A loader may compute, as to dequantise."""
        if own is None or (own.dtype, own.shape) != (theirs.dtype, theirs.shape):
            return theirs
        if not is_float(own.dtype):
            return own if self.has_native_blocks and own.dtype == np.uint8 else theirs
        with np.errstate(all="ignore"):
            ours, wanted = own.astype(np.float64), theirs.astype(np.float64)
            finite = np.isfinite(wanted)
            eps, tiny, _ = float_limits(own.dtype)
            share = min(_ROUNDING_STEPS * eps, 0.01)
            room = share * np.abs(wanted[finite]).max(initial=0) + tiny
            alike = np.where(finite, np.abs(ours - wanted) <= room, ~np.isfinite(ours))
        return np.where(alike, own, theirs)


def _is_refusal(answer: Answer) -> bool:
    """Unlike its subclasses, a plain CallError is the loader's own decision."""
    return type(answer.error) is CallError and not answer.error.impossible_output


def run(
    context: SuiteContext, layout: Layout, prefix: str, kinds: Collection[str], *, faulty: bool
) -> Iterator[Outcome]:
    """`layout` is bound to the loader, which offers `kinds` here. Its cases start with `prefix`.

    If it is `faulty` with valid files, its answers to these would only show that fault again.
    """
    cells, own = list(context.cells), own_target()
    if layout.rules.file_byte_order == "native":
        cells = [cell for cell in cells if own and cell.target.byteorder == own.byteorder]
    files = steered_files(context.job, prefix) if context.cell in cells else []
    cases = [
        Case(f"{prefix}/{at}", layout.export, (layout.argument(file),), Odd(), category=_CATEGORY)
        for at, file in enumerate(files)
    ]
    if not cases or not context.may_run(prefix):
        return
    first = min(cells, key=lambda x: (bool(x.variant.name), doubt(x.target, x.features)))
    if first != context.cell and not faulty:
        question = functools.partial(_answers, context, cases)
        try:
            answers = ask_peer(context, first.name, question, about=prefix)
        except PeerSilent:
            context.note(f"steered files were not compared with {first.name}, which did not answer")
        else:
            cases = [
                replace(case, expect=_expected(answer, first, context.cell, kinds))
                for case, answer in zip(cases, answers, strict=True)
            ]
    for outcome in context.run_cases(cases):
        # Declining is a right answer, so it leaves nothing untested.
        yield outcome._replace(status="passed") if outcome.status == "unsupported" else outcome


def _answers(context: SuiteContext, cases: Sequence[Case], lib: Library) -> list[Answer | None]:
    offered = [case for case in cases if case.function in lib.exports]
    found = dict(small_crash_budget(context.job).answers(lib, offered))
    return [found.get(case) for case in cases]


def _expected(answer: Answer | None, peer: Cell, own: Cell, kinds: Collection[str]) -> Odd:
    """A device with narrower pointers may refuse more, since a size may not fit them."""
    their_bits, own_bits = peer.target.pointer_bits, own.target.pointer_bits
    if answer and _is_refusal(answer) and own_bits <= their_bits:
        return LoadsAlike(peer.name, None)
    if answer is None or answer.error:
        return Odd()
    lacks_dtype = any(array.dtype.name not in kinds for array in answer.arrays)
    has_blocks = not set(kinds).isdisjoint(QUANTISED)
    return LoadsAlike(
        peer.name,
        tuple(answer.arrays),
        tuple(answer.names),
        may_refuse=own_bits < their_bits or lacks_dtype,
        has_native_blocks=has_blocks and own.target.byteorder != peer.target.byteorder,
    )
