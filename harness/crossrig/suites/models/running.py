"""Runs users' models on the reference runtime, and finds the node at which a wrong output began."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from crossrig.calls.device import Library
from crossrig.cases.case import Case, Failed, Survives, Tensors
from crossrig.cases.compare import Mismatch
from crossrig.cases.suite import Job, Outcome, SuiteContext
from crossrig.core.errors import CallError, Crashed, OutOfMemory, Timeout
from crossrig.diagnosis.example import Example, describe_call, element_rows, error_map
from crossrig.diagnosis.replay import EMBEDDED, Replay, dump_replay
from crossrig.models import onnx_import
from crossrig.models.session import Session
from crossrig.suites.models.discovery import MOST_REASONS, Entry
from crossrig.suites.models.exports import MOST_REPLAY_BYTES, NO_REPLAY, layout_files
from crossrig.suites.models.reference import Reference
from crossrig.suites.models.trial import ModelOutputs, Refusal, Trial, compare_output, tolerance_for
from crossrig.suites.scenarios import load_models

_BYTES_PER_TIMEOUT = 1 << 20


class _Origin(NamedTuple):
    """Where a wrong output began."""

    title: str
    detail: str
    mismatch: Mismatch
    node: str | None = None


def _origin(entry: Entry, trial: Trial, session: Session, output: str, wrong: Mismatch) -> _Origin:
    """Compares each node that leads to a wrong output with the judge's, in order."""
    model = onnx_import.load(entry.path)
    imported = onnx_import.Importer(model)
    nodes = imported.graph.leading_to([imported.graph.outputs[output]])
    if not nodes:
        return _Origin(f"output {output!r} is wrong", "no node computes it", wrong)
    tensor_of = {value: tensor for tensor, value in imported.values.items()}
    labels = [f"{n.name!r} ({n.op}, making {tensor_of[n.result]!r})" for n in nodes]
    try:
        reference = Reference(model, [tensor_of[node.result] for node in nodes])
        expected = reference.run(trial.inputs)
    except Refusal as error:
        detail = f"the nodes before it could not be judged: {error}"
        return _Origin(f"it diverges at or before node {labels[-1]}", detail, wrong)
    actual = session.trace(trial.inputs)
    # Stored tolerances were chosen for the outputs, and may be too tight for what lies between.
    between = tolerance_for(node.result.dtype for node in nodes)
    for node, label in zip(nodes, labels, strict=True):
        tensor = tensor_of[node.result]
        tolerance = trial.tolerance if node is nodes[-1] else between
        if mismatch := compare_output(actual[node.name], expected[tensor], tolerance, tensor):
            title = f"the first node that diverges is {label}"
            return _Origin(title, mismatch.message, mismatch, node.name)
    title = f"the first node that diverges is {labels[-1]}, but only from {trial.judge}"
    return _Origin(title, f"every node agrees with {reference.name}", wrong)


def _example(lib: Library, case: Case, mismatch: Mismatch) -> Example:
    failed, order = Failed(case, mismatch, None), lib.device.byteorder
    return Example(
        device=lib.device.name,
        case=case.id,
        call=describe_call(case),
        message=mismatch.message,
        shrunk=False,
        byteorder=order,
        rows=element_rows(failed, order),
        map=error_map(failed),
    )


def _replay(
    lib: Library, job: Job, case: str, entry: Entry, trial: Trial, title: str
) -> dict[str, Any]:
    """The calls that `_judge` makes. The first session of a runner has the number 0."""
    if entry.weight_bytes > MOST_REPLAY_BYTES:
        return {"notes": [NO_REPLAY]}
    model, session = onnx_import.load(entry.path).SerializeToString(), np.int64(0)
    expect, device = ModelOutputs(trial.expected, trial.tolerance), lib.device
    calls = [
        Case(case, "crossrig.model.open", (f"{EMBEDDED}\0",), Survives()),
        Case(case, "crossrig.model.set_backends", (session, "simd\0cpu\0", ""), Survives()),
        Case(case, "crossrig.model.prepare", (session,), Survives()),
        Case(case, "crossrig.model.run", {"": session, **trial.inputs}, expect),
    ]
    job = replace(job, subjects=(), cflags=()) if job.subjects else job
    where = device.name, device.target.name
    replay = Replay(title, case, *where, job, calls, device.cpu, device.qemu_cpu, model=model)
    return {"replay": dump_replay(replay), "files": layout_files(model, trial.inputs, expect)}


def _judge(lib: Library, case: str, entry: Entry, trial: Trial) -> Outcome:
    expect = ModelOutputs(trial.expected, trial.tolerance)
    with Session(lib, entry.name) as session:
        session.set_backends("simd", "cpu")
        session.prepare()
        outputs = session.run(trial.inputs)
        for name, expected in trial.expected.items():
            tolerance = expect.tolerance_of(name)
            if not (wrong := compare_output(outputs[name], expected, tolerance, name)):
                continue
            origin = _origin(entry, trial, session, name, wrong)
            call = Case(case, entry.name, trial.inputs, Tensors(trial.expected))
            evidence = {
                "cause": ["diverges", f"{entry.name}: {origin.title}"],
                "example": _example(lib, call, origin.mismatch),
                "node": origin.node,
            }
            message = (
                f"{wrong.message} (against {trial.judge}, within {trial.tolerance}); "
                f"{origin.title}: {origin.detail}"
            )
            return Outcome(case, "failed", message, evidence=evidence, category=entry.name)
    return Outcome(case, "passed", category=entry.name)


def _left_out(context: SuiteContext, entries: Sequence[Entry]) -> Iterator[Outcome]:
    for entry in entries[:MOST_REASONS]:
        context.untested(entry.lacking)
    if (more := len(entries) - MOST_REASONS) > 0:
        context.untested(f"cannot check {more} more models: name one to see why")
    return (Outcome(entry.name, "unsupported", entry.lacking) for entry in entries)


def run_entries(context: SuiteContext, entries: Sequence[Entry]) -> Iterator[Outcome]:
    graphs = {entry.name: entry.graph for entry in entries if entry.graph}
    if not graphs:
        yield from _left_out(context, entries)
        return
    lib = load_models(context, graphs)
    trials = [(entry, trial) for entry in entries for trial in entry.trials]
    for judge, tolerance in dict.fromkeys((trial.judge, trial.tolerance) for _, trial in trials):
        context.note(f"models were judged against {judge}, within {tolerance}")
    with_replay = set[str]()
    for entry, trial in trials:
        timeout = context.job.timeout * (1 + entry.weight_bytes / _BYTES_PER_TIMEOUT)
        case = f"{entry.name}: {trial.name}"
        try:
            outcome = _judge(lib.options(timeout=timeout), case, entry, trial)
        except OutOfMemory:
            raise
        except (CallError, Crashed, Timeout) as error:
            cause = ["did-not-run", f"{entry.name} did not run"]
            outcome = Outcome(
                case, "failed", str(error), evidence={"cause": cause}, category=entry.name
            )
        if outcome.evidence and (title := outcome.evidence["cause"][1]) not in with_replay:
            with_replay.add(title)
            replay = _replay(lib, context.job, case, entry, trial, title)
            outcome = outcome._replace(evidence={**replay, **outcome.evidence})
        elif outcome.evidence:  # A finding shows the example of the case that has the replay.
            rest = {key: each for key, each in outcome.evidence.items() if key != "example"}
            outcome = outcome._replace(evidence=rest)
        yield outcome
    lib.close()
