"""Runs cases on a device, and turns the answers into outcomes with evidence.

Failures are held back until a part's cases have run, and are then explained together, since one
small case fits many causes. Diagnosis may ask the device more: to test a hypothesis, or to shrink
an example. All of that is optional. If it raises, the failures are reported without it.
"""

import contextlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import NotRequired, TypedDict

import numpy as np

from crossrig.calls.device import Library
from crossrig.cases.case import Answer, Case, Failed, judge
from crossrig.cases.crash_budget import crash_budget_for, is_small
from crossrig.cases.kept import Turn, Turns
from crossrig.cases.suite import Job, Outcome
from crossrig.core.errors import Error, OutOfMemory, Timeout, describe_error
from crossrig.diagnosis import causes
from crossrig.diagnosis.dialect_hints import DialectHints
from crossrig.diagnosis.example import Example, describe_call, element_rows, error_map, features
from crossrig.diagnosis.explain import Explanation, explain, observe, only_rank_differs
from crossrig.diagnosis.headers import HeaderProbe
from crossrig.diagnosis.indexing import misindexed
from crossrig.diagnosis.replay import Replay, dump_replay
from crossrig.diagnosis.shrink import shrink

NO_MEMORY = "the device lacks the memory"

_MOST_KEPT = 30_000
"""Passing cases, against which a dialect is tried if others fail."""
_EXAMPLES_A_CAUSE = 1
_EXAMPLES_OF_UNKNOWNS = 4
"""Failures that nothing explains may have several causes, so they get more."""
_MOST_HANGS = 4
"""While shrinking one case."""
_MOST_HUNG_PROBES = 12


class Evidence(TypedDict):
    """`Outcome.evidence`, which `findings` reads."""

    cause: list[str]
    notes: list[str]
    selective: NotRequired[bool]
    features: NotRequired[list[str]]
    dialect: NotRequired[list[str]]
    example: NotRequired[Example]
    replay: NotRequired[str]
    files: NotRequired[Mapping[str, bytes]]
    node: NotRequired[str]


def _size(failed: Failed) -> tuple[bool, int]:
    """Sorts first the smallest of those that can shrink."""
    case, expected = failed.case, failed.mismatch.expected
    blobs = sum(len(each) for each in case.args if isinstance(each, bytes))
    arrays = sum(each.size + 8 * each.ndim for each in (case.source or {}).values())
    return case.rebuild is None, blobs + arrays + (0 if expected is None else expected.size)


def _picture_worth(failed: Failed) -> tuple[bool, bool, bool, int]:
    """The best has a cell for each element, right ones among them, and rows as well as columns."""
    wrong = failed.mismatch.wrong
    if wrong is None:
        return False, False, False, 0
    mixed = wrong.size >= 16 and np.count_nonzero(wrong) < 0.95 * wrong.size
    return wrong.size <= 1100, bool(mixed), wrong.ndim == 2, -abs(wrong.size - 300)


def _dtype(failed: Failed) -> str:
    expected = failed.mismatch.expected
    return failed.case.dtype or ("" if expected is None else str(expected.dtype))


def run_cases(job: Job, lib: Library, cases: Iterable[Case]) -> Iterator[Outcome]:
    """One outcome for each case. `job` tells a replay how to build `lib`."""
    failures: list[Failed] = []
    passed: list[Case] = []
    budget, before, stopped_by = crash_budget_for(job, lib), None, None

    def settle(case: Case, answer: Answer, before: Case | None) -> Outcome | None:
        if mismatch := judge(case.expect, answer):
            failures.append(Failed(case, mismatch, answer.error, before))
            return None
        if not (answer.error and case.expect.declines(answer)):
            return Outcome.of(case, "passed", "", None, answer.error is None)
        declined = Outcome.of(case, "unsupported")
        if isinstance(answer.error, OutOfMemory):  # That is the device's doing.
            return declined._replace(message=NO_MEMORY, topics=())
        return declined

    try:
        if isinstance(cases, Turn | Turns):
            yield from cases.run(lib, budget, settle)
            before = cases.last
        for case, answer in budget.answers(lib, cases):
            if answer is None:
                yield Outcome.of(case, "not_run", "too many cases like it crashed or hung")
            elif outcome := settle(case, answer, before):
                worth_keeping = outcome.status == "passed" and len(passed) < _MOST_KEPT
                if worth_keeping and (job.profile != "long" or is_small(case)):
                    passed.append(case)
                yield outcome
            before = case
    except Exception as error:
        stopped_by = error  # What failed before that still counts.
    if failures and isinstance(cases, Turn | Turns):
        passed = [*cases.passed(), *passed][:_MOST_KEPT]
    yield from _Investigation(job, lib, passed, failures).outcomes()
    if stopped_by:
        raise stopped_by


class _Investigation:
    def __init__(
        self, job: Job, lib: Library, passed: Sequence[Case], failures: Sequence[Failed]
    ) -> None:
        self._job, self._lib = job, lib
        self._passed, self._failures = passed, failures
        self._hints = cache(self._hints_for)
        self._crash_budget = crash_budget_for(job, lib)
        self._examples = Counter[causes.Cause]()
        self._hung_probes = 0
        self._host_order = cache(lambda name: HeaderProbe(name, self._passes).in_host_order())
        self._truncated = cache(lambda name: HeaderProbe(name, self._passes).truncated())

    def outcomes(self) -> Iterator[Outcome]:
        clusters: dict[tuple[str, ...], list[Failed]] = {}
        for failed in self._failures:
            key = failed.case.kernel, _dtype(failed), failed.mismatch.symptom
            clusters.setdefault(key, []).append(failed)
        for cluster in clusters.values():
            try:
                yield from [each for found in explain(cluster) for each in self._report(found)]
            except Exception as error:
                note = f"The diagnosis failed: {describe_error(error)}"
                evidence = Evidence(cause=list(causes.UNDIAGNOSED), notes=[note])
                for case, mismatch, refusal, _ in cluster:
                    yield Outcome.of(case, "failed", mismatch.message, evidence, not refusal)

    def _report(self, explanation: Explanation) -> Iterator[Outcome]:
        chosen = min(explanation.failures, key=_size)
        shown: tuple[Example, str, Mapping[str, bytes]] | None = None
        with contextlib.suppress(Error):  # The failures stand even if the device is lost now.
            self._refine(explanation, chosen)
            unknown = explanation.cause == causes.UNKNOWN
            self._examples[explanation.cause] += 1
            limit = _EXAMPLES_OF_UNKNOWNS if unknown else _EXAMPLES_A_CAUSE
            if self._examples[explanation.cause] <= limit:
                shown = self._exemplify(explanation, chosen)
        cause, notes = list(explanation.cause), list(explanation.notes)
        for failed in explanation.failures:
            case = failed.case
            evidence = Evidence(cause=cause, notes=notes)
            if lines := self._hints(case.function, case.op).lines(failed, explanation.cause):
                evidence["dialect"] = lines
            if case.selective:
                evidence["selective"] = True
            if not self._crash_budget.exhausted:
                evidence["features"] = features(case)
            if shown and failed is chosen:
                evidence["example"], evidence["replay"], evidence["files"] = shown
            message = f"{failed.mismatch.message} [{explanation.cause.title}]"
            yield Outcome.of(case, "failed", message, evidence, not failed.error)

    def _hints_for(self, export: str, op: str) -> DialectHints:
        key = export, op
        passed = [case for case in self._passed if (case.function, case.op) == key]
        failures = [each for each in self._failures if (each.case.function, each.case.op) == key]
        return DialectHints(self._job.dialect.rules(export), passed, failures)

    def _call(self, case: Case, lib: Library) -> Answer:
        limited = lib.options(timeout=self._crash_budget.timeout(case))
        (reply,) = limited.replies([case.call])
        return reply

    def _run(self, case: Case, lib: Library) -> Failed | None:
        reply = self._call(case, lib)
        mismatch = judge(case.expect, reply)
        return Failed(case, mismatch, reply.error) if mismatch else None

    def _passes(self, case: Case) -> bool:
        if self._hung_probes >= _MOST_HUNG_PROBES:
            return False
        reply = self._call(case, self._lib)
        self._hung_probes += isinstance(reply.error, Timeout)
        return reply.error is None and judge(case.expect, reply) is None

    def _refine(self, explanation: Explanation, chosen: Failed) -> None:
        """Experiments, for faults that show in many ways, none of which says why."""
        case, symptom = chosen.case, chosen.mismatch.symptom
        if explanation.cause == causes.INPUT_CHANGED:
            return
        if symptom == "values":
            if explanation.cause == causes.UNKNOWN and (
                note := misindexed(explanation.failures, self._passes)
            ):
                explanation.cause = causes.MISINDEXED
                explanation.notes += (note,)
        elif symptom == "accepted":
            if case.category not in ("cut", "magic") and (fields := self._truncated(case.function)):
                explanation.cause = causes.TRUNCATED_32
                explanation.notes = (f"The high half is ignored in {' and '.join(fields)}.",)
        elif self._job.dialect.rules(case.function).file_byte_order == "native":
            return
        elif self._lib.device.byteorder == "big" and (fields := self._host_order(case.function)):
            explanation.cause = causes.HOST_ORDER_HEADER
            explanation.notes = (f"A file loads if these are big-endian: {', '.join(fields)}.",)

    def _shrink(self, explanation: Explanation, failed: Failed) -> Failed:
        hangs = 0

        def retry(case: Case) -> Failed | None:
            nonlocal hangs
            if hangs >= _MOST_HANGS or type(case.expect) is not type(failed.case.expect):
                return None
            again = self._run(case, self._lib)
            hangs += bool(again and again.mismatch.symptom == "timeout")
            if again is None or again.mismatch.symptom != failed.mismatch.symptom:
                return None
            if only_rank_differs(again) != only_rank_differs(failed):
                return None  # That is another fault.
            if again.mismatch.cause not in (None, failed.mismatch.cause):
                return None
            fits = explanation.hypothesis is None or explanation.hypothesis.fits(observe(again))
            return again if fits else None

        return shrink(failed, retry)

    def _recurs(self, cases: Sequence[Case]) -> bool:
        """Whether the last of them fails in a new runner, as a replay would find it."""
        with contextlib.closing(self._lib.device.load(self._lib.artifact)) as fresh:
            return [self._run(case, fresh) for case in cases][-1] is not None

    def _exemplify(
        self, explanation: Explanation, chosen: Failed
    ) -> tuple[Example, str, Mapping[str, bytes]]:
        small = self._shrink(explanation, chosen)
        attempts = [([small.case], small), ([small.case, small.case], small)]
        attempts += [([chosen.before, chosen.case], chosen)] if chosen.before else []
        recurring = next((each for each in attempts if self._recurs(each[0])), None)
        cases, shown = recurring or ([chosen.case], chosen)
        if recurring is None:
            explanation.notes += ("It did not fail again in a new runner: earlier calls matter.",)
        elif len(cases) > 1:
            explanation.notes += ("It fails only after an earlier call, which the replay makes.",)
        device = self._lib.device
        example = Example(
            device=device.name,
            case=chosen.case.id,
            call=shown.case.describe() or describe_call(shown.case),
            message=shown.mismatch.message,
            shrunk=shown is not chosen,
            byteorder=device.byteorder,
            rows=element_rows(shown, device.byteorder),
            map=error_map(max(explanation.failures, key=_picture_worth)),
        )
        replay = Replay(
            explanation.cause.title,
            chosen.case.id,
            device.name,
            device.target.name,
            self._job,
            cases,
            cpu=device.cpu,
            qemu_cpu=device.qemu_cpu,
        )
        return example, dump_replay(replay), shown.case.files()
