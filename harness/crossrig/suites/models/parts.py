"""Shares models out into parts, and runs a part on the subject or on the reference runtime."""

import functools
from collections.abc import Iterator, Sequence, Set
from dataclasses import replace

from crossrig.calls.device import Library
from crossrig.cases.suite import Job, Outcome, SuiteContext
from crossrig.core.errors import InputError
from crossrig.core.sequences import runs_within
from crossrig.diagnosis.peers import ask_peer, peer_of
from crossrig.suites.models import sources
from crossrig.suites.models.exports import (
    ONNX,
    TFLITE,
    Runtime,
    require_onnx,
    run_exports,
)
from crossrig.suites.models.sources import OTHER_FORMATS, ModelSource
from crossrig.suites.models.subject import ModelRun, Prepared, open_model, prepare

_PART_MODELS = 64
_PART_BYTES = 16 << 20


def names(job: Job) -> list[str]:
    if job.subjects:
        for source in sources.find(job.models):
            if source.format != TFLITE:  # That needs LiteRT only if the subject takes it.
                open_model(source)  # Damage shows before any device is woken.
        return list(_parts(job.models))
    require_onnx()
    from crossrig.suites.models.discovery import plan

    return list(plan(job))


def run(context: SuiteContext, part: str) -> Iterator[Outcome]:
    job = context.job
    if job.against:
        return _run_against(context, _parts(job.models)[part])
    if job.subjects:
        return _run(context, _parts(job.models)[part])
    from crossrig.suites.models.discovery import plan
    from crossrig.suites.models.running import run_entries

    return run_entries(context, plan(job)[part])


def subject_reads(job: Job, source: ModelSource, exports: Set[str]) -> bool:
    if not _models_of(job, [source], exports):  # It is one of another model's files.
        return True
    return bool(Runtime.among(exports, _as_read(source, exports).format))


@functools.lru_cache(maxsize=1)
def _parts(models: tuple[str, ...]) -> dict[str, list[ModelSource]]:
    def size(source: ModelSource) -> int:
        return source.file.stat().st_size if source.file.is_file() else 0

    parts = runs_within(sources.find(models), size, _PART_BYTES, _PART_MODELS)
    return {f"models-{at}": each for at, each in enumerate(parts)}


def _as_read(source: ModelSource, exports: Set[str]) -> ModelSource:
    """A file with an extension that nobody knows, such as .pb, is taken for ONNX."""
    if source.format in (ONNX, *OTHER_FORMATS) or Runtime.among(exports, source.format):
        return source
    try:
        open_model(replace(source, format=ONNX))
    except InputError:
        return source
    return replace(source, format=ONNX)


def _models_of(job: Job, part: Sequence[ModelSource], exports: Set[str]) -> list[ModelSource]:
    """A pattern such as net.* names a model's other files too, and they are no models."""
    taken = [each for each in sources.find(job.models) if Runtime.among(exports, each.format)]
    companions = {path for source in taken for path in source.companions()}
    return [_as_read(x, exports) for x in part if x in taken or x.file not in companions]


def _on_subject(context: SuiteContext, prepared: Prepared) -> Iterator[Outcome]:
    source = prepared.model.source
    runtimes = Runtime.among(context.lib.exports, source.format)
    if prepared.model.settings.files:
        runtimes = [each for each in runtimes if each.takes_paths]
        if not runtimes:
            raise InputError(
                f"{source.name} has several files, so the subject must export "
                f"{run_exports(source.format)[1]}"
            )
    for at, runtime in enumerate(runtimes):
        label = f"{source.name} (by path)" if at else source.name
        yield from ModelRun(context, prepared, runtime, label).outcomes()


def _run(context: SuiteContext, part: Sequence[ModelSource]) -> Iterator[Outcome]:
    job, exports, left = context.job, frozenset(context.lib.exports), []
    for source in _models_of(job, part, exports):
        if not Runtime.among(exports, source.format):
            left.append(source)
            continue
        make = functools.partial(map, prepare, [source], [job])
        for prepared in list(context.batch(source, make)):
            yield from _on_subject(context, prepared)
    if left:
        require_onnx()
        from crossrig.suites.models.discovery import entry, share_out
        from crossrig.suites.models.running import run_entries

        entries = list(context.batch(tuple(left), lambda: [entry(each, job) for each in left]))
        context.note(
            "the subject exports no run_model_onnx, so models ran on the reference runtime"
        )
        for each in share_out(entries).values():
            yield from run_entries(context, each)


def _run_against(context: SuiteContext, part: Sequence[ModelSource]) -> Iterator[Outcome]:
    job = context.job

    def prepare_all(peer: Library) -> list[Prepared]:
        models, judge = (
            _models_of(job, part, set(peer.exports)),
            peer_of(context, job.against, peer),
        )
        return [replace(prepare(each, job, peer), peer=judge) for each in models]

    if job.against not in context.peers:
        if context.cell.name == job.against and context.lib.exports:
            context.note("its outputs for models are the expected ones, and are not judged")
        return
    for prepared in ask_peer(context, job.against, prepare_all):
        if prepared.trials:
            context.compared(prepared.model.source.name, job.against)
        yield from _on_subject(context, prepared)
