"""Graph: a model, built up op by op."""

import difflib
import math
import numbers
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from crossrig.core.dtypes import DType
from crossrig.models import arguments, shapes
from crossrig.models.ops import FLOATS, OPS, OperandKind
from crossrig.models.shapes import MAX_RANK, Dim, Dims, ModelError, Unknown
from crossrig.models.values import Node, Value


def check_name(name: object, what: str) -> str:
    """Any text will do that C can hold and a params file can store."""
    if not isinstance(name, str) or "\0" in name or name != name.encode(errors="replace").decode():
        raise ModelError(f"the name of {what} must be valid text with no NUL, not {name!r:.80}")
    return name


def _dims(shape: Iterable[Dim], owner: str) -> Dims:
    if isinstance(shape, str) or not isinstance(shape, Iterable):
        raise ModelError(f"{owner}: a shape is a tuple, not {shape!r}")
    dims: list[Dim] = []
    for dim in shape:
        if isinstance(dim, Unknown):
            dims.append(Unknown())
        elif isinstance(dim, str) and dim:
            dims.append(check_name(dim, "a dimension"))
        elif isinstance(dim, numbers.Integral) and 0 <= int(dim) < 2**63:
            dims.append(int(dim))
        else:
            raise ModelError(f"{owner}: a dimension is a size, a name or crossrig.Any, not {dim!r}")
    if len(dims) > MAX_RANK:
        raise ModelError(f"{owner} has rank {len(dims)}; the limit is {MAX_RANK}")
    if math.prod(dim for dim in dims if isinstance(dim, int) and dim) >= 2**60:
        raise ModelError(f"{owner}: no device can hold shape {shapes.show(dims)}")
    return tuple(dims)


def _no_bounds(dtype: DType) -> tuple[float, float]:
    return (-math.inf, math.inf) if dtype in FLOATS else (np.iinfo(dtype).min, np.iinfo(dtype).max)


class Graph:
    """A model. Each call checks dtypes and shapes at once, and raises BuildError for a mismatch."""

    def __init__(self) -> None:
        self.inputs: dict[str, Value] = {}
        self.params: dict[str, Value] = {}
        self.outputs: dict[str, Value] = {}
        self.nodes: dict[str, Node] = {}

    def input(self, name: str, shape: Iterable[Dim] | None, dtype: DTypeLike = "float32") -> Value:
        """A dimension is a size, `crossrig.Any`, or a name that has one size throughout a run.

        A shape of None takes any rank.
        """
        self._check_new_source(name, "an input")
        dims = None if shape is None else _dims(shape, f"input {name!r}")
        self.inputs[name] = Value(self, "input", name, arguments.model_dtype(dtype), dims)
        return self.inputs[name]

    def param(
        self,
        name: str,
        shape: Iterable[int] | None = None,
        dtype: DTypeLike | None = None,
        value: ArrayLike | None = None,
    ) -> Value:
        """Weights. With `value` they are embedded in the build; either way they can be loaded."""
        self._check_new_source(name, "a param")
        owner = f"param {name!r}"
        wanted = arguments.model_dtype("float32" if dtype is None else dtype)
        data = None if value is None else arguments.as_array(value, wanted)
        if shape is not None:
            dims = _dims(shape, owner)
        elif data is not None:
            dims = data.shape
        else:
            raise ModelError(f"{owner} needs a shape or a value")
        if not all(isinstance(dim, int) for dim in dims):
            raise ModelError(f"{owner} has shape {shapes.show(dims)}, but a param's is fixed")
        if data is not None:
            wanted = data.dtype if dtype is None else wanted
            if (data.dtype, data.shape) != (wanted, dims):
                raise ModelError(
                    f"{owner} is {wanted} {dims}, but its value is {data.dtype} {data.shape}"
                )
        self.params[name] = Value(self, "param", name, wanted, dims, data)
        return self.params[name]

    def constant(self, value: ArrayLike, dtype: DTypeLike | None = None) -> Value:
        """Data that is neither loaded nor trained. Arrays and numbers given to ops become these."""
        wanted = None if dtype is None else arguments.model_dtype(dtype)
        data = arguments.as_array(value, wanted)
        data = data if wanted is None else data.astype(wanted, copy=False)
        return Value(self, "constant", "", data.dtype, data.shape, data)

    def op(self, op: str, /, *operands: Any, name: str | None = None, **attributes: Any) -> Value:
        """Adds a node, as in `graph.op("Softmax", x, axis=1)`. Ops are named as in ONNX."""
        if op not in OPS:
            close = difflib.get_close_matches(str(op).capitalize(), OPS, n=1)
            hint = f"Did you mean {close[0]!r}?" if close else f"The ops are {', '.join(OPS)}."
            raise ModelError(f"there is no op {op!r}. {hint}")
        if name is None:
            name = self.unused_name(f"{op}_{len(self.nodes)}")
        elif check_name(name, "a node") in self.nodes:
            raise ModelError(f"the graph already has a node {name!r}")
        try:
            self.nodes[name] = self._node(op, name, operands, attributes)
        except ModelError as error:
            raise ModelError(f"node {name!r} ({op}): {error}") from None
        return self.nodes[name].result

    def output(self, name: str, value: Value) -> Value:
        if check_name(name, "an output") in self.outputs:
            raise ModelError(f"the graph already has an output {name!r}")
        if not isinstance(value, Value) or value.graph is not self:
            raise ModelError(f"output {name!r} must be a value of this graph, not {value!r:.80}")
        self.outputs[name] = value
        return value

    def leading_to(self, values: Iterable[Value]) -> list[Node]:
        """The nodes that these values depend on, in order. No other node is built."""
        needed = set[Value | None](values)
        for node in reversed(self.nodes.values()):
            if node.result in needed:
                needed.update(node.operands)
        return [node for node in self.nodes.values() if node.result in needed]

    def unused_name(self, wanted: str) -> str:
        """`wanted`, with a number after it if a node has that name."""
        name, number = wanted, len(self.nodes)
        while name in self.nodes:
            name, number = f"{wanted}#{number}", number + 1
        return name

    def _check_new_source(self, name: str, what: str) -> None:
        if check_name(name, what) in self.inputs or name in self.params:
            raise ModelError(f"the graph already has an input or param {name!r}")

    def _operand(self, kind: OperandKind, given: Any, dtype: DType) -> Value:
        if not isinstance(given, Value):
            given = self.constant(arguments.as_array(given, arguments.literal_dtype(kind, dtype)))
        elif given.graph is not self:
            raise ModelError(f"{given!r} belongs to another graph")
        arguments.check_kind(kind, given)
        return given  # type: ignore[no-any-return]

    def _node(self, op: str, name: str, given: Sequence[Any], keywords: dict[str, Any]) -> Node:
        spec = OPS[op]
        arranged = arguments.arrange(spec, given, keywords)
        attributes = arguments.attributes(spec, keywords)
        dtype = arguments.data_dtype(spec, arranged)
        if op == "Clip":
            for i, bound in enumerate(_no_bounds(dtype), start=1):
                arranged[i] = (
                    arranged[i] if arranged[i][1] is not None else (OperandKind.DATA, bound)
                )
        operands = tuple(
            None if each is None else self._operand(kind, each, dtype) for kind, each in arranged
        )
        dims = spec.shape(*operands, **attributes)
        if dims is not None and len(dims) > MAX_RANK:
            raise ModelError(f"the result has rank {len(dims)}; the limit is {MAX_RANK}")
        result = Value(self, "result", name, attributes.get("to", spec.result or dtype), dims)
        alone = len(set(operands)) == 1
        compact = tuple(
            spec.operation == "elementwise"
            and each is not None
            and (alone or (dims is not None and each.dims == dims))
            for each in operands
        )
        return Node(op, operands, attributes, result, compact)
