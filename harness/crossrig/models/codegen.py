"""Writes graphs as the C tables of models/c/graph.h, and gathers their kernels and weights."""

import hashlib
import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from crossrig.core.dtypes import Array, DType, to_bytes
from crossrig.models import inference
from crossrig.models.graph import Graph
from crossrig.models.kernels import PortableKernel, kernel_of
from crossrig.models.ops import OPS
from crossrig.models.shapes import Dim
from crossrig.models.values import Node, Value
from crossrig.toolchain.compiler import c_string
from crossrig_devices.targets import ByteOrder

_ALIGNMENT = 16
_CHOSEN_BY_KERNEL = {"direction", "fmod", "to"}


@dataclass(frozen=True)
class Generated:
    """Everything that a set of models adds to the model runtime."""

    tables: str
    """Defines the crossrig_library named by the macro CRM_LIBRARY, with data in CRM_WEIGHTS."""
    kernels: str
    weights: bytes
    """In the target's byte order, so that they are used where they lie."""


def _type(dtype: DType) -> str:
    return f"CROSSRIG_T_{dtype.name.upper()}"


def _number(value: Any) -> str:
    if not isinstance(value, float):
        return str(int(value))
    if math.isfinite(value):
        return f"{value.hex()}f"
    return "NAN" if math.isnan(value) else "INFINITY" if value > 0 else "-INFINITY"


def _array(element: str, items: Iterable[str]) -> str:
    """C has no empty arrays."""
    body = ", ".join(items)
    return f"(const {element}[]){{{body}}}" if body else "NULL"


def _rows(element: str, items: Iterable[str]) -> str:
    return _array(element, (f"\n    {item}" for item in items))


class _Weights:
    """Equal data is stored once. A session copies a param before it changes it."""

    def __init__(self, order: ByteOrder) -> None:
        self._order = order
        self._offsets: dict[bytes, int] = {}
        self.data = bytearray()

    def address(self, array: Array | None) -> str:
        if array is None:
            return "NULL"
        data = to_bytes(array, self._order).data
        digest = hashlib.sha256(data).digest()
        if digest not in self._offsets:
            self._offsets[digest] = len(self.data)
            self.data += data
            self.data += bytes(-len(self.data) % _ALIGNMENT)
        return f"CRM_WEIGHTS + {self._offsets[digest]}"


class _Model:
    """One model's tables."""

    def __init__(self, graph: Graph, weights: _Weights) -> None:
        self._graph = graph
        self._weights = weights
        self._nodes = graph.leading_to(graph.outputs.values())
        self.kernels = {node: kernel_of(node) for node in self._nodes}
        used = [*(each for node in self._nodes for each in node.operands), *graph.outputs.values()]
        constants = dict.fromkeys(v for v in used if v is not None and v.kind == "constant")
        self._sources = [*graph.inputs.values(), *graph.params.values(), *constants]
        values = [*self._sources, *(node.result for node in self._nodes)]
        self._numbers = {value: number for number, value in enumerate(values)}
        self._last_use = {each: node for node in self._nodes for each in node.operands}
        for value in (*self._sources, *graph.outputs.values()):
            self._last_use.pop(value, None)
        dims = (dim for value in graph.inputs.values() for dim in value.dims or ())
        self._dimensions = list(dict.fromkeys(dim for dim in dims if isinstance(dim, str)))

    def definition(self, symbol: str, name: str) -> str:
        graph = self._graph
        outputs = (f"{{{c_string(n)}, {self._numbers[v]}}}" for n, v in graph.outputs.items())
        fields = {
            "name": c_string(name),
            "input_count": len(graph.inputs),
            "param_count": len(graph.params),
            "source_count": len(self._sources),
            "node_count": len(self._nodes),
            "output_count": len(graph.outputs),
            "dimension_count": len(self._dimensions),
            "sources": _rows("crm_source", map(self._source, self._sources)),
            "nodes": _rows("crm_node", map(self._node, self._nodes)),
            "outputs": _array("crm_output", outputs),
            "dimensions": _array("char *const", map(c_string, self._dimensions)),
        }
        body = "".join(f"  .{field} = {text},\n" for field, text in fields.items())
        return f"static const crm_model {symbol} = {{\n{body}}};"

    def _dim(self, dim: Dim) -> str:
        if isinstance(dim, str):
            return f"CRM_NAMED({self._dimensions.index(dim)})"
        return str(dim) if isinstance(dim, int) else "CRM_ANY"

    def _source(self, value: Value) -> str:
        fields = (
            c_string(value.name),
            _type(value.dtype),
            "-1" if value.dims is None else str(len(value.dims)),
            _array("int64_t", map(self._dim, value.dims or ())),
            self._weights.address(value.data),
            "true" if value.fixed else "false",
        )
        return f"{{{', '.join(fields)}}}"

    def _operand(self, node: Node, index: int) -> str:
        if (value := node.operands[index]) is None:
            return "{CRM_ABSENT, 0}"
        flags = {
            "CRM_COMPACT": node.compact[index],
            "CRM_LAST_USE": self._last_use.get(value) is node,
            "CRM_DOMINANT": index == 0 and OPS[node.op].shape is inference.like_first,
        }
        chosen = " | ".join(flag for flag, holds in flags.items() if holds)
        return f"{{{self._numbers[value]}, {chosen or 0}}}"

    def _node(self, node: Node) -> str:
        count = len(node.operands)
        fields = {
            "name": c_string(node.name),
            "op": c_string(node.op),
            "operation": f"crm_{OPS[node.op].operation}",
            "type": _type(node.result.dtype),
            "operand_count": str(count),
            "operands": _array("crm_operand", (self._operand(node, i) for i in range(count))),
        }
        if kernel := self.kernels[node]:
            fields[f"kernel.{kernel.member}"] = kernel.symbol
        if node.op == "MatMul":
            fields["alpha"] = "1"
        for name, value in node.attributes.items():
            if name not in _CHOSEN_BY_KERNEL:
                fields[name] = _number(value)
        return f"{{{', '.join(f'.{field} = {text}' for field, text in fields.items())}}}"


def generate(graphs: Mapping[str, Graph], order: ByteOrder) -> Generated:
    weights = _Weights(order)
    kernels: set[PortableKernel] = set()
    definitions = {}
    for number, (name, graph) in enumerate(graphs.items()):
        model = _Model(graph, weights)
        kernels.update(filter(None, model.kernels.values()))
        # The number keeps "a.b" and "a_b" apart; the name is for people who read symbols.
        symbol = f"crm_model_{number}_{re.sub('[^A-Za-z0-9]', '_', name[:40])}"
        definitions[symbol] = model.definition(symbol, name)
    models = _rows("crm_model *const", (f"&{symbol}" for symbol in definitions))
    tables = [
        '#include <math.h>\n#include "graph.h"',
        "extern const unsigned char CRM_WEIGHTS[];",
        *(kernel.declaration for kernel in sorted(kernels)),
        *definitions.values(),
        f"const crossrig_library CRM_LIBRARY = {{CRM_TABLES_VERSION, {len(graphs)}, {models}}};",
    ]
    instances = ['#include "kernels.h"', *(kernel.definition for kernel in sorted(kernels))]
    # The padding gives empty arrays, and a library with none, something to point at.
    data = bytes(weights.data) + bytes(_ALIGNMENT)
    return Generated("\n".join(tables) + "\n", "\n".join(instances) + "\n", data)
