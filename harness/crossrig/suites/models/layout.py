"""Trials from a folder in ONNX's test layout."""

import json
import re
from collections.abc import Sequence
from pathlib import Path

import onnx

from crossrig.cases.compare import Tolerance
from crossrig.core.dtypes import Array
from crossrig.models.graph import Graph
from crossrig.models.onnx_import import UNREADABLE, to_array
from crossrig.models.shapes import ModelError
from crossrig.suites.models.trial import ONNX_DEFAULT, Trial


def _numbered(folder: Path, pattern: str) -> list[Path]:
    found = [(re.fullmatch(pattern, path.name), path) for path in folder.iterdir()]
    return [path for _, path in sorted((int(match[1]), path) for match, path in found if match)]


def data_sets(folder: Path) -> list[Path]:
    return [path for path in _numbered(folder, r"test_data_set_(\d+)") if path.is_dir()]


def _tolerance(folder: Path) -> Tolerance:
    path = folder / "data.json"
    if not path.exists():
        return ONNX_DEFAULT
    try:
        stated = json.loads(path.read_bytes())
        rtol = float(stated.get("rtol", ONNX_DEFAULT.rtol))
        atol = float(stated.get("atol", ONNX_DEFAULT.atol))
    except (OSError, ValueError, TypeError, AttributeError, RecursionError) as error:
        raise ModelError(f"cannot read the tolerances in {path}: {error}") from None
    if not (0 <= rtol < 1 and 0 <= atol < float("inf")):
        raise ModelError(f"with the tolerances in {path}, a result would prove nothing")
    return Tolerance(rtol=rtol, atol=atol)


def _tensors(folder: Path, role: str, names: Sequence[str]) -> dict[str, Array]:
    """By their own names if those are the model's, and otherwise by number."""
    tensors = []
    for path in _numbered(folder, rf"{role}_(\d+)\.pb"):
        try:
            tensor = onnx.load_tensor(path, format="protobuf")
            tensors.append((tensor.name, to_array(tensor)))
        except (*UNREADABLE, ModelError) as error:
            raise ModelError(f"cannot read {path}: {error}") from None
    if len(tensors) != len(names):
        raise ModelError(
            f"{folder} has {len(tensors)} {role}_N.pb files, but the model has {len(names)} {role}s"
        )
    if {name for name, _ in tensors} == set(names):
        return dict(tensors)
    return {name: array for name, (_, array) in zip(names, tensors, strict=True)}


def stored_trials(folder: Path, model: onnx.ModelProto, graph: Graph) -> list[Trial]:
    tolerance, outputs = _tolerance(folder), [output.name for output in model.graph.output]
    return [
        Trial(
            data.name,
            _tensors(data, "input", list(graph.inputs)),
            _tensors(data, "output", outputs),
            tolerance,
            "the stored outputs",
        )
        for data in data_sets(folder)
    ]
