"""Broadcasting in graphs whose dimensions are not all known until they run."""

import functools
import itertools
from collections.abc import Iterator

import numpy as np

from crossrig.core.dtypes import native
from crossrig.models.graph import Graph
from crossrig.models.session import call_of
from crossrig.models.shapes import Any, Dims, show
from crossrig.models.suites.lockstep import Steps
from crossrig.models.suites.scenarios import (
    Scenario,
    ScenarioContext,
    ScenarioPart,
    expect_tensors,
    refused,
)

# The operands as declared, their dtype, and the sizes that each dynamic dimension takes in turn.
# 257 crosses the block in which a repeated element is laid out.
_PAIRS: tuple[tuple[Dims, Dims, str, tuple[int, ...]], ...] = (
    ((3, 2), (Any, 2), "float32", (0, 1, 2, 3, 4, 6)),
    ((Any, 4), (2, 4), "int8", (0, 1, 2, 4)),
    ((Any,), (Any,), "float32", (0, 1, 15, 20)),
    ((Any,), (Any,), "int16", (1, 257)),
    ((Any, 2), (1, 2), "uint64", (0, 1, 5)),
    ((0,), (Any,), "uint8", (0, 1, 2)),
    ((), (Any,), "float16", (0, 1, 17)),
    ((Any,), (1, 1), "uint32", (1, 3)),
    ((Any, 1), (1, Any), "int64", (1, 2, 3)),
    (("n", 3), ("n", 3), "bfloat16", (0, 1, 6)),
    (("n", 3), ("m", 3), "int32", (1, 2, 4)),
    (("n", "m"), ("m",), "float32", (1, 3, 4)),
    ((2, Any, 2, 1, 2), (1, 2, Any, 2, 1), "uint16", (1, 2, 3)),
    ((2, 1, "n", 1, 2, 1, "n", 1), (1, "m", 1, 2, 1, "m", 1, 2), "float64", (1, 3)),
)


def _name(a: Dims, b: Dims, dtype: str) -> str:
    return f"graph {show(a)} with {show(b)} {dtype}"


def _models() -> dict[str, Graph]:
    models = {}
    for a_dims, b_dims, dtype, _ in _PAIRS:
        graph = models[_name(a_dims, b_dims, dtype)] = Graph()
        a, b = graph.input("a", a_dims, dtype), graph.input("b", b_dims, dtype)
        graph.output("a - b", graph.op("Sub", a, b, name="difference"))
        graph.output("b - a", b - a)
        graph.output("less", less := a < b)
        graph.output("where", graph.op("Where", less, b, a))
        graph.output("min", graph.op("Min", a, b, a))
    return models


def _shapes(
    a: Dims, b: Dims, sizes: tuple[int, ...]
) -> Iterator[tuple[tuple[int, ...], tuple[int, ...]]]:
    # A name is one choice wherever it stands. Each Any is a choice of its own.
    dims = [(place,) if dim is Any else dim for place, dim in enumerate(a + b)]
    free = list(dict.fromkeys(dim for dim in dims if not isinstance(dim, int)))
    for chosen in itertools.product(sizes, repeat=len(free)):
        both = tuple(dim if isinstance(dim, int) else chosen[free.index(dim)] for dim in dims)
        yield both[: len(a)], both[len(a) :]


def _check(
    model: str, dtype: str, shapes: tuple[tuple[int, ...], ...], scenario: ScenarioContext
) -> Steps:
    a, b = (scenario.random(*shape, dtype=native(dtype)) for shape in shapes)
    session = scenario.shared(model)
    try:
        np.broadcast_shapes(*shapes)
    except ValueError:
        with refused("shapes that do not broadcast", "'difference'", *map(str, shapes)):
            yield call_of(session, "run", a=a, b=b)
        return
    expected = {
        "a - b": a - b,
        "b - a": b - a,
        "less": a < b,
        "where": np.where(a < b, b, a),
        "min": np.minimum(a, b),
    }
    outputs = yield call_of(session, "run", a=a, b=b)
    expect_tensors(outputs, expected)


def _scenarios() -> Iterator[Scenario]:
    for a, b, dtype, sizes in _PAIRS:
        model = _name(a, b, dtype)
        for shapes in _shapes(a, b, sizes):
            case = f"{model}, run as {shapes[0]} with {shapes[1]}"
            yield Scenario(case, functools.partial(_check, model, dtype, shapes))


PART = ScenarioPart(_models, _scenarios)
