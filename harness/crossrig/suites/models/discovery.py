"""Finds the models that `--model` names, and shares them out among parts."""

import functools
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from crossrig.cases.suite import Job
from crossrig.core.errors import InputError
from crossrig.core.folders import walk
from crossrig.models import onnx_import
from crossrig.models.graph import Graph
from crossrig.models.shapes import ModelError
from crossrig.suites.models import layout
from crossrig.suites.models.seeded import seeded_trials
from crossrig.suites.models.trial import Trial

MOST_REASONS = 10
# A part builds one artifact.
_PART_MODELS = 128
_PART_BYTES = 16 << 20
_OTHER_FORMATS = (".ort", ".tflite", ".onnxtxt", ".onnxtext", ".onnxjson")
# One that is packed or half downloaded counts, so that it is an error and not passed over.
_MODEL_NAME = re.compile(
    r"(\.onnx(\.(gz|bz2|xz|zst|zip|tar|tar\.gz|part|crdownload|incomplete|\d))?|"
    + "|".join(map(re.escape, _OTHER_FORMATS))
    + r")\s*$",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Entry:
    name: str
    path: Path
    graph: Graph | None = None
    trials: Sequence[Trial] = ()
    lacking: str = ""
    """Why there is no graph."""

    @property
    def weight_bytes(self) -> int:
        nodes = self.graph.nodes.values() if self.graph else ()
        operands = {value for node in nodes for value in node.operands if value is not None}
        return sum(value.data.nbytes for value in operands if value.data is not None)


def _entry(name: str, path: Path, job: Job) -> Entry:
    """`path` is a model's file, or its folder."""
    file = path / "model.onnx" if path.is_dir() else path
    model = onnx_import.load(file)
    try:
        graph = onnx_import.Importer(model).graph
        if not graph.outputs:
            raise ModelError("it has no outputs")
        stored = layout.stored_trials(path, model, graph) if path.is_dir() else []
        return Entry(name, file, graph, stored or seeded_trials(model, graph, job))
    except ModelError as error:
        raise type(error)(f"cannot check {path}: {error}") from None


def _is_test_folder(path: Path) -> bool:
    """A folder with test data and no model counts, so that it is an error and not passed over."""
    return path.is_dir() and (os.path.lexists(path / "model.onnx") or bool(layout.data_sets(path)))


def _models_in(folder: Path) -> list[Path]:
    """At any depth. A folder in ONNX's test layout stands for its model.onnx."""
    return [
        path
        for path in (folder, *walk(folder))
        if _is_test_folder(path)
        or (_MODEL_NAME.search(path.name) and path.name != "model.onnx" and not path.is_dir())
    ]


def _member(name: str, path: Path, job: Job) -> Entry:
    """A collection, such as ONNX's own tests, is expected to go beyond any one runtime."""
    if path.suffix.lower() in _OTHER_FORMATS and not path.is_dir():
        return Entry(name, path, lacking=f"cannot check {path}: convert it to a binary .onnx file")
    try:
        return _entry(name, path, job)
    except onnx_import.UnsupportedModel as error:
        return Entry(name, path, lacking=str(error))


def _entries(name: str, path: Path, job: Job) -> list[Entry]:
    found = _models_in(path) if path.is_dir() else [path]
    if not found:
        raise InputError(
            f"{path} has no model.onnx or other .onnx file, and no folder in it has one"
        )
    entries = [
        _entry(name, path, job)
        if each == path
        else _member(f"{name}/{each.relative_to(path)}", each, job)
        for each in found
    ]
    if not any(entry.graph for entry in entries):
        reasons = "\n".join(entry.lacking for entry in entries[:MOST_REASONS])
        raise InputError(f"no model in {path} can be checked:\n{reasons}")
    return entries


def _all_entries(job: Job) -> Iterator[Entry]:
    paths = list(dict.fromkeys(map(Path, job.models)))
    short = [path.name for path in paths]
    for path in paths:
        name = path.name if path.name and short.count(path.name) == 1 else str(path)
        try:
            yield from _entries(name, path, job)
        except OSError as error:
            raise InputError(f"cannot read {path}: {error}") from None


@functools.lru_cache(maxsize=1)
def plan(job: Job) -> dict[str, list[Entry]]:
    """In each part, either every entry has a graph or none has."""
    parts: dict[str, list[Entry]] = {}
    filling: list[Entry] = []
    room = 0
    for entry in _all_entries(job):
        if entry.graph is None:
            parts.setdefault("unsupported", []).append(entry)
            continue
        if entry.weight_bytes >= room or len(filling) == _PART_MODELS:
            filling = parts[f"onnx-{len(parts)}"] = []
            room = _PART_BYTES
        filling.append(entry)
        room -= entry.weight_bytes
    return parts
