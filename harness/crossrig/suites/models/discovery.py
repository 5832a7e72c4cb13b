"""Makes models ready for the reference runtime, and shares them out among parts."""

import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from crossrig.cases.suite import Job
from crossrig.core.errors import InputError
from crossrig.core.sequences import runs_within
from crossrig.models import onnx_import
from crossrig.models.graph import Graph
from crossrig.models.shapes import ModelError
from crossrig.suites.models import sources
from crossrig.suites.models.exports import ONNX, TFLITE
from crossrig.suites.models.onnx_model import OnnxModel
from crossrig.suites.models.sources import OTHER_FORMATS, ModelSource
from crossrig.suites.models.trial import ModelTrial

MOST_REASONS = 10
# A part builds one artifact.
_PART_MODELS = 128
_PART_BYTES = 16 << 20


@dataclass(frozen=True)
class ModelEntry:
    source: ModelSource
    graph: Graph | None = None
    trials: Sequence[ModelTrial] = ()
    lacking: str = ""
    """Why there is no graph."""

    @property
    def name(self) -> str:
        return self.source.name

    @property
    def weight_bytes(self) -> int:
        nodes = self.graph.nodes.values() if self.graph else ()
        operands = {value for node in nodes for value in node.operands if value is not None}
        return sum(value.data.nbytes for value in operands if value.data is not None)


def _own_runtime(format: str) -> str:
    return f"To check a runtime of your own, export run_model_{format} from the subject."


def _entry(source: ModelSource, job: Job) -> ModelEntry:
    start, remedy = f"cannot check {source.path}:", _own_runtime(source.format)
    if source.format in OTHER_FORMATS:
        what = "it is a LiteRT model, and " if source.format == TFLITE else ""
        raise onnx_import.UnsupportedModel(
            f"{start} {what}the reference runtime reads only ONNX: convert it to a binary .onnx "
            f"file. {remedy}"
        )
    try:
        model = OnnxModel(source)
    except ModelError as error:
        raise error if source.format == ONNX else ModelError(f"{error}. {remedy}") from None
    try:
        graph = onnx_import.Importer(model.proto).graph
        if not graph.outputs:
            raise ModelError("it has no outputs")
        return ModelEntry(source, graph, model.trials(job))
    except onnx_import.UnsupportedModel as error:
        message = f"{start} {str(error).rstrip('.')}. {_own_runtime(ONNX)}"
        raise onnx_import.UnsupportedModel(message) from None
    except ModelError as error:
        raise ModelError(f"{start} {error}") from None


def entry(source: ModelSource, job: Job) -> ModelEntry:
    """A collection, such as ONNX's own tests, is expected to go beyond any one runtime."""
    try:
        return _entry(source, job)
    except onnx_import.UnsupportedModel as error:
        if source.path == source.given:
            raise
        return ModelEntry(source, lacking=str(error))
    except OSError as error:
        raise InputError(f"cannot read {source.path}: {error}") from None


def _all_entries(job: Job) -> Iterator[ModelEntry]:
    for given, found in itertools.groupby(sources.find(job.models), lambda each: each.given):
        entries = [entry(source, job) for source in found]
        if not any(each.graph for each in entries):
            reasons = "\n".join(each.lacking for each in entries[:MOST_REASONS])
            raise InputError(f"no model in {given} can be checked:\n{reasons}")
        yield from entries


def share_out(entries: Iterable[ModelEntry]) -> dict[str, list[ModelEntry]]:
    """In each part, either every entry has a graph or none has."""
    every = list(entries)
    built = (entry for entry in every if entry.graph is not None)
    runs = runs_within(built, lambda entry: entry.weight_bytes, _PART_BYTES, _PART_MODELS)
    parts = {f"onnx-{at}": run for at, run in enumerate(runs)}
    if unsupported := [entry for entry in every if entry.graph is None]:
        parts["unsupported"] = unsupported
    return parts


@functools.lru_cache(maxsize=1)
def plan(job: Job) -> dict[str, list[ModelEntry]]:
    return share_out(_all_entries(job))
