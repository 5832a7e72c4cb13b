"""The text of a call, such as `dot(a[n], b[n], n)`.

Python's parser reads it, and nothing runs it: each node must be one of the few listed here, and
`evaluate` does the arithmetic itself.
"""

import ast
import functools
import keyword
import operator
import re
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from crossrig.core.errors import InputError

MAX_CHARACTERS = 4000
MAX_DEPTH = 40
MAX_RANK = 8
DIRECTIONS = ("inout", "input", "output")
NULLS = ("NULL", "nullptr")

_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.LShift: lambda value, count: value << min(count, 64),
    ast.RShift: operator.rshift,
    ast.BitOr: operator.or_,
}
_CHOOSERS: dict[str, Callable[..., Any]] = {"min": min, "max": max}
_TRUTHS = {"true": 1, "false": 0}
_KEYWORD = re.compile(rf"\b({'|'.join(filter(str.islower, keyword.kwlist))})\b(?!\s*\()")


class Written(NamedTuple):
    """One argument, as the user wrote it."""

    text: str
    """A name or an expression, without its extents and wrappers."""
    extents: tuple[str, ...] | None = None
    direction: str = ""
    element: str = ""


class WrittenCall(NamedTuple):
    function: str
    arguments: tuple[Written, ...]
    text: str


def python_name(text: str) -> str:
    """C code often names a pointer `in`, which Python can know only as `in_`."""
    return _KEYWORD.sub(r"\1_", text)


def _tree(text: str) -> ast.Module:
    if len(text) > MAX_CHARACTERS:
        raise ValueError(f"it is over {MAX_CHARACTERS:,} characters long")
    if not text.isascii() or "#" in text:
        raise ValueError("it may hold only ASCII, and no #")
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(python_name(" ".join(text.split())).replace("::", "."))
    except SyntaxError as error:
        raise ValueError(f"{error.msg}. Write it like dot(a[n], b[n], n), with no types") from None
    except (RecursionError, MemoryError):
        raise ValueError("it is nested too deeply") from None


def _name(node: ast.expr, depth: int = 0) -> str | None:
    """Such as `f`, or `blas::f`."""
    if isinstance(node, ast.Attribute) and depth < MAX_DEPTH:
        outer = _name(node.value, depth + 1)
        return outer and f"{outer}::{node.attr}"
    return node.id if isinstance(node, ast.Name) else None


def _operands(node: ast.expr) -> list[ast.expr]:
    match node:
        case ast.Constant(value=int() | float()):
            return []
        case ast.Constant(value=str(letter)) if len(letter) == 1:
            return []
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return [operand]
        case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
            return [left, right]
        case ast.Call(func=ast.Name(id="min" | "max"), args=[_, _, *_] as args, keywords=[]):
            return args
    if _name(node):
        return []
    raise ValueError(
        "an argument is a name, a buffer such as x[n], or arithmetic with + - * / // % << >> |, "
        "min and max"
    )


def _walk(node: ast.expr, depth: int = 0) -> Iterator[ast.expr]:
    if depth > MAX_DEPTH:
        raise ValueError(f"an expression is over {MAX_DEPTH} deep")
    yield node
    for operand in _operands(node):
        yield from _walk(operand, depth + 1)


def _checked(node: ast.expr) -> str:
    list(_walk(node))
    return _name(node) or ast.unparse(node)


@functools.cache
def _expression(text: str) -> ast.expr:
    match _tree(text).body:
        case [ast.Expr(value=node)]:
            _checked(node)
            return node
    raise ValueError(f"{text!r} is not an expression")


def names_in(text: str) -> list[str]:
    """Raises ValueError if the text is no expression."""
    found = (_name(node) for node in _walk(_expression(text)))
    return [name for name in dict.fromkeys(found) if name and name not in _TRUTHS]


def divisors_in(text: str) -> Iterator[tuple[str, str]]:
    """Each name that is divided, as in `n // 32` or `m * n // 32`, with its divisor."""
    for node in _walk(_expression(text)):
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.FloorDiv):
            left = node.left
            while isinstance(left, ast.BinOp) and isinstance(left.op, ast.Mult):
                left = left.right if _name(left.right) else left.left
            if name := _name(left):
                yield name, ast.unparse(node.right)


@functools.cache
def _evaluator(node: ast.expr) -> Callable[[Mapping[str, Any]], Any]:
    parts = [_evaluator(operand) for operand in _operands(node)]
    match node:
        case ast.Constant(value=value):
            number = ord(value) if isinstance(value, str) else value
            return lambda _: number
        case ast.UnaryOp():
            return lambda known: -parts[0](known)
        case ast.BinOp(op=op):
            apply, (left, right) = _OPERATORS[type(op)], parts
            return lambda known: apply(left(known), right(known))
        case ast.Call(func=ast.Name(id=chooser)):
            return lambda known: _CHOOSERS[chooser](part(known) for part in parts)
    name = _name(node) or ""
    return (lambda _: _TRUTHS[name]) if name in _TRUTHS else operator.itemgetter(name)


def evaluate(text: str, known: Mapping[str, Any]) -> Any:
    """May raise ArithmeticError, TypeError or ValueError, as for a division by 0."""
    return _evaluator(_expression(text))(known)


def _argument(node: ast.expr) -> Written:
    direction = element = ""
    while isinstance(node, ast.Call) and (wrapper := _name(node.func)) not in _CHOOSERS:
        taken = direction if wrapper in DIRECTIONS else element
        if not wrapper or taken or len(node.args) != 1 or node.keywords:
            raise ValueError("a buffer takes one type and one direction, as in inout(int8(x[n]))")
        direction, element = (wrapper, element) if wrapper in DIRECTIONS else (direction, wrapper)
        node = node.args[0]
    if not isinstance(node, ast.Subscript):
        return Written(_checked(node), None, direction, element)
    axes = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
    if not isinstance(node.value, ast.Name) or not 0 < len(axes) <= MAX_RANK:
        raise ValueError(f"a buffer is a name with 1 to {MAX_RANK} extents, as in w[m, k]")
    if any(isinstance(x, ast.Div) for axis in axes for x in ast.walk(axis)):
        raise ValueError("an extent is a whole number, so divide with //")
    return Written(node.value.id, tuple(map(_checked, axes)), direction, element)


def _call(statement: ast.stmt) -> WrittenCall:
    match statement:
        case ast.Expr(value=ast.Call(func=func, args=args, keywords=[])) if name := _name(func):
            return WrittenCall(name, tuple(map(_argument, args)), ast.unparse(statement))
    raise ValueError("it should be like dot(a[n], b[n], n), or several such calls with ; between")


@functools.cache
def parse_calls(text: str) -> tuple[WrittenCall, ...]:
    try:
        if not (calls := tuple(map(_call, _tree(text).body))):
            raise ValueError("it is empty")
    except ValueError as error:
        raise InputError(f"cannot read the call {text!r:.200}: {error}") from None
    return calls
