"""Runs the calls of a replay again, for glue, functions and model runtimes."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from crossrig.calls.crashes import UndefinedBehaviour
from crossrig.calls.device import Library
from crossrig.cases.case import Case, FailedCall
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
from crossrig.diagnosis.traces.slicing import Search, Slicer
from crossrig.diagnosis.traces.symptoms import WrongElement
from crossrig.diagnosis.traces.trace import VARIABLE, Trace
from crossrig.lab.groups import GroupLeaser
from crossrig.subjects.inputs import sort_inputs
from crossrig.subjects.settings import subject_artifact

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

    def run(self, setup: Setup, traced: bool = False) -> Attempt:
        job = replace(setup.job, functions=self._replay.job.functions)
        artifact = subject_artifact(job, setup.target)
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
            *_, reply = lib.replies(case.call for case in played.calls)
            trace = _trace(lib, played.calls, setup, timeout)
        return replace(trial, trace=trace, details=_Outputs(failed, reply.arrays))

    def symptoms(
        self, slicer: Slicer, run: Run, wrong: Attempt, right: Attempt
    ) -> Iterator[Search]:
        assert isinstance(wrong.details, _Outputs)
        assert isinstance(right.details, _Outputs)
        element = _first_wrong_element(wrong.details, right.details, run.trace)
        return symptoms.of_call(slicer, run, element)


def _trace(lib: Library, calls: Sequence[Case], setup: Setup, timeout: float) -> Trace | None:
    """The runner is started as a plain program, so that its trace comes back after a crash too."""
    done = lib.device.run(
        lib.artifact,
        env={VARIABLE: _TRACE_FILE},
        stdin=encode_calls(lib.artifact, calls),
        outputs=[_TRACE_FILE],
        timeout=timeout,
    )
    data = done.files.get(_TRACE_FILE)
    return Trace(data, setup.target, setup.name) if data else None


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
