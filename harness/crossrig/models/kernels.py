"""Chooses each node's portable kernel from the templates in models/c/kernels.h."""

from typing import NamedTuple

from crossrig.core.dtypes import DType
from crossrig.models.ops import FLOATS, OPS, SIGNED
from crossrig.models.values import Node

# Ops whose formula is one macro for every dtype.
_MACROS = {
    "Equal": "CRM_EQUAL",
    "Less": "CRM_LESS",
    "LessOrEqual": "CRM_LESS_OR_EQUAL",
    "Greater": "CRM_GREATER",
    "GreaterOrEqual": "CRM_GREATER_OR_EQUAL",
    "Not": "CRM_NOT",
    "Where": "CRM_WHERE",
    **{
        prefix + op: f"CRM_{op.upper()}"
        for op in ("And", "Or", "Xor")
        for prefix in ("", "Bitwise")
    },
}


class PortableKernel(NamedTuple):
    """Nodes that compute alike have equal kernels, whatever their models and shapes."""

    member: str
    """Of the union crm_kernel."""
    symbol: str
    template: str
    arguments: tuple[str, ...]

    @property
    def declaration(self) -> str:
        return f"crm_{self.member}_kernel {self.symbol};"

    @property
    def definition(self) -> str:
        return f"{self.template}({', '.join((self.symbol, *self.arguments))})"


def _element(dtype: DType) -> str:
    return "boolean" if dtype.kind == "b" else dtype.name


def _family(dtype: DType) -> str:
    if dtype in FLOATS:
        return "double" if dtype.itemsize == 8 else "float"
    return "signed" if dtype in SIGNED else "unsigned"


def _variant(node: Node) -> str:
    if node.op == "BitShift":
        return str(node.attributes["direction"]).lower()
    return "fmod" if node.attributes.get("fmod") else node.op.lower()


def _conversion(source: DType, result: DType) -> str:
    if result.kind == "b":
        return "CRM_NONZERO"
    if result not in FLOATS:
        return "crm_truncate" if source in FLOATS else "CRM_SAME"
    return "crm_narrow" if result.itemsize == 2 and _family(source) != "float" else "CRM_SAME"


def _formula(node: Node, operands: list[DType]) -> str:
    if node.op == "Cast":
        return _conversion(operands[0], node.result.dtype)
    if node.op == "Pow":
        base, exponent = operands
        by_exponent = "double" if exponent in FLOATS else _family(exponent)
        return "pow" if base in FLOATS else f"crm_power_{by_exponent}"
    return _MACROS.get(node.op) or f"crm_{_variant(node)}_{_family(operands[0])}"


def kernel_of(node: Node) -> PortableKernel | None:
    """None for an op that only moves elements."""
    spec = OPS[node.op]
    result, family = _element(node.result.dtype), _family(node.result.dtype)
    symbol = f"crm_kernel_{_variant(node)}_{result}"
    averaged = "true" if node.op.endswith("Mean") else "false"
    match spec.operation:
        case "matmul":
            return PortableKernel(
                "product", f"crm_kernel_product_{result}", "CRM_PRODUCT", (result, family)
            )
        case "softmax":
            return PortableKernel("axis", symbol, "CRM_SOFTMAX", (result, family))
        case "reduce":
            return PortableKernel("axis", symbol, "CRM_REDUCE", (result, family, averaged))
        case "elementwise" if spec.variadic:
            formula = f"crm_{node.op.lower() if node.op in ('Max', 'Min') else 'add'}_{family}"
            return PortableKernel("map", symbol, "CRM_FOLD", (formula, result, family, averaged))
        case "elementwise":
            operands = [each.dtype for each in node.operands if each is not None]
            elements = [_element(each) for each in operands]
            if set(elements) != {result}:
                symbol += "_of_" + "_".join(elements)
            arguments = (_formula(node, operands), result, *elements)
            return PortableKernel("map", symbol, f"CRM_MAP_{len(operands)}", arguments)
    return None
