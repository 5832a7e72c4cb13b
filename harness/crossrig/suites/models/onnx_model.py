"""What crossrig reads from an ONNX model, whatever its ops."""

import math
from collections.abc import Hashable, Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from crossrig.cases.compare import is_float
from crossrig.core import dtypes
from crossrig.core.dtypes import Array, DType
from crossrig.models import onnx_import, shapes
from crossrig.models.shapes import ModelError
from crossrig.suites.models.model import Model, ModelJudge
from crossrig.suites.models.nudging import with_factors
from crossrig.suites.models.reference import Reference
from crossrig.suites.models.seeded import Arrays, InputSpec, ModelSignature
from crossrig.suites.models.sources import ModelSource
from crossrig.suites.models.trial import JudgeRefusal, eight_bit_step

_KEEPS_VALUES = ("Cast", "Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze")
_PICKS_VALUES = (*_KEEPS_VALUES, "Expand", "Slice", "Tile")
_KEEPS_SCALE = (*_PICKS_VALUES, "Gather", "MaxPool", "Relu", "Clip", "Split")
_ROUNDS_INSIDE = ("MatMulNBits", "QAttention")
_READS_SHAPE = ("EyeLike", "Shape", "Size")
MOST_BYTES = (1 << 31) - (1 << 24)
"""Protobuf holds 2 GiB in one message."""
_SMALL_TENSOR = 1024


def dtype_of(code: int) -> DType | None:
    """None for a type that crossrig cannot send to a device."""
    try:
        dtype = np.dtype(helper.tensor_dtype_to_np_dtype(code))
    except KeyError:
        return None
    return dtype if dtype in dtypes.BY_CODE.values() else None


def consumed(node: onnx.NodeProto) -> Iterator[str]:
    """Its inputs, and what its subgraphs take from outside themselves."""
    yield from filter(None, node.input)
    for graph in onnx_import.inner_graphs(node):
        own = {each.name for each in graph.input} | {each.name for each in graph.initializer}
        own.update(name for inner in graph.node for name in inner.output)
        used = [name for inner in graph.node for name in consumed(inner)]
        yield from (name for name in (*used, *(o.name for o in graph.output)) if name not in own)


def _rounds(node: onnx.NodeProto) -> bool:
    return node.op_type.startswith(("QuantizeLinear", "DynamicQuantize", "QLinear", "QGemm"))


class OnnxModel(Model):
    def __init__(
        self,
        source: ModelSource,
        most_bytes: float = math.inf,
        changed: onnx.ModelProto | None = None,
    ) -> None:
        """External data is left where it is, if with it the model has over `most_bytes`.

        `changed` takes the place of what the file holds.
        """
        if changed is None:
            self.proto, self._differs_from_file = onnx_import.load_folded(source.file, most_bytes)
        else:
            self.proto, self._differs_from_file = changed, True
        super().__init__(source)
        graph = self.proto.graph
        self.weights = {tensor.name: tensor for tensor in graph.initializer}
        self.sparse = {tensor.values.name: tensor for tensor in graph.sparse_initializer}
        # An input that has an initializer is how older models list their weights.
        weights = self.weights.keys() | self.sparse.keys()
        self.input_names: list[str] = [x.name for x in graph.input if x.name not in weights]
        self.output_names: list[str] = list(dict.fromkeys(each.name for each in graph.output))

    def check_whole(self) -> None:
        """A runtime must not be blamed for what a damaged file makes it do."""
        defined = {*self.input_names, *self.weights, *self.sparse}
        for node in self.proto.graph.node:
            if missing := [name for name in consumed(node) if name not in defined]:
                raise ModelError(
                    f"node {node.name!r} ({node.op_type}) needs tensor {missing[0]!r}, which "
                    "nothing before it defines"
                )
            defined.update(node.output)
        if not self.output_names or not defined.issuperset(self.output_names):
            raise ModelError("it has no outputs, or one that nothing defines")
        if self.proto.ir_version >= 3 and not self.proto.opset_import:
            raise ModelError("it does not say which opset it uses")
        for tensor in onnx_import.all_tensors(self.proto):
            try:
                if not onnx_import.is_external(tensor):
                    numpy_helper.to_array(tensor)
            except onnx_import.UNREADABLE as error:
                raise ModelError(f"tensor {tensor.name!r} cannot be read: {error}") from None

    def obstacle(self) -> str:
        graph = self.proto.graph
        for each in (*graph.input, *graph.output):
            typed = each.type.tensor_type.elem_type or each.name in self.input_names
            other = each.type.WhichOneof("value") not in (None, "tensor_type")
            passable = not other and (not typed or dtype_of(each.type.tensor_type.elem_type))
            if each.name not in self.weights and passable in (None, False):
                return f"{each.name!r} is not a tensor of a dtype that crossrig can pass"
        if any(map(onnx_import.is_external, onnx_import.all_tensors(self.proto))):
            return "with its external data it is over 2 GiB, the most that one ONNX file holds"
        return ""

    @cached_property
    def _content(self) -> Path | bytes:
        return self.proto.SerializeToString() if self._differs_from_file else self.source.file

    def content(self) -> Path | bytes:
        return self._content

    @cached_property
    def types(self) -> dict[str, onnx.TypeProto]:
        """As far as they can be inferred. Large weights are left out of the copy that it takes."""
        graph = self.proto.graph
        small = [t for t in graph.initializer if math.prod(t.dims) <= _SMALL_TENSOR]
        described = [
            helper.make_tensor_value_info(t.name, t.data_type, t.dims) for t in graph.initializer
        ]
        inputs = [*(each for each in graph.input if each.name not in self.weights), *described]
        outline = helper.make_model(
            helper.make_graph(graph.node, "", inputs, graph.output, small, "", graph.value_info),
            opset_imports=self.proto.opset_import,
            functions=self.proto.functions,
        )
        try:
            found = onnx.shape_inference.infer_shapes(outline).graph
        except (onnx.shape_inference.InferenceError, *onnx_import.UNREADABLE, RuntimeError):
            found = outline.graph
        return {each.name: each.type for each in (*found.value_info, *found.output, *found.input)}

    def dtype(self, name: str) -> DType | None:
        return dtype_of(self.types[name].tensor_type.elem_type) if name in self.types else None

    def dims(self, name: str) -> tuple[Hashable, ...] | None:
        if name not in self.types or not self.types[name].tensor_type.HasField("shape"):
            return None
        dims = map(onnx_import.declared_dim, self.types[name].tensor_type.shape.dim)
        return tuple((name, at) if dim is shapes.Any else dim for at, dim in enumerate(dims))

    def is_one_node(self) -> bool:
        return sum(node.op_type != "Constant" for node in self.proto.graph.node) <= 1

    def varying_outputs(self, names: Iterable[str]) -> list[str]:
        varying = set(self.input_names)
        for node in self.proto.graph.node:
            if node.op_type not in _READS_SHAPE and not varying.isdisjoint(consumed(node)):
                varying.update(node.output)
        return [name for name in names if name in varying]

    def computed_dtypes(self) -> Iterable[DType]:
        return self.dtypes_of(self.proto.graph.node)

    def dtypes_of(self, nodes: Iterable[onnx.NodeProto]) -> list[DType]:
        found = (self.dtype(name) for node in nodes for name in node.output)
        return [dtype for dtype in found if dtype is not None]

    def _bounds(self) -> dict[str, tuple[int, int]]:
        """For each tensor that picks rows of a table or is quantised, the values that it takes."""
        bounds: dict[str, tuple[int, int]] = {}
        for node in reversed(self.proto.graph.node):
            if not node.input or not node.output:
                continue
            first, dtype = node.input[0], self.dtype(node.input[0])
            if node.op_type in ("Gather", "GatherElements") and (dims := self.dims(first)):
                axis = next((each.i for each in node.attribute if each.name == "axis"), 0)
                if not isinstance(rows := dims[axis % len(dims)], int) or not rows:
                    continue
                name, (low, high) = node.input[-1], (0, rows - 1)
            elif node.op_type in _PICKS_VALUES and node.output[0] in bounds:
                name, (low, high) = first, bounds[node.output[0]]
            elif node.op_type.startswith(("Dequantize", "QLinear")) and dtype in ("i1", "u1"):
                name, (low, high) = first, (0, 255) if dtype == "u1" else (-128, 127)
            else:
                continue
            if (own := self.dtype(name)) is not None and own.kind in "iu":
                low, high = max(low, np.iinfo(own).min), min(high, np.iinfo(own).max)
            before = bounds.get(name, (low, high))
            bounds[name] = max(low, before[0]), min(high, before[1])
        return bounds

    def _needs_small_positives(self, node: onnx.NodeProto) -> bool:
        """Elsewhere ONNX leaves its result undefined, and the judge's would be one among many."""
        if node.op_type not in ("Cast", "Pow"):
            return False
        given, result = self.dtype(node.input[0]), self.dtype(node.output[0])
        if given is None or result is None:
            return False
        if node.op_type == "Cast":
            return result.kind == "u" and is_float(given)
        return not is_float(result)

    def signature(self) -> ModelSignature:
        bounds = self._bounds()
        inputs = {
            name: InputSpec(np.dtype(self.dtype(name)), self.dims(name), bounds.get(name))
            for name in self.input_names
        }
        sizes = frozenset(dim for tensor in self.weights.values() for dim in tensor.dims)
        small = any(map(self._needs_small_positives, self.proto.graph.node))
        return ModelSignature(inputs, sizes, small)

    def own_judge(self) -> ModelJudge:
        try:
            return Reference(self.proto, self.output_names)
        except JudgeRefusal as error:
            raise ModelError(
                f"ONNX Runtime cannot load it: {error}. If it has ops of your own, give "
                "--against DEVICE, or save its outputs beside it."
            ) from None

    def constant(self, name: str) -> Array | None:
        """The value of a weight, or of a Constant node that holds a tensor."""
        if name in self.weights:
            return numpy_helper.to_array(self.weights[name])
        for node in self.proto.graph.node:
            if node.op_type == "Constant" and name in node.output:
                held = [each.t for each in node.attribute if each.name == "value"]
                return numpy_helper.to_array(held[0]) if held else None
        return None

    @staticmethod
    def rounds(node: onnx.NodeProto) -> bool:
        """Whether it quantises its first input, be that only inside."""
        return _rounds(node) or node.op_type in _ROUNDS_INSIDE

    def may_round(self) -> bool:
        return any(map(self.rounds, onnx_import.all_nodes(self.proto)))

    def nudgeable(self) -> tuple[Model, Arrays] | None:
        dtypes = (self.dtype(name) for name in self.input_names)
        if any(dtype is not None and is_float(dtype) for dtype in dtypes):
            return None
        changed, factors = with_factors(self)
        return (OnnxModel(self.source, changed=changed), factors) if factors else None

    def step_sizes(self, outputs: Mapping[str, Array]) -> dict[str, float]:
        return self.steps_after(self.proto.graph.node, outputs)

    def steps_after(
        self, nodes: Iterable[onnx.NodeProto], outputs: Mapping[str, Array]
    ) -> dict[str, float]:
        """Only what these nodes round counts: weights that come quantised are exact."""
        steps: dict[str, float | None] = {}  # None where the scale is unknown
        for node in nodes:
            step = None
            if _rounds(node):
                step = 1.0
            elif not any(name in steps for name in consumed(node)):
                continue
            elif node.op_type == "DequantizeLinear":
                scale = self.constant(node.input[1])
                step = None if scale is None else float(np.abs(scale.astype(float)).max(initial=0))
            elif node.op_type in _KEEPS_SCALE:
                step = steps.get(node.input[0])
            steps |= dict.fromkeys(node.output, None) | {node.output[0]: step}
        return {
            name: steps[name] or (eight_bit_step(array) if is_float(array.dtype) else 0.0)
            for name, array in outputs.items()
            if name in steps
        }
