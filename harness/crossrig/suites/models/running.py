"""Runs users' models on a device, and finds the node at which a wrong output began."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from crossrig.calls.device import Library
from crossrig.cases.case import Case, Failed, Tensors
from crossrig.cases.compare import Mismatch
from crossrig.cases.suite import Outcome, SuiteContext
from crossrig.core.errors import CallError, Crashed, OutOfMemory, Timeout
from crossrig.diagnosis.example import Example, describe_call, element_rows, error_map
from crossrig.models import onnx_import
from crossrig.models.session import Session
from crossrig.suites.models.discovery import MOST_REASONS, Entry
from crossrig.suites.models.reference import Reference, Refusal
from crossrig.suites.models.trial import Trial, compare_output, tolerance_for
from crossrig.suites.scenarios import load_models

_BYTES_PER_TIMEOUT = 1 << 20


class _Origin(NamedTuple):
    """Where a wrong output began."""

    title: str
    detail: str
    mismatch: Mismatch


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
            return _Origin(f"the first node that diverges is {label}", mismatch.message, mismatch)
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


def _judge(lib: Library, case: str, entry: Entry, trial: Trial) -> Outcome:
    with Session(lib, entry.name) as session:
        session.set_backends("simd", "cpu")
        session.prepare()
        outputs = session.run(trial.inputs)
        for name, expected in trial.expected.items():
            if not (wrong := compare_output(outputs[name], expected, trial.tolerance, name)):
                continue
            origin = _origin(entry, trial, session, name, wrong)
            call = Case(case, entry.name, trial.inputs, Tensors(trial.expected))
            evidence = {
                "cause": ["diverges", f"{entry.name}: {origin.title}"],
                "example": _example(lib, call, origin.mismatch),
            }
            message = (
                f"{wrong.message} (against {trial.judge}, within {trial.tolerance}); "
                f"{origin.title}: {origin.detail}"
            )
            return Outcome(case, "failed", message, evidence=evidence)
    return Outcome(case, "passed")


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
    for entry, trial in trials:
        timeout = context.job.timeout * (1 + entry.weight_bytes / _BYTES_PER_TIMEOUT)
        case = f"{entry.name}: {trial.name}"
        try:
            yield _judge(lib.options(timeout=timeout), case, entry, trial)
        except OutOfMemory:
            raise
        except (CallError, Crashed, Timeout) as error:
            cause = ["did-not-run", f"{entry.name} did not run"]
            yield Outcome(case, "failed", str(error), evidence={"cause": cause})
    lib.close()
