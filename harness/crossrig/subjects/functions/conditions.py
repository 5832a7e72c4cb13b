"""The text of `expect`, such as `y == x and k <= 2 * n`.

As with a call, Python's parser reads it and nothing runs it. Each node must be one of the few that
are listed here, and `value_of` does the arithmetic itself, on arrays.
"""

import ast
import functools
import keyword
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from crossrig.subjects.functions.grammar import parsed, walk
from crossrig.subjects.functions.signature import RETURNED

_EXAMPLE = '"y == x and k <= n"'
_KEYWORDS = [word for word in keyword.kwlist if word.islower() and word not in ("and", "or", "not")]
_KEYWORD = re.compile(rf"\b({'|'.join(_KEYWORDS)})\b")
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: np.add, ast.Sub: np.subtract, ast.Mult: np.multiply, ast.Div: np.true_divide,
    ast.FloorDiv: np.floor_divide, ast.Mod: np.mod, ast.LShift: np.left_shift,
    ast.RShift: np.right_shift, ast.BitOr: np.bitwise_or, ast.BitAnd: np.bitwise_and,
    ast.BitXor: np.bitwise_xor, ast.USub: np.negative, ast.Not: np.logical_not,
    ast.And: np.logical_and, ast.Or: np.logical_or,
    ast.Lt: np.less, ast.LtE: np.less_equal, ast.Gt: np.greater, ast.GtE: np.greater_equal,
    ast.Eq: lambda a, b: (a == b) | ((a != a) & (b != b)),
    ast.NotEq: lambda a, b: (a != b) & ((a == a) | (b == b)),
}  # fmt: skip
_OF_ONE: dict[str, Callable[[Any], Any]] = {
    "abs": np.abs,
    "sum": np.sum,
    "min": lambda values: np.min(values) if np.size(values) else 0,
    "max": lambda values: np.max(values) if np.size(values) else 0,
}
_OF_TWO = {"min": np.minimum, "max": np.maximum}


class Clause(NamedTuple):
    """One of the conditions that `and` joins at the top."""

    text: str
    node: ast.expr
    sides: tuple[ast.expr, ast.expr] | None
    """Those of an equality."""

    @property
    def is_elementwise(self) -> bool:
        """Whether it neither slices nor sums up."""
        return not any(map(_mixes_elements, _walk(self.node)))

    @property
    def arrays(self) -> list[ast.expr]:
        """Its names and slices."""
        return [x for x in _walk(self.node) if name_of(x) or isinstance(x, ast.Subscript)]


def _mixes_elements(node: ast.expr) -> bool:
    match node:
        case ast.Call(func=ast.Name(id="sum" | "min" | "max"), args=[_]) | ast.Subscript():
            return True
    return False


def name_of(node: ast.expr) -> str | None:
    """Such as `y`, `y.scale` or `return`. What an input held before the call is `input(x)`."""
    match node:
        case ast.Name(id=name):
            return RETURNED if name == f"{RETURNED}_" else name
        case ast.Attribute(value=ast.Name() | ast.Attribute() as outer, attr=field):
            return (start := name_of(outer)) and f"{start}.{field}"
        case ast.Call(func=ast.Name(id="input"), args=[ast.Name() | ast.Attribute() as inner]):
            return (given := name_of(inner)) and f"input({given})"
    return None


def _operands(node: ast.expr) -> list[ast.expr]:
    match node:
        case _ if name_of(node):
            return []
        case ast.Constant(value=int() | float()):
            return []
        case ast.UnaryOp(op=op, operand=operand) if type(op) in _OPERATORS:
            return [operand]
        case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
            return [left, right]
        case ast.BoolOp(values=values):
            return values
        case ast.Compare(left=left, ops=ops, comparators=rest) if {*map(type, ops)} <= {
            *_OPERATORS
        }:
            return [left, *rest]
        case ast.Call(func=ast.Name(id=name), args=args, keywords=[]):
            if (len(args) == 1 and name in _OF_ONE) or (len(args) == 2 and name in _OF_TWO):
                return args
        case ast.Subscript(value=value, slice=index):
            return [value, index]
        case ast.Slice(lower=lower, upper=upper, step=step):
            return [each for each in (lower, upper, step) if each]
        case ast.Tuple(elts=axes):
            return axes
    raise ValueError(
        f"{ast.unparse(node)!r:.60} is not allowed. It may have names, numbers, slices, "
        "arithmetic, comparisons, and, or, not, abs, min, max, sum and input"
    )


def _walk(node: ast.expr) -> Iterator[ast.expr]:
    return walk(node, _operands, "it")


def _clause(node: ast.expr) -> Clause:
    list(_walk(node))
    text = ast.unparse(node).replace(f"{RETURNED}_", RETURNED)
    match node:
        case ast.Compare(left=left, ops=[ast.Eq()], comparators=[right]):
            if ast.dump(left) == ast.dump(right):
                raise ValueError(f"{text} always holds. What x held before the call is input(x)")
            return Clause(text, node, (left, right))
        case ast.Compare() | ast.BoolOp() | ast.UnaryOp(op=ast.Not()):
            return Clause(text, node, None)
    raise ValueError(f'{text} compares nothing. Write it like "y == x"')


@functools.cache
def clauses_of(text: str) -> tuple[Clause, ...]:
    """Raises ValueError."""
    match parsed(_KEYWORD.sub(r"\1_", text), _EXAMPLE).body:
        case [ast.Expr(value=ast.BoolOp(op=ast.And(), values=clauses))]:
            return tuple(map(_clause, clauses))
        case [ast.Expr(value=node)]:
            return (_clause(node),)
    raise ValueError(f"it is no condition. Write it like {_EXAMPLE}")


def names_in_condition(text: str) -> list[str]:
    """With `input(x)` as x. Raises ValueError."""
    names = (name_of(node) for clause in clauses_of(text) for node in _walk(clause.node))
    return list(dict.fromkeys(x.removeprefix("input(").rstrip(")") for x in names if x))


def _widened(value: Any) -> Any:
    """Arithmetic is not to wrap round or overflow as it does in the buffers' own types."""
    array = np.asarray(value)
    if array.dtype.kind in "iu":
        return array.astype(object if array.dtype == np.uint64 else np.int64)
    return array if array.dtype.kind in "bO" else array.astype(np.float64)


def value_of(node: ast.expr, known: Mapping[str, Any]) -> Any:
    """May raise ArithmeticError, LookupError, TypeError or ValueError."""
    if name := name_of(node):
        return known[name]
    if isinstance(node, ast.Slice):
        ends = (node.lower, node.upper, node.step)
        return slice(*(each and int(value_of(each, known)) for each in ends))
    parts = [value_of(each, known) for each in _operands(node)]
    match node:
        case ast.Constant(value=number):
            return number
        case ast.Tuple():
            return tuple(parts)
        case ast.Subscript():
            return np.asarray(parts[0])[parts[1]]
    parts = list(map(_widened, parts))
    match node:
        case ast.Compare(ops=ops):
            pairs = zip(ops, parts, parts[1:], strict=False)
            return functools.reduce(np.logical_and, [_OPERATORS[type(x)](*y) for x, *y in pairs])
        case ast.BoolOp(op=op):
            return functools.reduce(_OPERATORS[type(op)], parts)
        case ast.Call(func=ast.Name(id=function)):
            return _OF_ONE[function](*parts) if len(parts) == 1 else _OF_TWO[function](*parts)
    assert isinstance(node, ast.UnaryOp | ast.BinOp)
    return _OPERATORS[type(node.op)](*parts)
