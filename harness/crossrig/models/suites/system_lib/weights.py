"""A model's params are right whether embedded or loaded, and a bad blob changes none of them."""

import functools
from collections.abc import Callable, Iterator

import numpy as np

from crossrig.core.dtypes import Array
from crossrig.models.graph import Graph
from crossrig.models.ops import DTYPES
from crossrig.models.suites.scenarios import (
    Scenario,
    ScenarioContext,
    expect_tensors,
    named,
    random_array,
    refused,
)
from crossrig.params import load_param_dict, save_param_dict

Params = dict[str, Array]


def _params(rng: np.random.Generator) -> Params:
    """Odd lengths leave the next tensor of a blob unaligned."""
    by_dtype = {dtype.name: random_array(rng, (5,), dtype) for dtype in sorted(DTYPES, key=str)}
    shapes = {"scalar": (), "empty": (3, 0), "matrix": (2, 3)}
    return by_dtype | {name: random_array(rng, shape, "float32") for name, shape in shapes.items()}


def _embedded() -> Params:
    return _params(np.random.default_rng(0))


def _outputs(params: Params) -> Params:
    """The cast makes the device read each value, where a copy would hide a swap that was undone."""
    return params | {f"{name} widened": each.astype(np.float64) for name, each in params.items()}


def _graph(*, embed: bool) -> Graph:
    graph = Graph()
    for name, array in _embedded().items():
        param = graph.param(name, array.shape, array.dtype, array if embed else None)
        graph.output(name, param)
        graph.output(f"{name} widened", graph.op("Cast", param, to="float64"))
    return graph


def models() -> dict[str, Graph]:
    return {"embedded": _graph(embed=True), "bare": _graph(embed=False)}


def embedded_params(scenario: ScenarioContext) -> None:
    session = scenario.prepared("embedded")
    expect_tensors(session.run(), _outputs(_embedded()))
    expect_tensors(load_param_dict(session.save_params()), _embedded(), "in the saved blob")


def loaded_params(scenario: ScenarioContext) -> None:
    for model in ("bare", "embedded"):
        session, params = scenario.prepared(model), _params(scenario.rng)
        blob = save_param_dict(params)
        for load in ("first", "second"):
            session.load_params(blob)
            expect_tensors(session.run(), _outputs(params), f"in {model!r}, at the {load} load")
        expect_tensors(load_param_dict(session.save_params()), params, "in the saved blob")


def a_partial_load_keeps_the_rest(scenario: ScenarioContext) -> None:
    session, some = scenario.prepared("embedded"), {"matrix": scenario.random(2, 3)}
    session.load_params(some, partial=True)
    expect_tensors(session.run(), _outputs(_embedded() | some))


def running_with_no_params(scenario: ScenarioContext) -> None:
    with refused("a run with no params", "load_params", "'matrix'", "'int8'"):
        scenario.prepared("bare").run()


def _without(params: Params, *names: str) -> Params:
    return {name: array for name, array in params.items() if name not in names}


# Each spoils a whole set of params, and is followed by what the error must mention.
_BAD_BLOBS: dict[str, tuple[Callable[[Params], bytes], tuple[str, ...]]] = {
    "an unknown param": (
        lambda params: save_param_dict(params | {"stray": params["int8"]}),
        ("unknown", "'stray'"),
    ),
    "missing params": (
        lambda params: save_param_dict(_without(params, "int16", "matrix")),
        ("missing", "'int16'", "'matrix'"),
    ),
    "a transposed param": (
        lambda params: save_param_dict(params | {"matrix": params["matrix"].T}),
        ("'matrix'", "(3, 2)", "(2, 3)"),
    ),
    "a param of another dtype": (
        lambda params: save_param_dict(params | {"scalar": params["scalar"].astype(np.int32)}),
        ("'scalar'", "int32", "float32"),
    ),
    "its last byte cut": (lambda params: save_param_dict(params)[:-1], ()),
}


def _bad_blob(what: str, scenario: ScenarioContext) -> None:
    spoil, mentions = _BAD_BLOBS[what]
    session, old = scenario.prepared("bare"), _params(scenario.rng)
    session.load_params(old)
    with refused(f"a blob with {what}", *mentions):
        session.load_params(spoil(_params(scenario.rng)))
    expect_tensors(session.run(), _outputs(old), "after the failed load")


def scenarios() -> Iterator[Scenario]:
    yield from named(
        embedded_params, loaded_params, a_partial_load_keeps_the_rest, running_with_no_params
    )
    for what in _BAD_BLOBS:
        yield Scenario(f"a blob with {what}", functools.partial(_bad_blob, what))
