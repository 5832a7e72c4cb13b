"""Runs users' models on a device, and finds the node at which a wrong output began."""

from collections.abc import Iterator, Sequence

from crossrig.errors import CallError, Crashed, Timeout
from crossrig.library import Library
from crossrig.models import onnx_import
from crossrig.models.session import Session
from crossrig.suites.base import Bench, Outcome
from crossrig.suites.models.finding import Entry
from crossrig.suites.models.reference import Reference, Refusal
from crossrig.suites.models.trial import Trial, tolerance_for
from crossrig.suites.scenarios import load_models

_BYTES_PER_TIMEOUT = 1 << 20
_MOST_NOTES = 10


def _origin(entry: Entry, trial: Trial, session: Session, output: str) -> str:
    """Compares each node that leads to a wrong output with the judge's, in order."""
    model = onnx_import.load(entry.path)
    imported = onnx_import.Importer(model)
    nodes = imported.graph.leading_to([imported.graph.outputs[output]])
    if not nodes:
        return "No node computes it"
    tensor_of = {value: tensor for tensor, value in imported.values.items()}
    labels = [f"{n.name!r} ({n.op}, making {tensor_of[n.result]!r})" for n in nodes]
    try:
        reference = Reference(model, [tensor_of[node.result] for node in nodes])
        expected = reference.run(trial.inputs)
    except Refusal as error:
        return f"It comes from node {labels[-1]}. Earlier nodes could not be judged: {error}"
    actual = session.trace(trial.inputs)
    # Stored tolerances were chosen for the outputs, and may be too tight for what lies between.
    between = tolerance_for(node.result.dtype for node in nodes)
    for node, label in zip(nodes, labels, strict=True):
        tensor = tensor_of[node.result]
        tolerance = trial.tolerance if node is nodes[-1] else between
        if mismatch := tolerance.compare(actual[node.name], expected[tensor], tensor):
            return f"The first node that diverges is {label}: {mismatch.message}"
    return (
        f"The first node that diverges is {labels[-1]}, but only from {trial.judge}: "
        f"every node agrees with {reference.name}"
    )


def _failure(lib: Library, entry: Entry, trial: Trial) -> str:
    with Session(lib, entry.name) as session:
        session.set_backends("simd", "cpu")
        session.prepare()
        outputs = session.run(trial.inputs)
        for name, expected in trial.expected.items():
            if mismatch := trial.tolerance.compare(outputs[name], expected, name):
                return (
                    f"{mismatch.message} (against {trial.judge}, within {trial.tolerance}). "
                    f"{_origin(entry, trial, session, name)}."
                )
    return ""


def _left_out(bench: Bench, entries: Sequence[Entry]) -> Iterator[Outcome]:
    for entry in entries[:_MOST_NOTES]:
        bench.note(entry.lacking)
    if len(entries) > _MOST_NOTES:
        bench.note(f"cannot check {len(entries) - _MOST_NOTES} more models: name one to see why")
    return (Outcome(entry.name, "unsupported", entry.lacking) for entry in entries)


def run_entries(bench: Bench, entries: Sequence[Entry]) -> Iterator[Outcome]:
    graphs = {entry.name: entry.graph for entry in entries if entry.graph}
    if not graphs:
        yield from _left_out(bench, entries)
        return
    lib = load_models(bench, graphs)
    trials = [(entry, trial) for entry in entries for trial in entry.trials]
    for judge, tolerance in dict.fromkeys((trial.judge, trial.tolerance) for _, trial in trials):
        bench.note(f"models were judged against {judge}, within {tolerance}")
    for entry, trial in trials:
        timeout = bench.job.timeout * (1 + entry.weight_bytes / _BYTES_PER_TIMEOUT)
        try:
            failure = _failure(lib.options(timeout=timeout), entry, trial)
        except (CallError, Crashed, Timeout) as error:
            failure = str(error)
        yield Outcome(f"{entry.name}: {trial.name}", "failed" if failure else "passed", failure)
    lib.close()
