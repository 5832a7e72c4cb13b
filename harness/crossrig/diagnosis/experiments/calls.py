"""Runs the calls of a replay again, for glue, functions and model runtimes."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from crossrig.calls.crashes import UndefinedBehaviour
from crossrig.calls.device import Library
from crossrig.calls.programs import Completed
from crossrig.calls.wire import Reply
from crossrig.cases.case import Case, FailedCall, judge
from crossrig.cases.suite import Job
from crossrig.core.dtypes import Array, to_bytes
from crossrig.core.errors import Crashed, Inconclusive
from crossrig.diagnosis.crash_sites import crash_location
from crossrig.diagnosis.debugger import encode_calls
from crossrig.diagnosis.experiments.trials import Attempt, Setup
from crossrig.diagnosis.playing import play
from crossrig.diagnosis.replay import Replay
from crossrig.diagnosis.traces import symptoms
from crossrig.diagnosis.traces.alignment import Run
from crossrig.diagnosis.traces.forcing import VARIABLE as FORCING_VARIABLE
from crossrig.diagnosis.traces.search import Search
from crossrig.diagnosis.traces.symptoms import WrongElement
from crossrig.diagnosis.traces.trace import VARIABLE, Trace
from crossrig.lab.groups import GroupLeaser
from crossrig.subjects.inputs import sort_inputs
from crossrig.subjects.settings import subject_artifact
from crossrig.toolchain.artifact import Artifact

_TRACE_FILE = "crossrig.trace"
_TRACING_SLOWS_BY = 3


class _Outputs(NamedTuple):
    failed: FailedCall | None
    arrays: Sequence[Array]


def sources_of(job: Job) -> list[str]:
    """Headers count only where they hold all of the code."""
    inputs = sort_inputs(job.subjects)
    return [str(path) for path in inputs.sources or ([] if inputs.prebuilt else inputs.headers)]


class CallsReproducer:
    """The replay's saved answers are the expected ones in every trial, whoever gave them."""

    is_project = False

    def __init__(self, replay: Replay, leaser: GroupLeaser) -> None:
        self._replay, self._leaser = replay, leaser
        self.sources: Sequence[str] = sources_of(replay.job)

    def _artifact(self, setup: Setup) -> Artifact:
        job = replace(setup.job, functions=self._replay.job.functions)
        return subject_artifact(job, setup.target)

    def run(self, setup: Setup, traced: bool = False) -> Attempt:
        artifact = self._artifact(setup)
        timeout = self._replay.job.timeout * (_TRACING_SLOWS_BY if traced else 1)
        with self._leaser.lease(setup.cell.group) as device:
            lib = device.load(artifact).options(timeout=timeout)
            played = play(lib, self._replay.calls)
            if played.status == "unsupported":
                raise Inconclusive(f"{setup.name} does not support the case")
            failed = played.failed
            error = failed.error if failed else None
            trial = Attempt(
                failed is not None,
                failed.mismatch.message if failed else "",
                isinstance(error, Crashed) and bool(error.signal),
                artifact.digest,
                error.kind if isinstance(error, UndefinedBehaviour) else "",
                crash_location(error, setup.name),
            )
            if not traced:
                return trial
            started = time.monotonic()
            done = _as_a_program(lib, played.calls, timeout, {}, [_TRACE_FILE])
            reply = _last_reply(lib, played.calls, done)
            trial = replace(trial, seconds=time.monotonic() - started)
            data = done.files.get(_TRACE_FILE)
            if not data or _is_failure(played.calls[-1], reply) != trial.failed:
                return trial
        details = _Outputs(failed, reply.arrays if reply else ())
        return replace(trial, trace=Trace(data, setup.target, setup.name), details=details)

    def fails_with(self, attempt: Attempt, forcing: str) -> bool:
        assert attempt.setup
        artifact = self._artifact(attempt.setup)
        with self._leaser.lease(attempt.setup.cell.group) as device:
            lib = device.load(artifact)
            calls = [case.expect.fitted(case, lib) for case in self._replay.calls]
            done = _as_a_program(lib, calls, attempt.patience, {FORCING_VARIABLE: forcing}, [])
            return _is_failure(calls[-1], _last_reply(lib, calls, done))

    def symptoms(self, run: Run, wrong: Attempt, right: Attempt) -> Iterator[Search]:
        assert isinstance(wrong.details, _Outputs)
        assert isinstance(right.details, _Outputs)
        if wrong.details.failed and wrong.details.failed.mismatch.symptom == "memory":
            return symptoms.of_memory_fault(run)
        element = _first_wrong_element(wrong.details, right.details, run.trace)
        return symptoms.of_call(run, element)


def _as_a_program(
    lib: Library, calls: Sequence[Case], timeout: float, env: dict[str, str], outputs: list[str]
) -> Completed:
    """The runner then takes variables, and its trace comes back after a crash too."""
    return lib.device.run(
        lib.artifact,
        env={VARIABLE: _TRACE_FILE, **env},
        stdin=encode_calls(lib.artifact, calls),
        outputs=outputs,
        timeout=timeout,
    )


def _last_reply(lib: Library, calls: Sequence[Case], done: Completed) -> Reply | None:
    """None if the runner died."""
    frames = ["its greeting", *(case.function for case in calls)]
    try:
        return None if done.returncode else lib.raw.decode([done.stdout], frames)[-1]
    except ValueError:  # The subject has ended the process before the last reply.
        return None


def _is_failure(case: Case, reply: Reply | None) -> bool:
    return reply is None or judge(case.expect, case.expect.reworded(reply)) is not None


def _first_wrong_element(wrong: _Outputs, right: _Outputs, trace: Trace) -> WrongElement | None:
    assert wrong.failed
    actual, mask = wrong.failed.mismatch.actual, wrong.failed.mismatch.wrong
    is_function = wrong.failed.case.function.startswith("crossrig.")
    is_file = [array.dtype for array in (*wrong.arrays, *right.arrays)] == [np.uint8] * 2
    if is_file and not is_function:  # The mismatch is about what a reader makes of the file.
        size = min(wrong.arrays[0].size, right.arrays[0].size)
        actual = wrong.arrays[0].reshape(-1)[:size]
        mask = actual != right.arrays[0].reshape(-1)[:size]
    if actual is None or mask is None or not mask.any():
        return None
    index = int(np.flatnonzero(mask)[0])
    data = bytes(to_bytes(actual.reshape(-1)[index : index + 1], trace.target.byteorder))
    return WrongElement(index * len(data), data)
