"""Reads a pickle as data. Nothing that it names is imported, and nothing is called.

A pickle is a program for a stack machine. This one follows the instructions that build lists, dicts
and numbers. For those that would name or call something, it only records that they would.
"""

import pickletools
from dataclasses import dataclass, field
from typing import IO, Any, NamedTuple


class Name(NamedTuple):
    """A class or a function."""

    module: str
    name: str


@dataclass(eq=False)
class PickledCall:
    """The object that a call would give, and what the pickle then puts into it."""

    function: Any
    args: Any
    state: Any = None
    items: list[tuple[Any, Any]] = field(default_factory=list)


DICT, LIST = Name("builtins", "dict"), Name("builtins", "list")
PERSISTENT = Name("pickle", "persistent_load")

_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_LITERALS = ("INT", "LONG", "FLOAT", "STRING", "UNICODE", "BYTES", "BYTEARRAY")


def read_pickle(stream: IO[bytes]) -> Any:
    """Reads up to the pickle's end. Raises ValueError if it is damaged.

    Dicts and lists come as a Call of DICT or LIST, so that no key of the file's is ever hashed.
    """
    machine = _Machine()
    try:
        for opcode, argument, _ in pickletools.genops(stream):
            machine.step(opcode.name, argument)
        return machine.stack.pop()
    except (LookupError, AttributeError, TypeError, OverflowError):
        raise ValueError("its instructions do not fit together") from None


class _Machine:
    def __init__(self) -> None:
        self.stack: list[Any] = []
        self._marks: list[int] = []
        self._memo: dict[int, Any] = {}

    def _pop(self, count: int | None = None) -> list[Any]:
        """By default, all that follows the last mark."""
        start = self._marks.pop() if count is None else len(self.stack) - count
        if start < 0:
            raise IndexError
        taken = self.stack[start:]
        del self.stack[start:]
        return taken

    def _fill(self, values: list[Any], *, pairs: bool) -> None:
        items = self.stack[-1].items
        if pairs:
            items += zip(values[::2], values[1::2], strict=True)
        else:
            items += enumerate(values, len(items))

    def step(self, op: str, argument: Any) -> None:
        stack = self.stack
        match op:
            case "PROTO" | "FRAME" | "STOP":
                pass
            case "MARK":
                self._marks.append(len(stack))
            case "POP" | "POP_MARK":
                self._pop(1 if op == "POP" else None)
            case "DUP":
                stack.append(stack[-1])
            case "PUT" | "BINPUT" | "LONG_BINPUT" | "MEMOIZE":
                self._memo[len(self._memo) if argument is None else argument] = stack[-1]
            case "GET" | "BINGET" | "LONG_BINGET":
                stack.append(self._memo[argument])
            case "TUPLE" | "FROZENSET" | "TUPLE1" | "TUPLE2" | "TUPLE3":
                stack.append(tuple(self._pop(int(op[-1]) if op[-1].isdigit() else None)))
            case "EMPTY_DICT" | "EMPTY_LIST" | "EMPTY_SET":
                stack.append(PickledCall(DICT if op == "EMPTY_DICT" else LIST, ()))
            case "DICT" | "LIST":
                values = self._pop()
                stack.append(PickledCall(DICT if op == "DICT" else LIST, ()))
                self._fill(values, pairs=op == "DICT")
            case "SETITEM" | "SETITEMS":
                self._fill(self._pop(2 if op == "SETITEM" else None), pairs=True)
            case "APPEND" | "APPENDS" | "ADDITEMS":
                self._fill(self._pop(1 if op == "APPEND" else None), pairs=False)
            case "GLOBAL":
                stack.append(Name(*argument.split(" ", 1)))
            case "STACK_GLOBAL":
                parts = self._pop(2)
                if not all(isinstance(part, str) for part in parts):
                    raise TypeError
                stack.append(Name(*parts))
            case "REDUCE" | "NEWOBJ" | "NEWOBJ_EX":
                function, args, *_ = self._pop(3 if op == "NEWOBJ_EX" else 2)
                stack.append(PickledCall(function, args))
            case "BUILD":
                (state,) = self._pop(1)
                stack[-1].state = state
            case "BINPERSID":
                stack.append(PickledCall(PERSISTENT, stack.pop()))
            case _ if op in _CONSTANTS:
                stack.append(_CONSTANTS[op])
            case _ if any(word in op for word in _LITERALS):
                stack.append(argument)
            case _:
                raise ValueError(f"it has the instruction {op}, which PyTorch does not write")
