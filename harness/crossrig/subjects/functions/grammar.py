"""The text of a call, such as `dot(a[n], b[n], n)`.

Python's parser reads it, and nothing runs it: each node must be one of the few listed here, and
`evaluate` does the arithmetic itself.
"""

import ast
import functools
import itertools
import keyword
import operator
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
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
_FLOAT_NAME = re.compile(r"bfloat16|float(16|32|64|8_\w+)")
_TRUTHS = {"true": 1, "false": 0}
_KEYWORD = re.compile(rf"\b({'|'.join(filter(str.islower, keyword.kwlist))})\b(?!\s*\()")


class Written(NamedTuple):
    """One argument, as the user wrote it."""

    text: str
    """A name or an expression, without its extents and wrappers."""
    extents: tuple[str, ...] | None = None
    direction: str = ""
    element: str = ""
    local: bool = False
    struct: str = ""
    """The name of its type, if it is a struct. `text` then names this one."""
    members: tuple[tuple[str, "Written"], ...] = ()
    """A struct's fields by name, or a list's items by index."""

    def parts(self) -> Iterator["Written"]:
        """The buffers, names and expressions that it is made of."""
        if not self.members:
            yield self
        for _, member in self.members:
            yield from member.parts()


class WrittenCall(NamedTuple):
    function: str
    arguments: tuple[Written, ...]
    text: str
    result: str = ""
    """The name that its result is given."""
    holds: str = ""
    """The dtype of the floats whose bits it returns."""


def python_name(text: str) -> str:
    """C code often names a pointer `in`, which Python can know only as `in_`."""
    return _KEYWORD.sub(r"\1_", text)


def parsed(text: str, example: str) -> ast.Module:
    """Python's reading of a user's text, in which no keyword is left. Raises ValueError."""
    if len(text) > MAX_CHARACTERS:
        raise ValueError(f"it is over {MAX_CHARACTERS:,} characters long")
    if not text.isascii() or "#" in text:
        raise ValueError("it may hold only ASCII, and no #")
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(" ".join(text.split()))
        ast.unparse(tree)  # Messages quote parts of it, which must not overflow the stack.
        return tree
    except SyntaxError as error:
        raise ValueError(f"{error.msg}. Write it like {example}") from None
    except (RecursionError, MemoryError):
        raise ValueError("it is nested too deeply") from None


def _tree(text: str) -> ast.Module:
    return parsed(python_name(text).replace("::", "."), "dot(a[n], b[n], n), with no types")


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
        case ast.List():
            raise ValueError("a list fills an array in a struct, as in shape(dims=[m, n])")
    if _name(node):
        return []
    raise ValueError(
        "an argument is a name, a buffer such as x[n], or arithmetic with + - * / // % << >> |, "
        "min and max"
    )


def walk(
    node: ast.expr, operands_of: Callable[[ast.expr], Iterable[ast.expr]], what: str, depth: int = 0
) -> Iterator[ast.expr]:
    """Every node, from the top. `operands_of` refuses those that its grammar does not allow."""
    if depth > MAX_DEPTH:
        raise ValueError(f"{what} is over {MAX_DEPTH} deep")
    yield node
    for operand in operands_of(node):
        yield from walk(operand, operands_of, what, depth + 1)


def _walk(node: ast.expr) -> Iterator[ast.expr]:
    return walk(node, _operands, "an expression")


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


class _Reader:
    """Reads the statements of one text, in order."""

    def __init__(self) -> None:
        self._structs: dict[str, Written] = {}
        self._named: set[str] = set()
        """The structs that have a statement of their own."""
        self._unused: set[str] = set()

    def calls(self, statements: list[ast.stmt]) -> tuple[WrittenCall, ...]:
        calls = tuple(call for each in statements if (call := self._statement(each)))
        if self._unused:
            raise ValueError(
                f"the struct {min(self._unused)} is passed to no call. "
                "A function's arguments take no names"
            )
        if not calls:
            raise ValueError("it is empty")
        return calls

    def _statement(self, statement: ast.stmt) -> WrittenCall | None:
        match statement:
            case ast.Expr(value=ast.Call(keywords=[]) as call):
                return self._call(call, ast.unparse(statement), "")
            case ast.Assign(targets=[ast.Name(id=name)], value=ast.Call(keywords=[]) as call):
                return self._call(call, ast.unparse(statement), name)
            case ast.Assign(targets=[ast.Name(id=name)], value=ast.Call() as call):
                if name in self._structs:
                    raise ValueError(f"two structs are named {name}")
                self._structs[name] = self._struct(call, name, 0)
                self._named.add(name)
                self._unused.add(name)
                return None
            case ast.Expr(value=ast.Call()):
                raise ValueError("a function's arguments take no names. Give them in order")
        raise ValueError(
            "it should be like dot(a[n], b[n], n), or several such calls with ; between. "
            "A result takes one name, as in k = pack(x[n], n, z[n])"
        )

    def _call(self, call: ast.Call, text: str, result: str) -> WrittenCall:
        holds = ""
        match call:
            case ast.Call(func=ast.Name(id=name), args=[ast.Call(keywords=[]) as inner]):
                if _FLOAT_NAME.fullmatch(name):
                    holds, call = name, inner
        if not (function := _name(call.func)):
            raise ValueError("a call starts with the name of a function")
        arguments = tuple(self._argument(each, 0) for each in call.args)
        return WrittenCall(function, arguments, text, result, holds)

    def _struct(self, call: ast.Call, name: str, depth: int) -> Written:
        kind, fields = _name(call.func), [each.arg or "" for each in call.keywords]
        if not kind or call.args or not all(fields) or len(set(fields)) < len(fields):
            raise ValueError("a struct names each of its fields once, as in dims(n=n, w=4)")
        values = [self._member(each.value, depth + 1) for each in call.keywords]
        if not name:
            short = kind.rpartition(":")[2]
            names = (f"{short}_{count}" for count in itertools.count(2))
            name = next(x for x in itertools.chain([short], names) if x not in self._structs)
        members = tuple(zip(fields, values, strict=True))
        self._structs[name] = Written(name, struct=kind, members=members)
        return self._structs[name]

    def _member(self, node: ast.expr, depth: int) -> Written:
        if depth > MAX_DEPTH:
            raise ValueError(f"a struct is over {MAX_DEPTH} deep")
        if not isinstance(node, ast.List) or not node.elts:
            return self._argument(node, depth)
        items = [(str(at), self._member(x, depth + 1)) for at, x in enumerate(node.elts)]
        return Written("a list", members=tuple(items))

    def _argument(self, node: ast.expr, depth: int) -> Written:
        if isinstance(node, ast.Call) and node.keywords:
            return self._struct(node, "", depth)
        if isinstance(node, ast.Name) and node.id in self._named:
            self._unused.discard(node.id)
            return self._structs[node.id]
        wrappers: dict[str, str] = {}
        while isinstance(node, ast.Call) and (wrapper := _name(node.func)) not in _CHOOSERS:
            kind = "direction" if wrapper in DIRECTIONS else "local" if wrapper == "local" else ""
            if not wrapper or kind in wrappers or len(node.args) != 1 or node.keywords:
                raise ValueError(
                    "a buffer takes one type and one direction, as in inout(int8(x[n])). A struct "
                    "names its fields, as in dims(n=n), and a call comes first, as in "
                    "k = f(x); g(k)"
                )
            wrappers[kind], node = wrapper, node.args[0]
        marks = wrappers.get("direction", ""), wrappers.get("", ""), "local" in wrappers
        if not isinstance(node, ast.Subscript):
            return Written(_checked(node), None, *marks)
        axes = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
        if not isinstance(node.value, ast.Name) or not 0 < len(axes) <= MAX_RANK:
            raise ValueError(f"a buffer is a name with 1 to {MAX_RANK} extents, as in w[m, k]")
        if any(isinstance(x, ast.Div) for axis in axes for x in ast.walk(axis)):
            raise ValueError("an extent is a whole number, so divide with //")
        return Written(node.value.id, tuple(map(_checked, axes)), *marks)


@functools.cache
def parse_calls(text: str) -> tuple[WrittenCall, ...]:
    try:
        return _Reader().calls(_tree(text).body)
    except ValueError as error:
        raise InputError(f"cannot read the call {text!r:.200}: {error}") from None


def with_function(text: str, at: int, function: str) -> str:
    """The same calls, with another function in the one of that index."""
    statements, call = [ast.unparse(each) for each in _tree(text).body], parse_calls(text)[at]
    place = len(statements) - 1 - statements[::-1].index(call.text)
    old = re.compile(rf"(?<![\w.]){re.escape(call.function.replace('::', '.'))}\(")
    statements[place] = old.sub(f"{function}(", call.text, count=1)
    return "; ".join(statements)
