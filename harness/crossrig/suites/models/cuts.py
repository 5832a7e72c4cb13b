"""Cuts some nodes out of an ONNX model, as a model of their own that is fed the right values."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper

from crossrig.cases.compare import Tolerance
from crossrig.core import dtypes
from crossrig.core.dtypes import Array
from crossrig.core.text import dtype_and_shape
from crossrig.suites.models.onenode import ELEMENTWISE, declare
from crossrig.suites.models.onnx_model import OnnxModel, consumed
from crossrig.suites.models.trial import ModelOutputs, tolerance_for

_OPERATORS = {each.op_type: each.operator for each in ELEMENTWISE.values() if not each.attributes}


class Cut(NamedTuple):
    model: onnx.ModelProto
    inputs: dict[str, Array]
    expect: ModelOutputs


def traceable(model: OnnxModel) -> list[str]:
    """The tensors between its nodes, but for those known to be of a type that cannot be passed."""
    used = {name for node in model.proto.graph.node for name in consumed(node)}
    return [
        name
        for node in model.proto.graph.node
        for name in node.output
        if name in used or name in model.output_names
        if name not in model.types or model.dtype(name) is not None
    ]


def with_outputs(model: OnnxModel, names: Sequence[str]) -> bytes:
    traced = onnx.ModelProto()
    traced.CopyFrom(model.proto)
    traced.graph.output.extend(
        onnx.ValueInfoProto(name=name, type=model.types.get(name))
        for name in names
        if name not in model.output_names
    )
    return traced.SerializeToString()


class Cutter:
    """Nodes go by their index in the graph.

    A Constant is never cut from its users, as a runtime may need its value while it loads. Nor is
    a node whose result cannot be passed, such as a sequence.
    """

    def __init__(self, model: OnnxModel, values: Mapping[str, Array]) -> None:
        """`values` has the model's inputs, and the right value of what its nodes compute."""
        self._model, self._graph = model, model.proto.graph
        self._values = {n: x for n, x in values.items() if x.dtype in dtypes.BY_CODE.values()}
        self._uses = [list(dict.fromkeys(consumed(node))) for node in self._graph.node]
        self._makers = {n: at for at, node in enumerate(self._graph.node) for n in node.output if n}
        self._users: dict[str, set[int]] = {name: {-1} for name in model.output_names}
        self.nodes: list[int] = []
        """Those that lead to an output and can stand alone, in order."""
        for at, node in reversed(list(enumerate(self._graph.node))):
            if wanted := [name for name in node.output if name in self._users]:
                for name in self._uses[at]:
                    self._users.setdefault(name, set()).add(at)
                if any(self._can_feed(name) or name in model.output_names for name in wanted):
                    self.nodes.insert(0, at)

    def _can_feed(self, name: str) -> bool:
        return name in self._values and self.op(self._makers[name]) != "Constant"

    def op(self, at: int) -> str:
        return str(self._graph.node[at].op_type)

    def name(self, at: int) -> str:
        return str(self._graph.node[at].name or f"{self.op(at)}_{at}")

    def _value(self, name: str) -> Array | None:
        return self._values[name] if name in self._values else self._model.constant(name)

    def dtype(self, at: int) -> str:
        node = self._graph.node[at]
        arrays = (self._values.get(name) for name in (*node.input, *node.output))
        return next((str(each.dtype) for each in arrays if each is not None), "")

    def describe(self, at: int) -> str:
        def tensor(name: str) -> str:
            array = self._value(name) if name else None
            return (name or "none") if array is None else dtype_and_shape(array)

        node = self._graph.node[at]
        words = [tensor(name) for name in node.input]
        for each in node.attribute:
            plain = each.type not in (each.GRAPH, each.GRAPHS, each.TENSOR, each.TENSORS)
            value = helper.get_attribute_value(each) if plain else b"..."
            text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
            words.append(f"{each.name}={text[:40]}")
        return f"{node.op_type}({', '.join(words)}) -> {', '.join(map(tensor, node.output))}"

    def weights(self, at: int) -> dict[str, Array]:
        """Those of a node that could be passed as inputs."""
        held = (n for n in self._uses[at] if n not in self._makers or not self._can_feed(n))
        found = {name: self._model.constant(name) for name in held}
        return {
            n: x for n, x in found.items() if x is not None and x.dtype in dtypes.BY_CODE.values()
        }

    def cut(self, chosen: Sequence[int], lifted: bool = False) -> Cut:
        """If `lifted`, weights become inputs, so that the runtime's loader plays no part."""
        inputs = {n: x for at in chosen for n, x in self.weights(at).items()} if lifted else {}
        within, waiting = set(chosen), list(chosen)
        while waiting:
            for name in self._uses[waiting.pop()]:
                maker = self._makers.get(name)
                if maker is None or maker in within or name in inputs or self._can_feed(name):
                    continue
                within.add(maker)
                waiting.append(maker)
        order = sorted(within)
        used = dict.fromkeys(name for at in order for name in self._uses[at])
        outside = [n for n in used if self._makers.get(n) not in within and n not in inputs]
        inputs = {name: self._values[name] for name in outside if name in self._values} | inputs
        outputs = {
            name: self._values[name]
            for at in chosen
            for name in self._graph.node[at].output
            if name in self._values and not self._users.get(name, set()) <= within
        }
        nodes = [self._graph.node[at] for at in order]
        return Cut(
            self._write(nodes, outside, inputs, outputs), inputs, self._expect(nodes, outputs)
        )

    def _write(
        self,
        nodes: Sequence[onnx.NodeProto],
        outside: Sequence[str],
        inputs: Mapping[str, Array],
        outputs: Mapping[str, Array],
    ) -> onnx.ModelProto:
        """What the model declares stays as it is, since a fault may lie with dynamic shapes."""
        source, graph = self._model, self._graph
        declared = {x.name: x for x in (*graph.value_info, *graph.output, *graph.input)}
        typed = {n: x for n, x in declared.items() if x.type.tensor_type.HasField("shape")}
        listed = {each.name for each in graph.input}
        inner = [name for node in nodes for name in node.output if name not in outputs]
        cut = helper.make_graph(
            nodes,
            graph.name or "cut",
            [typed.get(name) or declare(name, array) for name, array in inputs.items()]
            + [declared[name] for name in outside if name in listed and name not in inputs],
            [typed.get(name) or declare(name, array) for name, array in outputs.items()],
            [source.weights[name] for name in outside if name in source.weights],
            value_info=[declared[name] for name in inner if name in declared],
            sparse_initializer=[source.sparse[name] for name in outside if name in source.sparse],
        )
        return helper.make_model(
            cut,
            ir_version=source.proto.ir_version,
            opset_imports=source.proto.opset_import,
            functions=source.proto.functions,
        )

    def _expect(self, nodes: Sequence[onnx.NodeProto], outputs: dict[str, Array]) -> ModelOutputs:
        source, settings = self._model, self._model.settings
        usual = tolerance_for([*source.dtypes_of(nodes), *(x.dtype for x in outputs.values())])
        # Stated tolerances were chosen for the outputs, and may be too tight for what lies between.
        rtol = max(usual.rtol, settings.tolerance.rtol if settings.tolerance else 0)
        working = [node for node in nodes if node.op_type != "Constant"]
        steps = 1 if len(working) == 1 else max(2, settings.steps or 0)
        slack = {name: steps * size for name, size in source.steps_after(nodes, outputs).items()}
        expect = ModelOutputs(outputs, Tolerance(rtol=rtol, atol=usual.atol, typical=True), slack)
        if len(working) == 1 and (name := _OPERATORS.get(working[0].op_type)):
            operands = [self._value(each) for each in working[0].input]
            if len(operands) == 2 and all(each is not None for each in operands):
                expect.op, expect.operands = name, tuple(map(np.asarray, operands))
        return expect
