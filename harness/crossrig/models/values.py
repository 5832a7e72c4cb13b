"""The parts of a graph: values, and the nodes that compute them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NoReturn, Protocol

from crossrig.core.dtypes import Array, DType
from crossrig.models import shapes
from crossrig.models.shapes import ModelError, Shape

_Operator = Callable[["Value", Any], "Value"]


class _NodeAdder(Protocol):
    """What a value's operators need of the Graph that it belongs to."""

    def op(self, op: str, /, *operands: Any, **attributes: Any) -> "Value": ...


def _operator(op: str, on_bool: str = "", **attributes: Any) -> tuple[_Operator, _Operator]:
    def apply(value: "Value", *operands: Any) -> "Value":
        chosen = on_bool if on_bool and value.dtype == bool else op
        return value.graph.op(chosen, *operands, **attributes)

    return (
        lambda value, other: apply(value, value, other),
        lambda value, other: apply(value, other, value),
    )


@dataclass(eq=False, repr=False)
class Value:
    """A tensor in a graph. Python's operators add nodes, with the meaning that ONNX gives them."""

    graph: _NodeAdder
    kind: Literal["input", "param", "constant", "result"]
    name: str
    dtype: DType
    dims: Shape
    data: Array | None = None
    """For a constant or an embedded param."""
    fixed: bool = False
    """Set on a param once shape inference has relied on `data`."""

    @property
    def shape(self) -> Shape:
        """Sizes, names of dimensions, and `crossrig.Any`."""
        if self.dims is None:
            return None
        return tuple(shapes.Any if isinstance(dim, shapes.Unknown) else dim for dim in self.dims)

    def __repr__(self) -> str:
        return f"<{self.kind} {self.name!r}: {self.dtype} {shapes.show(self.dims)}>"

    def __bool__(self) -> NoReturn:
        raise ModelError(f"{self!r} has no truth until it runs. Use graph.op('Where', ...).")

    # Makes `array + value` come here, where NumPy would loop over the array.
    __array_ufunc__ = None

    __add__, __radd__ = _operator("Add")
    __sub__, __rsub__ = _operator("Sub")
    __mul__, __rmul__ = _operator("Mul")
    __truediv__, __rtruediv__ = _operator("Div")
    __mod__, __rmod__ = _operator("Mod")
    __pow__, __rpow__ = _operator("Pow")
    __matmul__, __rmatmul__ = _operator("MatMul")
    __and__, __rand__ = _operator("BitwiseAnd", "And")
    __or__, __ror__ = _operator("BitwiseOr", "Or")
    __xor__, __rxor__ = _operator("BitwiseXor", "Xor")
    __lshift__, __rlshift__ = _operator("BitShift", direction="LEFT")
    __rshift__, __rrshift__ = _operator("BitShift", direction="RIGHT")
    __lt__ = _operator("Less")[0]
    __le__ = _operator("LessOrEqual")[0]
    __gt__ = _operator("Greater")[0]
    __ge__ = _operator("GreaterOrEqual")[0]

    def __neg__(self) -> "Value":
        return self.graph.op("Neg", self)

    def __abs__(self) -> "Value":
        return self.graph.op("Abs", self)

    def __invert__(self) -> "Value":
        return self.graph.op("Not", self)


@dataclass(frozen=True, eq=False)
class Node:
    """One use of an op. It has the name of its result."""

    op: str
    operands: tuple[Value | None, ...]
    """None for an optional operand that is left out."""
    attributes: Mapping[str, Any]
    result: Value
    compact: tuple[bool, ...]
    """For each operand of an elementwise op, whether it surely has the result's shape."""

    @property
    def name(self) -> str:
        return self.result.name
