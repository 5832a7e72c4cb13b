"""What a compiled kernel takes, and shapes that fit it.

TVM writes each kernel's signature into its error messages, as in

    add(a: Tensor([n, 2], float32), b: Tensor([1, 2], float32), c: Tensor([n, 2], float32))

and c/tvm/driver.c has a built-in for each kernel that gives that message. So objects and finished
artifacts are understood as modules are, and no worker imports TVM.
"""

import ast
import itertools
import math
import operator
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from crossrig.calls.device import Library
from crossrig.core import dtypes
from crossrig.core.dtypes import DType
from crossrig.core.errors import InputError

BUILT_IN = "crossrig.tvm."
ONE_TASK = "crossrig.tvm_one_task"
"""An export that only marks an artifact whose parallel loops are not split into tasks."""
"""With a kernel's name after it, the built-in that gives its signature."""
IN_OUT = "inout "
"""A tensor whose keyword starts so may be written. It comes back under the rest of the keyword."""
Sizes = Mapping[str, int]

_PARAMETER = re.compile(r"(.+?): (?:Tensor\(\[(.*?)\], (\w+)\)|(\w+))(?:, |$)")
_SIZES = (2, 3, 5, 8, 17, 32, 67)
_MOST_ELEMENTS = 1 << 16
"""For one tensor, unless static dimensions alone make it larger."""
_OPERATIONS: dict[object, Callable[..., int]] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.USub: operator.neg,
    ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod, ast.Gt: operator.gt,
    ast.GtE: operator.ge, ast.Lt: operator.lt, ast.LtE: operator.le, ast.Eq: operator.eq,
    ast.NotEq: operator.ne, "max": max, "min": min, "int32": int, "int64": int,
    "Select": lambda test, yes, no: yes if test else no,
    "if_then_else": lambda test, yes, no: yes if test else no,
}  # fmt: skip


class UnknownSignature(Exception):
    """No arguments can be made for a kernel. The message says why."""


@dataclass(frozen=True)
class KernelParameter:
    name: str
    dtype: DType
    dims: tuple[ast.expr, ...] | None
    """None for a number."""

    def shape(self, sizes: Sizes) -> tuple[int, ...]:
        return tuple(_evaluate(dim, sizes) for dim in self.dims or ())


def is_kernel(lib: Library, export: str) -> bool:
    return lib.has(BUILT_IN + export)


def kernels_in(lib: Library) -> dict[str, str]:
    """Each kernel's message, for `parse`. TVM gives a module's first kernel a second name, main."""
    messages = {
        export: lib.call(BUILT_IN + export).tobytes().decode(errors="replace")
        for export in lib.exports
        if is_kernel(lib, export)
    }
    named = {text for export, text in messages.items() if export.rpartition(".")[2] != "main"}
    return {
        export: text
        for export, text in messages.items()
        if export.rpartition(".")[2] != "main" or text not in named
    }


def parse(message: str) -> list[KernelParameter]:
    if not (found := re.search(r"`[^(]*\((.*)\)`", message, re.DOTALL)):
        raise UnknownSignature("it was compiled without the checks that hold its signature")
    parameters = []
    for name, dims, element, scalar in (x.groups() for x in _PARAMETER.finditer(found[1])):
        try:
            dtype = dtypes.BY_CODE[dtypes.dlpack_code(element or scalar)]
            listed = ast.parse(f"[{dims or ''}]", mode="eval").body
        except InputError:
            raise UnknownSignature(f"crossrig cannot pass {name}, a {element or scalar}") from None
        except SyntaxError:
            raise UnknownSignature(f"crossrig cannot read the shape [{dims}]") from None
        assert isinstance(listed, ast.List)
        parameters.append(KernelParameter(name, dtype, tuple(listed.elts) if element else None))
    return parameters


def _evaluate(node: ast.expr, sizes: Sizes) -> int:
    operation: object
    match node:
        case ast.Constant(value=int(number)):
            return number
        case ast.Name(id=name) if name in sizes:
            return sizes[name]
        case ast.Call(func=ast.Attribute(attr="Cast"), args=[_, operand]):
            return _evaluate(operand, sizes)
        case ast.Call(func=ast.Attribute(attr=name), args=operands):
            operation = name
        case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
            operation, operands = type(op), [left, right]
        case ast.UnaryOp(op, operand):
            operation, operands = type(op), [operand]
        case _:
            operation, operands = None, []
    if operation not in _OPERATIONS:
        raise UnknownSignature(f"crossrig cannot work out the dimension {ast.unparse(node)}")
    return int(_OPERATIONS[operation](*(_evaluate(each, sizes) for each in operands)))


def symbols_of(parameters: Sequence[KernelParameter]) -> list[str]:
    nodes = [node for each in parameters for dim in each.dims or () for node in ast.walk(dim)]
    prefixes = [node.value for node in nodes if isinstance(node, ast.Attribute)]
    names = (node.id for node in nodes if isinstance(node, ast.Name) and node not in prefixes)
    return list(dict.fromkeys(names))


def _candidates(symbols: Sequence[str], seed: int) -> Iterator[Sizes]:
    yield dict.fromkeys(symbols, 1)
    for size in _SIZES:
        yield dict.fromkeys(symbols, size)
    # A 1 that is known only at run time is where generated broadcasts go wrong.
    for size, single in itertools.product((4, 17), symbols):
        yield {name: 1 if name == single else size for name in symbols}
        yield {name: size if name == single else 1 for name in symbols}
    rng = np.random.default_rng(seed % 2**64)
    for _ in range(8):
        yield {name: int(rng.integers(1, 24)) for name in symbols}
    yield dict.fromkeys(symbols, 1031)


def draw_sizes(parameters: Sequence[KernelParameter], seed: int) -> list[Sizes]:
    """Values for the symbolic dimensions, with which every tensor has elements."""
    found: list[Sizes] = []
    for sizes in _candidates(symbols_of(parameters), seed):
        try:
            shapes = [parameter.shape(sizes) for parameter in parameters]
        except ZeroDivisionError:
            continue
        if sizes in found or any(extent < 1 for shape in shapes for extent in shape):
            continue
        if len(found) < 3 or max(map(math.prod, shapes), default=0) <= _MOST_ELEMENTS:
            found.append(sizes)
    if not found:
        raise UnknownSignature("no sizes were found with which its tensors have elements")
    return found
