"""Runs users' models on the reference runtime, which has each model built in."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from crossrig.calls.device import Library
from crossrig.calls.wire import Reply
from crossrig.cases.case import Case, FailedCall, Survives, judge
from crossrig.cases.dialect import Dialect
from crossrig.cases.suite import Job, Outcome, SuiteContext
from crossrig.core.errors import CallError, Crashed, InputError, OutOfMemory, Timeout, Unsupported
from crossrig.diagnosis.explain import Explanation
from crossrig.diagnosis.pipeline import Reproduction
from crossrig.diagnosis.replay import EMBEDDED, embedding_artifact
from crossrig.models.session import Session
from crossrig.subjects.settings import runtime_with_models
from crossrig.suites.models import layout
from crossrig.suites.models.discovery import MOST_REASONS, ModelEntry
from crossrig.suites.models.exports import ONNX, Runtime, layout_files
from crossrig.suites.models.investigator import ON_A_BOUNDARY, ModelInvestigator, patient
from crossrig.suites.models.model import Model
from crossrig.suites.models.onnx_model import OnnxModel
from crossrig.suites.models.trial import ModelOutputs, ModelTrial, reply_with


class _BuiltInInvestigator(ModelInvestigator):
    """The reference runtime reads no file, so each cut of the model is a build of its own."""

    def __init__(self, job: Job, lib: Library, entry: ModelEntry) -> None:
        if job.subjects:  # What the user said of their own code does not apply.
            job = replace(job, subjects=(), functions=(), cflags=(), dialect=Dialect())
        super().__init__(job, lib, OnnxModel(entry.source), Runtime(ONNX, export=""))

    def reproduction(self, cases: Sequence[Case]) -> Reproduction:
        """The calls that `_run` makes. The first session of a runner has the number 0."""
        case, session = cases[-1], np.int64(0)
        assert isinstance(case.args, Mapping)
        model = case.args[""] or self.model_bytes()
        calls = [
            Case(case.id, "crossrig.model.open", (f"{EMBEDDED}\0",), Survives()),
            Case(case.id, "crossrig.model.set_backends", (session, "simd\0cpu\0", ""), Survives()),
            Case(case.id, "crossrig.model.prepare", (session,), Survives()),
        ]
        run = Case(case.id, "crossrig.model.run", {**case.args, "": session}, case.expect)
        artifact = embedding_artifact(self.job, model, self.lib().device.target)
        return Reproduction(artifact, calls + [run] * len(cases), model)

    def answer(self, case: Case) -> Reply:
        try:
            artifact, calls, _ = self.reproduction([case])
        except InputError as error:  # Some operands must be known when the model is built.
            return Reply(Unsupported(str(error)), [], [])
        with contextlib.closing(self.lib().device.load(artifact)) as lib:
            replies = list(lib.options(timeout=self.job.timeout).replies(x.call for x in calls))
        return next((reply for reply in replies if reply.error), replies[-1])

    def files(self, reproduction: Reproduction, explanation: Explanation) -> Mapping[str, bytes]:
        run = reproduction.calls[-1]
        assert isinstance(run.args, Mapping)
        assert reproduction.model
        inputs = {name: array for name, array in run.args.items() if name}
        return layout_files(reproduction.model, inputs, run.expect)


def _run(lib: Library, entry: ModelEntry, trial: ModelTrial) -> Reply:
    try:
        with Session(lib, entry.name) as session:
            session.set_backends("simd", "cpu")
            session.prepare()
            outputs = session.run(trial.inputs)
    except OutOfMemory:
        raise
    except (CallError, Crashed, Timeout) as error:
        return Reply(error, [], [])
    return reply_with(outputs)


def _outcomes(context: SuiteContext, lib: Library, entry: ModelEntry) -> Iterator[Outcome]:
    job = patient(context.job, entry.weight_bytes)
    lib, investigator = lib.options(timeout=job.timeout), None
    stated = layout.settings(entry.source.file)
    for trial in entry.trials:
        case_id, reply = f"{entry.name}: {trial.name}", _run(lib, entry, trial)
        expect = ModelOutputs(trial.expected, trial.tolerance)
        mismatch = judge(replace(expect, cosine=stated.cosine, top_k=stated.top_k), reply)
        if not mismatch:
            yield Outcome(case_id, "passed", category=entry.name)
            continue
        investigator = investigator or _BuiltInInvestigator(job, lib, entry)
        if investigator.on_a_boundary(trial, reply):
            context.note(f"{entry.name}: {ON_A_BOUNDARY}")
            yield Outcome(case_id, "passed", category=entry.name)
            continue
        failed = FailedCall(investigator.case(case_id, b"", trial), mismatch, reply.error)
        for outcome in investigator.outcomes(trial, failed, reply):
            yield outcome._replace(function="", dtype="", topics=())  # No export was called.


def _left_out(context: SuiteContext, entries: Sequence[ModelEntry]) -> Iterator[Outcome]:
    for entry in entries[:MOST_REASONS]:
        context.untested(entry.lacking)
    if (more := len(entries) - MOST_REASONS) > 0:
        context.untested(f"cannot check {more} more models: name one to see why")
    return (Outcome(entry.name, "unsupported", entry.lacking) for entry in entries)


def run_entries(context: SuiteContext, entries: Sequence[ModelEntry]) -> Iterator[Outcome]:
    graphs = {entry.name: entry.graph for entry in entries if entry.graph}
    if not graphs:
        yield from _left_out(context, entries)
        return
    lib = context.device.load(runtime_with_models(context.job, graphs, context.device.target))
    for entry in entries:
        model = Model(entry.source)
        for trial in entry.trials:
            measure = model.describe_measure(trial)
            context.note(f"models were judged against {trial.judge}, {measure}")
    for entry in entries:
        yield from _outcomes(context, lib, entry)
    lib.close()
