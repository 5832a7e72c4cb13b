"""Finds the nodes at which a runtime goes wrong, with no help from the runtime.

A cut of the graph is a model too. It is fed the right values, so it fails only for a fault of its
own nodes, and halving finds one such node in log2(n) runs. The search then goes on with the later
nodes, leaving out those of the same op and dtype, so each faulty op is found once.

If halving ends on a node that is right by itself, the fault takes several nodes. Two more
bisections find the shortest stretch that fails. One that only just fails is drift: no node is
wrong, and their roundings add up. One that fails by far is a fault in how nodes are put together.
"""

import bisect
import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from crossrig.cases.case import Answer, Case, FailedCall, judge
from crossrig.cases.compare import differing, is_float
from crossrig.core.dtypes import Array, from_bytes, to_bytes
from crossrig.core.text import counted
from crossrig.diagnosis import causes
from crossrig.diagnosis.causes import Cause
from crossrig.diagnosis.explain import Explanation, explain
from crossrig.suites.models.cuts import Cutter
from crossrig.suites.models.exports import ModelCase, Runtime
from crossrig.suites.models.reference import Reference
from crossrig.suites.models.trial import JudgeRefusal, ModelOutputs
from crossrig_devices.targets import ByteOrder

MOST_RUNS = 200
"""For one model on one device."""
_MOST_HANGS = 12
_FAR = 8
"""An error of so many tolerances is not one more rounding."""
_NEAR_TIES = 0.1

_NODE_ADVICE = "The replay is that node alone, with the right values as inputs."
_DRIFT = Cause(
    "drift",
    "small errors build up, and no node is wrong by itself",
    "If the runtime means to be less precise, state rtol and atol, or steps, beside the model.",
)
_TOGETHER = Cause(
    "wrong-together",
    "are each right alone, and wrong together",
    "Look at how the runtime fuses them, and at the buffers that they share.",
)
_WEIGHTS = causes.NOT_SWAPPED._replace(
    title="weights are not swapped: each value's bytes are in reverse order",
    advice="An ONNX file's raw_data is little-endian. Swap it once on a big-endian device.",
)


class SearchStuck(Exception):
    """The search cannot go on."""


class _Declined(SearchStuck):
    pass


class Search:
    """One model on one device. What it has found in one trial is left out of the next."""

    def __init__(
        self, call: Callable[[Case], Answer], runtime: Runtime, order: ByteOrder, keeps_rank: bool
    ) -> None:
        self._call, self._runtime, self._order, self._keeps_rank = call, runtime, order, keeps_rank
        self.runs, self._hangs = 0, 0
        self._faulty: set[tuple[str, str]] = set()
        self._lifted = False
        self._tried: dict[tuple[tuple[int, ...], bool], FailedCall | None] = {}

    def faults(self, cutter: Cutter) -> Iterator[Explanation]:
        """For a trial that has failed. Each has only its isolated case. Raises SearchStuck."""
        self._cutter, self._tried = cutter, {}
        nodes, known_to_fail = cutter.nodes, not self._faulty and not self._lifted
        while nodes := [at for at in nodes if self._kind(at) not in self._faulty]:
            if not known_to_fail and not self._run(nodes):
                return
            stretch = self._narrow(nodes)
            if not (failed := self._run(stretch)):
                return
            lifted, known_to_fail = self._lifted, False
            if stretch[1:] and (biased := self._rounding_wrongly(stretch)):
                stretch = biased
            yield self._of_stretch(stretch, failed) if stretch[1:] else self._of_node(stretch[0])
            # A node whose weights were loaded wrongly may have a fault of its own too.
            nodes = nodes[nodes.index(stretch[-1]) + (lifted == self._lifted) :]

    def declined(self, cutter: Cutter) -> list[str]:
        self._cutter, self._tried = cutter, {}
        found: dict[str, str] = {}
        firsts = {self._kind(at): at for at in reversed(cutter.nodes)}.values()
        # The later nodes of an op matter only if it is some attribute that the runtime lacks.
        for at in sorted(cutter.nodes, key=lambda at: at not in firsts):
            if found and at not in firsts:
                break
            try:
                if cutter.op(at) not in found:
                    self._run([at])
            except _Declined:
                found[cutter.op(at)] = f"{cutter.name(at)!r} ({cutter.op(at)})"
            except SearchStuck:
                break
        return list(found.values())

    def _kind(self, at: int) -> tuple[str, str]:
        return self._cutter.op(at), self._cutter.dtype(at)

    def _rounding_wrongly(self, stretch: Sequence[int]) -> list[int]:
        """A QuantizeLinear may be a step off where a value is near a tie, but not all over."""
        for at in (at for at in stretch if self._cutter.op(at) == "QuantizeLinear"):
            failed = self._try([at], self._lifted, slack=False)
            wrong = failed.mismatch.wrong if failed else None
            if wrong is not None and wrong.sum() > max(2, wrong.size * _NEAR_TIES):
                self._tried[(at,), self._lifted] = failed
                return [at]
        return []

    def _run(self, nodes: Sequence[int], lifted: bool = False) -> FailedCall | None:
        key = tuple(nodes), lifted or self._lifted
        if key not in self._tried:
            self._tried[key] = self._try(*key)
        return self._tried[key]

    def _try(self, nodes: Sequence[int], lifted: bool, slack: bool = True) -> FailedCall | None:
        if self.runs >= MOST_RUNS or self._hangs >= _MOST_HANGS:
            raise SearchStuck(f"the search stopped after {counted(self.runs, 'run')}")
        cutter, (model, inputs, expect) = self._cutter, self._cutter.cut(nodes, lifted)
        expect.keeps_rank, expect.slack = self._keeps_rank, expect.slack if slack else {}
        arguments = self._runtime.arguments(model.SerializeToString(), inputs)
        case = ModelCase("cut", self._runtime.export, arguments, expect)
        first, last = cutter.name(nodes[0]), cutter.name(nodes[-1])
        case.summary = f"nodes {first!r} to {last!r}" if nodes[1:] else cutter.describe(nodes[0])
        self.runs += 1
        reply = self._call(case)
        if expect.declines(reply):
            raise _Declined(f"the runtime declines a part of the model: {case.summary}")
        mismatch = judge(expect, reply)
        self._hangs += bool(mismatch and mismatch.symptom == "timeout")
        return FailedCall(case, mismatch, reply.error) if mismatch else None

    def _narrow(self, nodes: Sequence[int]) -> Sequence[int]:
        left = nodes
        while len(left) > 1:
            half = len(left) // 2
            left = left[:half] if self._run(left[:half]) else left[half:]
        if self._run(left):
            return left
        if not self._run(nodes):
            return nodes
        ends = range(len(nodes))
        end = bisect.bisect_left(ends, True, 1, key=lambda n: bool(self._run(nodes[:n])))
        start = bisect.bisect_left(range(end), True, 1, key=lambda n: not self._run(nodes[n:end]))
        return nodes[start - 1 : end]

    def _of_node(self, at: int) -> Explanation:
        cutter, failed = self._cutter, self._run([at])
        assert failed
        name, (op, dtype) = cutter.name(at), self._kind(at)
        notes = []
        if not self._lifted and cutter.weights(at) and self._right_with_inputs(at):
            notes.append("The node is right if its weights are passed as inputs.")
            if self._order == "big" and self._weights_are_reversed(at, failed):
                self._lifted = True
                notes.append(f"It first shows at node {name!r} ({op}).")
                return Explanation(_WEIGHTS, [], tuple(notes), isolated=failed, node=name)
        self._faulty.add((op, dtype))
        found = next(explain([failed]))
        title = f"node {name!r} ({op}) is wrong"
        cause = found.cause.of(title)
        if found.cause == causes.UNKNOWN:
            cause = causes.UNKNOWN._replace(title=title, advice=_NODE_ADVICE)
        if later := sum(self._kind(each) == (op, dtype) for each in cutter.nodes if each > at):
            notes.append(f"The search left out the {counted(later, f'later {op} node')}.")
        failed.case.op, failed.case.dtype = op, dtype
        return Explanation(cause, [], (*found.notes, *notes), isolated=failed, node=name)

    def _right_with_inputs(self, at: int) -> bool:
        try:
            return not self._run([at], lifted=True)
        except SearchStuck:  # A runtime may take some operands only as weights.
            return False

    def _weights_are_reversed(self, at: int, failed: FailedCall) -> bool:
        """Whether the judge gives the same wrong answer once the weights are byte-swapped."""
        weights = self._cutter.weights(at)
        # Integers are often stored as varints, which have no byte order.
        floats = {key: x for key, x in weights.items() if is_float(x.dtype)}
        return any(self._explains(at, failed, each) for each in (weights, floats) if each)

    def _explains(self, at: int, failed: FailedCall, swapped: Mapping[str, Array]) -> bool:
        model, inputs, expect = self._cutter.cut([at], lifted=True)
        actual, name = failed.mismatch.actual, failed.mismatch.name
        if failed.mismatch.wrong is None or actual is None or name is None:
            return False
        for key, x in swapped.items():
            inputs[key] = from_bytes(to_bytes(x, "little"), x.dtype, x.shape, "big")
        try:
            predicted = Reference(model, [name]).run(inputs)[name]
        except (JudgeRefusal, KeyError):
            return False
        if predicted.shape != actual.shape:
            return False
        # Such weights are huge or NaN, so sums of them differ with their order.
        loose = dataclasses.replace(expect.tolerance_of(name), rtol=1e-2)
        missed = differing(actual, predicted, loose) & (
            np.isfinite(actual) | np.isfinite(predicted)
        )
        wrong = failed.mismatch.wrong
        return bool(4 * (missed & wrong).sum() < wrong.sum())

    def _of_stretch(self, stretch: Sequence[int], failed: FailedCall) -> Explanation:
        cutter, mismatch, expect = self._cutter, failed.mismatch, failed.case.expect
        assert isinstance(expect, ModelOutputs)
        first, last = (f"{cutter.name(at)!r} ({cutter.op(at)})" for at in (stretch[0], stretch[-1]))
        if mismatch.wrong is not None and mismatch.name is not None:
            assert mismatch.actual is not None
            assert mismatch.expected is not None
            bound = expect.tolerance_of(mismatch.name)
            wide = dataclasses.replace(bound, rtol=_FAR * bound.rtol, atol=_FAR * bound.atol)
            if not differing(mismatch.actual, mismatch.expected, wide).any():
                note = (
                    f"The shortest stretch that fails has {len(stretch)} nodes: {first} to {last}."
                )
                return Explanation(_DRIFT, [], (note,), isolated=failed)
        cause = _TOGETHER._replace(title=f"the nodes from {first} to {last} {_TOGETHER.title}")
        return Explanation(cause, [], isolated=failed, node=cutter.name(stretch[-1]))
