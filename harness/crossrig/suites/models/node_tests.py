"""ONNX's own node tests, from the installed onnx package."""

import functools
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import numpy_helper

from crossrig.core import dtypes
from crossrig.core.dtypes import Array
from crossrig.toolchain import cache

_RANDOM = ("Bernoulli", "Multinomial", "Random")


class NodeTest(NamedTuple):
    name: str
    op: str
    model: bytes
    inputs: dict[str, Array]
    outputs: dict[str, Array]
    rtol: float
    atol: float


def _arrays(declared: Sequence[Any], given: Sequence[Any]) -> dict[str, Array] | None:
    """None if one is not a tensor that crossrig can pass."""
    arrays = {}
    for each, value in zip(declared, given, strict=True):
        value = numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value
        if not each.type.HasField("tensor_type") or not isinstance(value, np.ndarray | np.generic):
            return None
        if value.dtype not in dtypes.BY_CODE.values():
            return None
        arrays[each.name] = np.asarray(value)
    return arrays


def _data_sets(test: Any) -> tuple[onnx.ModelProto, list[Any]]:
    """Older releases of onnx ship the tests as files, and newer ones compute them."""
    if test.model is not None:
        return test.model, list(test.data_sets)
    folder = Path(test.model_dir)
    model = onnx.load(folder / "model.onnx")
    if not all(x.type.HasField("tensor_type") for x in (*model.graph.input, *model.graph.output)):
        return model, []
    return model, [
        [
            [onnx.load_tensor(data / f"{role}_{at}.pb") for at in range(len(declared))]
            for role, declared in (("input", model.graph.input), ("output", model.graph.output))
        ]
        for data in sorted(folder.glob("test_data_set_*"))
    ]


def _collect() -> tuple[tuple[list[NodeTest], int], cache.Made]:
    from onnx.backend.test.loader import load_model_tests

    with warnings.catch_warnings(action="ignore"):
        found = load_model_tests(kind="node")
    tests, left_out = list[NodeTest](), 0
    for test in found:
        model, data_sets = _data_sets(test)
        graph, before = model.graph, len(tests)
        op = graph.node[0].op_type
        # In training, Dropout draws random numbers too, unless its ratio is 0.
        random = op.startswith(_RANDOM) or (
            "training_dropout" in test.name and "zero" not in test.name
        )
        for at, (given, expected) in enumerate([] if random or graph.node[1:] else data_sets):
            inputs, outputs = _arrays(graph.input, given), _arrays(graph.output, expected)
            if inputs is not None and outputs:
                name, file = test.name + f"/{at}" * bool(at), model.SerializeToString()
                tests.append(NodeTest(name, op, file, inputs, outputs, test.rtol, test.atol))
        left_out += len(tests) == before
    return (tests, left_out), cache.Made([])


@functools.cache
def node_tests() -> tuple[list[NodeTest], int]:
    """Those that can be run, and the number of others. They are slow to make, so are cached."""
    key = "onnx node tests", onnx.__version__, np.__version__, cache.file_digest(Path(__file__))
    return cache.cached_value(key, "onnx-node-tests", _collect)
