"""Trials for a model that comes with no test data."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import onnx

from crossrig.cases.compare import is_float
from crossrig.cases.suite import Job
from crossrig.core.dtypes import Array
from crossrig.models.graph import Graph
from crossrig.models.shapes import Dim, ModelError
from crossrig.models.values import Node, Value
from crossrig.suites.models.reference import Reference, Refusal
from crossrig.suites.models.trial import Trial, tolerance_for

_KEEPS_VALUES = ("Cast", "Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze")
_SIZES = {"default": (2, 5), "long": (2, 3, 5, 8, 17, 32)}
_FALLBACK_SIZES = (3, 4, 6, 8, 12, 16)
_MOST_SIZINGS = 8


class _Range(NamedTuple):
    positive: bool
    low: int
    high: int


# Tried in turn until the judge's outputs are all finite, since NaN matching NaN proves little.
_RANGES = (_Range(False, -50, 50), _Range(True, 1, 4), _Range(True, 0, 1), _Range(True, 1, 1))


def _needs_small_positives(node: Node) -> bool:
    """Elsewhere ONNX leaves its result undefined, and the judge's would be one among many."""
    if node.op == "Cast" and node.operands[0] is not None:
        return node.result.dtype.kind == "u" and is_float(node.operands[0].dtype)
    return node.op == "Pow" and not is_float(node.result.dtype)


def _index_limits(graph: Graph) -> dict[Value, int]:
    """For each value that picks rows of a table, how many rows there are."""
    limits: dict[Value, int] = {}
    for node in reversed(graph.nodes.values()):
        first, last = node.operands[0], node.operands[-1]
        if node.op == "Gather" and first is not None and last is not None and first.dims:
            indices, rows = last, first.dims[node.attributes["axis"] % len(first.dims)]
        elif node.op in _KEEPS_VALUES and first is not None and node.result in limits:
            indices, rows = first, limits[node.result]
        else:
            continue
        if isinstance(rows, int) and rows:
            limits[indices] = min(rows, limits.get(indices, rows))
    return limits


def _values(
    rng: np.random.Generator, value: Value, shape: list[int], within: _Range, limit: int | None
) -> Array:
    array: Array
    if value.dtype.kind == "b" or "mask" in value.name.lower():
        array = np.asarray(rng.random(shape) < 0.75)
        if array.ndim:
            array[..., :1] = True
    elif limit:
        array = rng.integers(0, limit, shape)
    elif is_float(value.dtype):
        array = rng.uniform(0.25, 1.5, shape) if within.positive else rng.standard_normal(shape)
    else:
        low = max(within.low, 0) if value.dtype.kind == "u" else within.low
        array = rng.integers(low, within.high, shape, endpoint=True)
        if within.high > 1:
            array = np.where(array == 0, 1, array)  # It may be a divisor.
    return np.asarray(array).astype(value.dtype)


def _sizings(graph: Graph, profile: str) -> Iterator[tuple[bool, dict[Dim, int]]]:
    """Sizes for the dynamic dimensions, each with whether it is only a fallback."""
    dims = [dim for value in graph.inputs.values() for dim in value.dims or ()]
    free: list[Dim] = list(dict.fromkeys(dim for dim in dims if not isinstance(dim, int)))
    yield False, dict.fromkeys(free, 1)
    for size in _SIZES[profile]:
        yield False, dict.fromkeys(free, size)
    # Unequal sizes show axes that are mixed up, and a 1 among them shows broadcasting.
    yield False, {dim: 3 + i % 6 for i, dim in enumerate(free)}
    for single in free[:_MOST_SIZINGS] if len(free) > 1 else ():
        yield False, {dim: 1 if dim is single else 4 for dim in free}
    sources = (*graph.inputs.values(), *graph.params.values())
    static = {dim for value in sources for dim in value.dims or () if isinstance(dim, int)}
    for size in (*sorted(size for size in static if size <= 64), *_FALLBACK_SIZES):
        yield True, dict.fromkeys(free, size)


def _attempt(
    graph: Graph, reference: Reference, sizes: Mapping[Dim, int], rng: np.random.Generator
) -> tuple[dict[str, Array], dict[str, Array]]:
    limits, usable, refusal = _index_limits(graph), [], Refusal()
    small = any(map(_needs_small_positives, graph.nodes.values()))
    for within in _RANGES[1:] if small else _RANGES:
        inputs = {}
        for name, value in graph.inputs.items():
            dims = (2, 3) if value.dims is None else value.dims
            shape = [dim if isinstance(dim, int) else sizes[dim] for dim in dims]
            inputs[name] = _values(rng, value, shape, within, limits.get(value))
        try:
            outputs = reference.run(inputs)
        except Refusal as error:
            refusal = error
            continue
        if all(np.isfinite(array).all() for array in outputs.values()):
            return inputs, outputs
        if all(np.isnan(array).all() for array in outputs.values()):
            refusal = Refusal("every output is NaN")
        else:
            usable.append((inputs, outputs))
    if not usable:
        raise refusal
    return usable[0]


def seeded_trials(model: onnx.ModelProto, graph: Graph, job: Job) -> list[Trial]:
    """Sizes that the judge refuses are left out: a model may tie its dimensions in any way."""
    tolerance = tolerance_for(node.result.dtype for node in graph.nodes.values())
    rng = np.random.default_rng(job.seed % 2**64)
    trials: list[Trial] = []
    tried: list[dict[Dim, int]] = []
    refusal = Refusal()
    try:
        reference = Reference(model, list(graph.outputs))
    except Refusal as error:
        raise ModelError(f"ONNX Runtime cannot load it: {error}") from None
    for fallback, sizes in _sizings(graph, job.profile):
        if sizes in tried or (fallback and len(trials) >= 3):
            continue
        tried.append(sizes)
        try:
            inputs, outputs = _attempt(graph, reference, sizes, rng)
        except Refusal as error:
            refusal = error
            continue
        name = ", ".join(f"{key} {array.shape}" for key, array in inputs.items()) or "no inputs"
        trials.append(Trial(name, inputs, outputs, tolerance, reference.name))
    if not trials:
        raise ModelError(
            f"{reference.name} refuses every seeded input: {refusal}. "
            "Put it in a folder as model.onnx, with inputs and outputs in test_data_set_0."
        )
    return trials
