"""Gives an ONNX model whose inputs are all integers, such as token ids, some that can be nudged.

`noise` and `bias` need inputs that are near a trial's, and no token is near another. So each float
tensor that the model looks up from its integers is multiplied by a new input. With those factors at
1 it computes what it did. With factors a little off, its activations round differently.
"""

from collections.abc import Hashable, Iterable
from typing import Protocol

import numpy as np
import onnx
from onnx import helper

from crossrig.cases.compare import is_float
from crossrig.core.dtypes import DType
from crossrig.suites.models.seeded import Arrays

_LOOKS_UP = ("Gather", "GatherBlockQuantized", "GatherElements", "GatherND", "DequantizeLinear")
_FACTOR = "crossrig_factor"


class KnownGraph(Protocol):
    """What this needs of an `OnnxModel`."""

    proto: onnx.ModelProto

    def dtype(self, name: str) -> DType | None: ...
    def dims(self, name: str) -> tuple[Hashable, ...] | None: ...
    def varying_outputs(self, names: Iterable[str]) -> list[str]: ...
    def rounds(self, node: onnx.NodeProto) -> bool: ...


def with_factors(model: KnownGraph) -> tuple[onnx.ModelProto, Arrays]:
    """The changed model, and a factor of 1 for each of its new inputs."""
    changed = onnx.ModelProto()
    changed.CopyFrom(model.proto)
    del changed.graph.node[:]
    factors: Arrays = {}
    products: dict[str, str] = {}
    nudged: set[str] = set()

    def multiply(tensor: str) -> None:
        dtype, dims = model.dtype(tensor), model.dims(tensor)
        if tensor in products or dtype is None or not is_float(dtype):
            return
        # One factor for all would be undone by a quantiser that chooses its own scale.
        shape = [dims[-1]] if dims and isinstance(dims[-1], int) else []
        name, code = f"{_FACTOR}_{len(factors)}", helper.np_dtype_to_tensor_dtype(dtype)
        factors[name], products[tensor] = np.ones(shape, dtype), f"{name}_product"
        changed.graph.input.append(helper.make_tensor_value_info(name, code, shape))
        changed.graph.node.append(helper.make_node("Mul", [tensor, name], [products[tensor]], name))
        nudged.add(tensor)

    varying = set(model.varying_outputs(x for node in model.proto.graph.node for x in node.output))
    for node in model.proto.graph.node:
        is_exact = nudged.isdisjoint(node.input) and not varying.isdisjoint(node.output)
        if is_exact and model.rounds(node):  # No look-up came before it.
            multiply(node.input[0])
        changed.graph.node.append(node)
        changed.graph.node[-1].input[:] = [products.get(name, name) for name in node.input]
        if not nudged.isdisjoint(node.input):
            nudged.update(varying.intersection(node.output))
        elif is_exact and node.op_type in _LOOKS_UP:
            multiply(node.output[0])
    return changed, factors
