"""The one way from failed cases to outcomes with evidence, for every suite.

A suite supplies an `Investigator`, which knows what is the suite's own: its hypotheses, how to run
a case again, and which simpler cases there are. `Diagnosis` does the rest, while the device is
still held:

1. It sorts the failures by export, dtype and symptom, and has each set explained.
2. It shrinks one failure of each cause.
3. It confirms that case in a new runner, with the code that `crossrig replay` uses.
4. It writes the example and the replay.

All of that is optional. If any of it raises, the failures are reported without it. `findings` then
groups the outcomes of all devices.
"""

import contextlib
import functools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, TypedDict

from crossrig.calls.device import Library
from crossrig.cases.case import Case, FailedCall
from crossrig.cases.suite import Job, Outcome
from crossrig.core.errors import DeviceLost, describe_error
from crossrig.diagnosis import causes
from crossrig.diagnosis.causes import Cause
from crossrig.diagnosis.crash_sites import crash_location
from crossrig.diagnosis.example import Example, make_example
from crossrig.diagnosis.explain import Explanation, explain
from crossrig.diagnosis.location import Location
from crossrig.diagnosis.measures import Measures, measure
from crossrig.diagnosis.peers import Peer, taken_to_be_right
from crossrig.diagnosis.playing import play, run_case
from crossrig.diagnosis.replay import Replay, dump_replay
from crossrig.diagnosis.shrink import Step, shrink
from crossrig.toolchain.artifact import Artifact

_EXAMPLES_OF_UNKNOWNS = 4
"""Failures that nothing explains may have several causes, so they get more than one example."""


class Evidence(TypedDict, total=False):
    """`Outcome.evidence`, which `findings` reads."""

    cause: list[str]
    notes: list[str]
    selective: bool
    features: list[str]
    dialect: list[str]
    example: Example
    replay: str
    files: Mapping[str, bytes]
    node: str
    location: Location
    saved_on: list[str]
    """The cells that wrote the file, or the bytes, on which the case failed."""
    matrix: list[str]
    """The lines of a table of savers and loaders, for the failure that has the example."""
    measures: Measures


class Reproduction(NamedTuple):
    """Calls that show a failure in a new runner, in the form that a replay file holds."""

    artifact: Artifact
    calls: Sequence[Case]
    model: bytes | None = None
    """As in `Replay`."""


class NoReplay(Exception):
    """A case cannot be saved. The message is a sentence for the report."""


class Investigator:
    """What a suite knows of its own failures. The defaults suit a case that is one plain call."""

    suite = ""
    """The name of the suite that a replay must ask, if that has a `with_fresh_judge`."""
    peer: Peer | None = None
    """The cell that it is judged by, if it is, which a replay then asks again."""

    def __init__(self, job: Job, lib: Callable[[], Library]) -> None:
        """`job` says how the library was built. The device may be let go between two uses."""
        self.job, self.lib = job, lib

    def explanations(self, failures: Sequence[FailedCall]) -> Iterable[Explanation]:
        """Sorts the failures of one export, dtype and symptom by cause."""
        return explain(failures)

    def refine(self, explanation: Explanation, smallest: Callable[[], FailedCall]) -> None:
        """May change the cause and the notes, after experiments on the device."""

    def size(self, failed: FailedCall) -> tuple[int, ...]:
        """The failure with the least size is the one that is shrunk."""
        return ()

    def steps(self, failed: FailedCall) -> Iterable[Step]:
        """The ways to make its case simpler, in the order to try them."""
        return ()

    def timeout(self, case: Case) -> float:
        return self.job.timeout * case.timeouts

    def run_again(self, cases: Iterator[Case]) -> Iterable[FailedCall | None]:
        for case in cases:
            yield run_case(self.lib().options(timeout=self.timeout(case)), case)[1]

    def reproduction(self, cases: Sequence[Case]) -> Reproduction:
        """Raises NoReplay."""
        return Reproduction(self.lib().artifact, cases)

    def files(self, reproduction: Reproduction, explanation: Explanation) -> Mapping[str, bytes]:
        """The last of the calls in a form that other tools read, to save beside its replay."""
        return reproduction.calls[-1].files()

    def about_peer(self, name: str) -> str:
        """A note on the cell that gave the expected answers."""
        return taken_to_be_right(name)

    def evidence(self, failed: FailedCall, cause: Cause) -> Evidence:
        """What else the report should know of this one failure."""
        return {}


class Diagnosis:
    """For one export on one device. A cause gets its example the first time that it is met."""

    def __init__(self, investigator: Investigator) -> None:
        self._investigator = investigator
        self._examples = Counter[tuple[Cause, bool]]()

    def outcomes(self, failures: Iterable[FailedCall]) -> Iterator[Outcome]:
        clusters: dict[tuple[str, str, str], list[FailedCall]] = {}
        for failed in failures:
            key = failed.case.kernel, _dtype(failed), failed.mismatch.symptom
            clusters.setdefault(key, []).append(failed)
        for cluster in clusters.values():
            try:
                explanations = self._investigator.explanations(cluster)
                outcomes = [outcome for each in explanations for outcome in self._report(each)]
            except Exception as error:
                evidence = Evidence(cause=list(causes.UNDIAGNOSED), notes=[_has_failed(error)])
                outcomes = [_outcome(each, each.mismatch.message, evidence) for each in cluster]
            yield from outcomes

    def _report(self, explanation: Explanation) -> Iterator[Outcome]:
        investigator = self._investigator
        chosen = min(explanation.failures, key=investigator.size)
        smallest = functools.cache(lambda: self._shrink(explanation, chosen))
        shown = Evidence()
        try:
            investigator.refine(explanation, smallest)
            if self._needs_example(explanation.cause, chosen):
                shown = self._example(explanation, chosen, smallest())
        except DeviceLost:  # The suite's next call finds that out too.
            explanation.notes += ("The device was lost before the diagnosis ended.",)
        except Exception as error:
            explanation.notes += (_has_failed(error),)
        if explanation.peer:
            explanation.notes += (investigator.about_peer(explanation.peer),)

        cause = explanation.cause
        shared = Evidence(cause=list(cause), notes=list(explanation.notes))
        if explanation.node:
            shared["node"] = explanation.node
        for failed in explanation.failures:
            evidence = shared | investigator.evidence(failed, cause)
            if failed.case.selective:
                evidence["selective"] = True
            if failed is chosen:
                evidence |= shown
            yield _outcome(failed, f"{failed.mismatch.message} [{cause.title}]", evidence)

    def _needs_example(self, cause: Cause, failed: FailedCall) -> bool:
        """Failures on damaged input are a finding of their own, even with the same cause."""
        finding = cause, measure(failed).get("bad_input", False)
        self._examples[finding] += 1
        return self._examples[finding] <= (_EXAMPLES_OF_UNKNOWNS if cause == causes.UNKNOWN else 1)

    def _shrink(self, explanation: Explanation, chosen: FailedCall) -> FailedCall:
        investigator, start = self._investigator, explanation.isolated or chosen
        has_cause = functools.partial(explanation.may_cover, start)
        return shrink(start, investigator.steps(start), investigator.run_again, has_cause)

    def _example(
        self, explanation: Explanation, chosen: FailedCall, smallest: FailedCall
    ) -> Evidence:
        investigator, device = self._investigator, self._investigator.lib().device
        evidence, shown = Evidence(), smallest
        try:
            shown, reproduction = self._confirm(explanation, chosen, smallest)
            evidence["replay"] = self._replay(explanation, chosen, reproduction)
            evidence["files"] = investigator.files(reproduction, explanation)
        except NoReplay as why:
            explanation.notes += (str(why),)
        pictured = [explanation.isolated] if explanation.isolated else explanation.failures
        evidence["example"] = make_example(device, chosen, shown, pictured)
        if investigator.job.subjects and (location := crash_location(shown.error, device.name)):
            evidence["location"] = location
        return evidence

    def _confirm(
        self, explanation: Explanation, chosen: FailedCall, smallest: FailedCall
    ) -> tuple[FailedCall, Reproduction]:
        """The failure to show, and the fewest calls that bring it about in a new runner."""
        attempts = [
            (smallest, [*smallest.earlier, smallest.case]),
            (smallest, [smallest.case, smallest.case]),
        ]
        if chosen.before:
            attempts.append((chosen, [chosen.before, chosen.case]))
        for failed, cases in attempts:
            reproduction = self._investigator.reproduction(cases)
            if self._fails_afresh(reproduction, max(map(self._investigator.timeout, cases))):
                if len(cases) > 1:
                    note = "It fails only after an earlier call, which the replay makes."
                    explanation.notes += (note,)
                return failed, reproduction
        raise NoReplay("It did not fail again in a new runner: earlier calls matter.")

    def _fails_afresh(self, reproduction: Reproduction, timeout: float) -> bool:
        device = self._investigator.lib().device
        with contextlib.closing(device.load(reproduction.artifact)) as fresh:
            return play(fresh.options(timeout=timeout), reproduction.calls).status == "failed"

    def _replay(
        self, explanation: Explanation, chosen: FailedCall, reproduction: Reproduction
    ) -> str:
        investigator, device = self._investigator, self._investigator.lib().device
        _, calls, model = reproduction
        timeout = investigator.job.timeout * max(case.timeouts for case in calls)
        replay = Replay(
            title=explanation.cause.title,
            case=chosen.case.id,
            device=device.name,
            target=device.target.name,
            job=replace(investigator.job, timeout=timeout),
            calls=calls,
            cpu=device.cpu,
            qemu_cpu=device.qemu_cpu,
            model=model,
            suite=investigator.suite,
            peer=investigator.peer if explanation.peer else None,
        )
        return dump_replay(replay)


def _dtype(failed: FailedCall) -> str:
    expected = failed.mismatch.expected
    return failed.case.dtype or ("" if expected is None else str(expected.dtype))


def _has_failed(error: Exception) -> str:
    return f"The diagnosis failed: {describe_error(error)}"


def _outcome(failed: FailedCall, message: str, evidence: Evidence) -> Outcome:
    evidence = evidence | Evidence(measures=measure(failed))
    return Outcome.of(failed.case, "failed", message, evidence, answered=not failed.error)
