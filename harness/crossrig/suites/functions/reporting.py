"""Turns a function's failures into evidence: a cause, a small example, a replay and a C file."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from crossrig.cases.case import Failed, Survives, judge
from crossrig.cases.suite import SuiteContext
from crossrig.core.errors import Crashed, Error, describe_error
from crossrig.diagnosis import causes
from crossrig.diagnosis.causes import Cause
from crossrig.diagnosis.example import Example, element_rows, error_map
from crossrig.diagnosis.explain import explain
from crossrig.diagnosis.investigate import Evidence
from crossrig.diagnosis.replay import Replay, dump_replay
from crossrig.suites.functions import standalone
from crossrig.suites.functions.calling import EXPORT, Caller, Trial, signatures_in
from crossrig.suites.functions.diagnosing import ILLEGAL_INSTRUCTION, OVERLAP, Diagnosis
from crossrig.suites.functions.judging import Judge, Wrong
from crossrig.suites.functions.preconditions import precondition
from crossrig.suites.functions.saved import Computes, FunctionCase
from crossrig.suites.functions.shrinking import shrink, smallest

_MOST_EXAMPLES = 4
_OTHER_LENGTH_TRIALS = 24


class Reporter:
    def __init__(
        self, context: SuiteContext, by: Judge, caller: Caller, passed: Sequence[Trial], peer: str
    ) -> None:
        """`peer` is the device that judged, if one did."""
        self._context, self._judge, self._caller = context, by, caller
        self._passed, self._peer, self._spec = passed, peer, by.inputs.spec

    def evidence(self, wrongs: Sequence[Wrong]) -> dict[Trial, tuple[str, Evidence]]:
        """Each failure's message and evidence. They stand even if the diagnosis fails."""
        found = {}
        for at, (cause, cluster) in enumerate(self._clusters(wrongs)):
            chosen, notes, shown = smallest(cluster), list[str](), Evidence(cause=[], notes=[])
            try:
                small = shrink(self._judge, chosen) if at < _MOST_EXAMPLES else chosen
                if cause == causes.UNKNOWN:
                    diagnosis = Diagnosis(self._judge, cluster, self._passed, small)
                    cause, notes = diagnosis.cause(
                        functools.partial(self._right_at_other_length, cluster)
                    )
                elif chosen.error and at < _MOST_EXAMPLES:
                    deaths = [each for each in wrongs if each.error]
                    notes = precondition(self._judge.inputs, self._caller, deaths, cause)
                shown = self._exemplify(self._named(cause), small, cluster)
            except Exception as error:
                notes.append(f"The diagnosis failed: {describe_error(error)}")
            if self._peer and not chosen.error and cause != OVERLAP:
                notes.append(
                    f"With no reference, {self._peer} was taken to be right, and it may be the "
                    "one that is wrong. --against chooses another."
                )
            plain = Evidence(cause=list(self._named(cause)), notes=notes + shown["notes"])
            for each in cluster:
                facts = shown | plain if each is chosen else plain
                found[each.trial] = f"{each.mismatch.message} [{plain['cause'][1]}]", facts
        return found

    def _named(self, cause: Cause) -> Cause:
        """Findings go by the whole cause, so each function gets its own. A crash has its place."""
        if cause.key.startswith("crash-") and " in " in cause.title:
            return cause
        return cause._replace(title=f"{self._spec.name}: {cause.title}")

    def _clusters(self, wrongs: Sequence[Wrong]) -> Iterator[tuple[Cause, list[Wrong]]]:
        """UNKNOWN stands for wrong values, whose cause is still to be found."""
        clusters: dict[Cause, list[Wrong]] = {}
        for wrong in wrongs:
            cause = OVERLAP if wrong.trial.overlap else causes.UNKNOWN
            if getattr(wrong.error, "signal", "") == "SIGILL" and type(wrong.error) is Crashed:
                cause = ILLEGAL_INSTRUCTION
            elif wrong.error:
                case = FunctionCase("", EXPORT, (), Survives(), trial=wrong.trial)
                cause = next(explain([Failed(case, wrong.mismatch, wrong.error)])).cause
            clusters.setdefault(cause, []).append(wrong)
        return iter(clusters.items())

    def _right_at_other_length(self, cluster: Sequence[Wrong]) -> bool:
        """Whether the same build gets these trials right on a CPU with other vectors."""
        context, own = self._context, self._context.group
        sample = [each.trial for each in cluster if each.confirmed]
        sample = sample[:: 1 + len(sample) // _OTHER_LENGTH_TRIALS]
        for other in context.groups if own.vector_bits else ():
            if other.target == own.target and other.vector_bits not in (None, own.vector_bits):
                with contextlib.suppress(Error):
                    signature = signatures_in(context.beside(other.name), self._spec.name)[0]
                    lib = functools.partial(context.beside, other.name)
                    caller = Caller(lib, self._spec.name, signature, self._spec.align)
                    if not self._judge.of(caller).check(sample):
                        return True
        return False

    def _case(self, wrong: Wrong) -> FunctionCase:
        trial, caller, expected = wrong.trial, self._caller, wrong.expected
        if trial.overlap and not wrong.error:
            expected = self._judge.right_with_overlap(trial) or expected
        expect = Computes.of(caller, trial, expected, wrong.allowed, self._spec.exact)
        arguments = caller.encode(trial)
        return FunctionCase(trial.id, EXPORT, arguments, expect, op=caller.name, trial=trial)

    def _calls_needed(self, case: FunctionCase) -> int:
        """How often a new runner must be called before it fails. 0 if twice is not enough."""
        lib = self._context.lib
        with contextlib.closing(lib.device.load(lib.artifact)) as fresh:
            for count in (1, 2):
                calls = [(EXPORT, case.args)]
                (reply,) = fresh.options(timeout=self._context.job.timeout).replies(calls)
                if judge(case.expect, case.expect.reworded(reply)):
                    return count
        return 0

    def _exemplify(self, cause: Cause, small: Wrong, cluster: Sequence[Wrong]) -> Evidence:
        case, chosen = self._case(small), smallest(cluster)
        assert isinstance(case.expect, Computes)
        calls = 1 if small.mismatch.symptom == "timeout" else self._calls_needed(case)
        notes = [
            ["It did not fail again in a new runner: earlier calls matter."],
            [],
            ["It fails only after an earlier call, which the replay makes."],
        ][calls]
        pictured = min(cluster, key=lambda each: abs(each.trial.elements - 600))
        lib, job = self._context.lib, replace(self._context.job, functions=(self._spec,))
        device = lib.device
        example = Example(
            device=device.name,
            case=chosen.trial.id,
            call=case.describe(),
            message=small.mismatch.message,
            shrunk=small is not chosen,
            byteorder=device.byteorder,
            rows=element_rows(Failed(case, small.mismatch), device.byteorder),
            map=error_map(Failed(replace(case, id=pictured.trial.id), pictured.mismatch)),
        )
        cases = [replace(case, args=())] * max(calls, 1)  # Each build takes its own arguments.
        where = device.name, device.target.name
        replay = Replay(cause.title, case.id, *where, job, cases, device.cpu, device.qemu_cpu)
        program = standalone.program(job, lib, self._caller, case.expect, cause.title, len(cases))
        does = "shows it" if calls else "makes this one call"
        notes.append(f"{standalone.NAME}, in the replay's folder, {does} without crossrig.")
        files = {standalone.NAME: program.encode(errors="surrogateescape")}
        return Evidence(
            cause=[], notes=notes, example=example, replay=dump_replay(replay), files=files
        )
