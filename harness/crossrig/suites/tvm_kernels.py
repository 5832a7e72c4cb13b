"""The `tvm` suite: TVM's kernels that are no op of NumPy's, compared between devices.

A signature does not say which tensors a kernel writes. So each is filled with seeded values and
comes back after the call. Those that the judge changes are the outputs, and a kernel that adds to
its output, or works in place, needs no special treatment.
"""

import functools
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from crossrig.calls.crashes import UndefinedBehaviour
from crossrig.calls.device import Library
from crossrig.cases.case import Case
from crossrig.cases.compare import identical
from crossrig.cases.suite import Job, Outcome, Suite, SuiteContext
from crossrig.core.dtypes import Array
from crossrig.core.errors import CallError, Error
from crossrig.diagnosis.peers import (
    Peer,
    PeerCase,
    PeerSilent,
    ask_peer,
    in_order_of_trust,
    peer_of,
)
from crossrig.subjects.settings import has_tvm_kernels
from crossrig.suites.models.bias import judged_again
from crossrig.suites.models.seeded import Arrays, InputSpec, ModelSignature, seeded_run
from crossrig.suites.models.trial import JudgeRefusal, ModelOutputs, named_outputs, tolerance_for
from crossrig.tvm import signatures
from crossrig.tvm.signatures import IN_OUT, KernelParameter, Sizes, UnknownSignature

_LEAST_CASES = 8
_WILD_INDEX = 1 << 28


class _Answers(NamedTuple):
    """What one device makes of one kernel."""

    export: str
    cases: Sequence[Case] = ()
    problem: str = ""
    """Why passing them would prove too little."""
    died: bool = False


class _Race(Exception):
    """Unlike a crash, it does not come of unsuitable values, so no others are tried."""


class _Caller:
    """Makes one kernel's cases, which expect what it gives on this device."""

    def __init__(
        self, lib: Library, export: str, parameters: Sequence[KernelParameter], peer: Peer | None
    ) -> None:
        self._peer = peer
        self._lib, self._export, self._parameters = lib, export, parameters
        # Two parameters may have one name.
        names = [each.name for each in parameters]
        self._names = [x if names.count(x) == 1 else f"{x}#{at}" for at, x in enumerate(names)]
        self._last: tuple[Mapping[str, Array], Error | None] = {}, None

    def answers(self, seed: int) -> _Answers:
        drawn = signatures.draw_sizes(self._parameters, seed)
        rng = np.random.default_rng(seed % 2**64)
        indices = self._indices(drawn[len(drawn) // 2], rng)
        cases, changes, died = [], False, False
        inputs: Mapping[str, Array]
        for turn in range(max(len(drawn), _LEAST_CASES)):
            sizes = drawn[turn % len(drawn)]
            try:
                inputs, outputs = seeded_run(self._signature(sizes, indices), self._run, {}, rng)
            except (JudgeRefusal, _Race):
                inputs, error = self._last
                if error is None or isinstance(error, CallError):  # It asserts other sizes.
                    continue
                outputs, died = {}, True
            changes |= any(
                n not in inputs or not identical(x, inputs[n]) for n, x in outputs.items()
            )
            cases.append(self._case(sizes, f"{seed}.{turn}", inputs, outputs))
        problem = ""
        if not cases:
            problem = (
                f"no arguments were found that suit it: {self._last[1] or 'it gives only NaN'}"
            )
        elif not changes and not died:
            problem = "it changes no tensor, and returns nothing"
        return _Answers(self._export, cases, problem, died)

    def _indices(self, sizes: Sizes, rng: np.random.Generator) -> set[str]:
        """The integers that address memory. With a huge value in one of those, the kernel dies."""
        wide = {
            name: each
            for name, each in zip(self._names, self._parameters, strict=True)
            if each.dtype.kind in "iu" and each.dtype.itemsize >= 4 and each.name not in sizes
        }
        if not wide:
            return set()
        try:
            inputs, _ = seeded_run(self._signature(sizes, set(wide)), self._run, {}, rng)
        except (JudgeRefusal, _Race):
            return set()
        found = set()
        for name in wide:
            try:
                self._run({**inputs, name: np.full_like(inputs[name], _WILD_INDEX)})
            except JudgeRefusal:
                found.add(name)
            except _Race:
                continue
        return found

    def _signature(self, sizes: Sizes, indices: set[str]) -> ModelSignature:
        named = dict(zip(self._names, self._parameters, strict=True))
        extents = [n for name, x in named.items() if name not in indices for n in x.shape(sizes)]
        inputs = {}
        for name, parameter in named.items():
            bounds = None
            if parameter.dims is None and parameter.name in sizes:
                bounds = sizes[parameter.name], sizes[parameter.name]
            elif name in indices:
                bounds = 0, min(extents, default=1) - 1
            inputs[name] = InputSpec(parameter.dtype, parameter.shape(sizes), bounds)
        return ModelSignature(inputs)

    def _arguments(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        return {
            name if parameter.dims is None else IN_OUT + name: inputs[name]
            for name, parameter in zip(self._names, self._parameters, strict=True)
        }

    def _run(self, inputs: Mapping[str, Array]) -> Arrays:
        (reply,) = self._lib.replies([(self._export, self._arguments(inputs))])
        self._last = inputs, reply.error
        if isinstance(reply.error, UndefinedBehaviour) and reply.error.kind == "data race":
            raise _Race
        if reply.error:
            raise JudgeRefusal(str(reply.error))
        return named_outputs(reply)

    def _case(self, sizes: Sizes, label: str, inputs: Mapping[str, Array], outputs: Arrays) -> Case:
        shown = ",".join(f"{name}={size}" for name, size in sizes.items()) or "static"
        every = [parameter.dtype for parameter in self._parameters]
        return PeerCase(
            f"{self._export}/{shown}/{label}",
            self._export,
            self._arguments(inputs),
            ModelOutputs(outputs, tolerance_for(every)),
            every[0].name if len(set(every)) == 1 else "",
            "a dimension of 1" if 1 in sizes.values() else "signature",
            suite=TvmSuite.name,
            peer=self._peer,
        )


def _answers(
    context: SuiteContext, judge: str, lib: Library, left_out: Collection[str] = ()
) -> list[_Answers]:
    """`judge` names the cell of `lib`, if that is another than the one under test."""
    from crossrig.suites.broadcast.tvm_ops import operator_of

    job, peer = context.job, peer_of(context, judge, lib) if judge else None
    found = []
    for export, message in signatures.kernels_in(lib).items():
        if export in left_out:
            continue
        try:
            parameters = signatures.parse(message)
            if not operator_of(job, export, parameters):
                found.append(_Caller(lib, export, parameters, peer).answers(job.seed))
        except UnknownSignature as error:
            found.append(_Answers(export, problem=str(error)))
    return found


def _from_judges(context: SuiteContext) -> dict[str, tuple[str, _Answers]]:
    """For each kernel, the most trusted device before this one on which it does not die."""
    row = in_order_of_trust(context.cells, context.job.against)
    found: dict[str, tuple[str, _Answers]] = {}
    for cell in row[: row.index(context.cell)]:
        try:
            every = ask_peer(context, cell.name, functools.partial(_answers, context, cell.name))
        except PeerSilent:
            continue
        for answers in every:
            if not answers.died:
                found.setdefault(answers.export, (cell.name, answers))
        if all(answers.export in found for answers in every):
            break
    return found


class TvmSuite(Suite):
    name = "tvm"
    needs = "--tvm"
    takes_against = compares_devices = hidden_if_idle = True

    def parts(self, job: Job) -> Sequence[str]:
        return ["kernels"] if has_tvm_kernels(job) else []

    def run(self, context: SuiteContext, part: str) -> Iterator[Outcome]:
        judged = _from_judges(context)
        # A kernel that has no judge must still survive, and give the same answers twice.
        own = [("", answers) for answers in _answers(context, "", context.lib, judged.keys())]
        if context.lib.has(signatures.ONE_TASK):
            context.unchecked_races("a kernel waits at a barrier, so every loop ran as one task")
        for judge, answers in (*judged.values(), *own):
            if answers.problem:
                context.incomplete(f"the kernel {answers.export} is not checked: {answers.problem}")
            else:
                context.compared(f"the kernel {answers.export}", judge)
            yield from context.run_cases(answers.cases)

    def with_fresh_judge(self, job: Job, case: Case, lib: Library, peer: Library | None) -> Case:
        return judged_again(case, peer)


SUITE = TvmSuite()
