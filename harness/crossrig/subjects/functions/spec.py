"""What the user says of one function: a `[[tool.crossrig.function]]` table, checked."""

import glob
import json
import math
import os
import re
import tomllib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from crossrig.core.errors import InputError
from crossrig.core.kinds import BOOLEAN, TRIMMED_TEXT
from crossrig.subjects.functions.conditions import names_in_condition
from crossrig.subjects.functions.grammar import (
    NULLS,
    names_in,
    parse_calls,
    python_name,
    with_function,
)
from crossrig_devices.typed_files import Table, plain_key

OVERLAPS = ("in-place", "loop", "memmove")
MAX_ALIGN = 4096
FUZZ_TARGET = "LLVMFuzzerTestOneInput"
_PYTHON_REFERENCE = re.compile(r"([^()]*[^:()]):([A-Za-z_][\w.]*)")


class SizeBound(NamedTuple):
    """Each is an expression of constants and other sizes."""

    min: str = "0"
    max: str | None = None
    multiple_of: str = "1"


class ValueBound(NamedTuple):
    min: float = -math.inf
    max: float = math.inf
    one_of: tuple[float, ...] = ()
    by_sizes: tuple[tuple[str, str], ...] = ()
    """Either "min" or "max", and an expression of the sizes that gives it."""


@dataclass(frozen=True)
class FunctionSpec:
    call: str
    name: str
    reference: str = ""
    given_reference: Callable[..., Any] | None = None
    """One that a test passed as it is. It cannot travel to a worker."""
    sizes: tuple[tuple[str, SizeBound], ...] = ()
    values: tuple[tuple[str, ValueBound], ...] = ()
    overlap: tuple[tuple[str, str], ...] = ()
    """An input's name, or "" for all, and one of `OVERLAPS` or "any"."""
    tolerance: tuple[tuple[str, float], ...] = ()
    exact: bool = False
    extremes: bool | None = None
    align: int = 1
    compare_devices: bool = True
    """False if it and its reference in C may both give other answers on another CPU."""
    expect: str = ""
    samples: tuple[tuple[str, str], ...] = ()
    """An input's name, and an absolute glob of its files."""
    written: str = field(default="{}", compare=False)
    """The user's table as JSON, but for `samples` and a reference in Python."""

    @property
    def has_reference(self) -> bool:
        return bool(self.reference or self.given_reference)

    def for_replay(self) -> dict[str, Any]:
        """The keys that it takes to call and judge the function again, on any machine."""
        table: dict[str, Any] = json.loads(self.written)
        return table | {"call": self.call, "name": self.name}

    @property
    def python_reference(self) -> tuple[str, str] | None:
        """A file or a module, and a name in it."""
        found = _PYTHON_REFERENCE.fullmatch(self.reference)
        return (found[1], found[2]) if found else None

    @property
    def c_reference(self) -> str:
        """The calls that stand for the reference. A bare name replaces the last function's.

        A call that only frees a handle does not count as the last.
        """
        if not self.reference or self.python_reference:
            return ""
        if "(" in self.reference:
            return self.reference
        calls = parse_calls(self.call)
        last, results = len(calls) - 1, [[each.result] for each in calls]
        while last > 1 and [each.text for each in calls[last].arguments] in results:
            last -= 1
        return with_function(self.call, last, self.reference)

    @property
    def bound_texts(self) -> list[str]:
        texts = [text for _, bound in self.sizes for text in bound if text]
        return texts + [text for _, bound in self.values for _, text in bound.by_sizes]


def expression_names(spec: FunctionSpec) -> list[str]:
    """All that may be constants of the headers."""
    calls = [*parse_calls(spec.call), *(parse_calls(spec.c_reference) if spec.c_reference else ())]
    parts = [part for call in calls for each in call.arguments for part in each.parts()]
    texts = [text for part in parts for text in part.extents or [part.text]]
    names = [name for text in (*texts, *spec.bound_texts) for name in names_in(text)]
    names += names_in_condition(spec.expect) if spec.expect else []
    return [name for name in dict.fromkeys(names) if name not in NULLS]


def _number(value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or value != value:
        raise ValueError(f"has {value!r:.40}, which is not a number")
    return value


def _keys(value: Any, known: Iterable[str], example: str) -> dict[str, Any]:
    """[low, high] is short for the first two keys, and one value for both."""
    if isinstance(value, list | tuple) and len(value) == 2:
        value = dict(zip(known, value, strict=False))
    elif isinstance(value, int | float | str):
        value = {"min": value, "max": value}
    if not isinstance(value, Mapping) or not value or value.keys() - set(known):
        raise ValueError(f"should be like {example}, or have tables of {', '.join(known)}")
    return dict(value)


def _size_bound(value: Any) -> SizeBound:
    keys = _keys(value, SizeBound._fields, "{ n = [1, 4096] }")
    for each in keys.values():
        if not isinstance(each, str) and (type(each) is not int or each < 0):
            raise ValueError(f"has {each!r:.40}, which is no whole number from 0 up")
        names_in(str(each))
    return SizeBound(**{key: str(each) for key, each in keys.items()})


def _value_bound(value: Any) -> ValueBound:
    keys = _keys(value, ("min", "max", "one_of"), "{ x = [-1, 1] }")
    if not isinstance(choices := keys.pop("one_of", ()), list | tuple) or choices == []:
        raise ValueError("needs a list of numbers as one_of")
    by_sizes = tuple((key, each) for key, each in keys.items() if isinstance(each, str))
    for _, text in by_sizes:
        names_in(text)
    ends = {key: _number(each) for key, each in keys.items() if not isinstance(each, str)}
    low, high = ends.get("min", -math.inf), ends.get("max", math.inf)
    if low > high:
        raise ValueError(f"has a min of {low}, which is above its max")
    return ValueBound(low, high, tuple(map(_number, choices)), by_sizes)


def _by_name(read: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def read_all(value: Any) -> Any:
        if not isinstance(value, Mapping):
            raise ValueError("should be a table with the call's names as keys")
        return tuple((python_name(str(name)), read(each)) for name, each in value.items())

    return read_all


def _overlap(value: Any) -> tuple[tuple[str, str], ...]:
    pairs = value.items() if isinstance(value, Mapping) else [("", value)]
    if not all(isinstance(each, bool) or each in OVERLAPS for _, each in pairs):
        raise ValueError(f"should be true, {', '.join(OVERLAPS)}, or a table of those by input")
    return tuple((python_name(name), "any" if x is True else x) for name, x in pairs if x)


def _tolerance(value: Any) -> tuple[tuple[str, float], ...]:
    if not isinstance(value, Mapping) or not value or value.keys() - {"rtol", "atol", "ulps"}:
        raise ValueError("should be a table of rtol, atol or ulps")
    if not all(0 <= _number(each) < math.inf for each in value.values()):
        raise ValueError("should have finite numbers from 0 up")
    return tuple(value.items())


def _align(value: Any) -> int:
    if type(value) is not int or not 0 < value <= MAX_ALIGN or value & (value - 1):
        raise ValueError(f"should be a power of two, up to {MAX_ALIGN} bytes")
    return value


def _label(value: Any) -> str:
    label: str = TRIMMED_TEXT(value)
    if not re.fullmatch(r"[\w:.+-]{1,200}", label, re.ASCII):
        raise ValueError("may hold only letters, digits and _ : . + -")
    return label


def _condition(value: Any) -> str:
    text: str = TRIMMED_TEXT(value)
    try:
        names_in_condition(text)
    except ValueError as error:
        raise ValueError(f"cannot be read: {error}") from None
    return text


def _glob(value: Any) -> str:
    if not isinstance(value, str | os.PathLike) or not str(value):
        raise ValueError('should be like { data = "corpus/*" }')
    return str(value)


_READERS: dict[str, Callable[[Any], Any]] = {
    "call": TRIMMED_TEXT,
    "name": _label,
    "reference": TRIMMED_TEXT,
    "sizes": _by_name(_size_bound),
    "values": _by_name(_value_bound),
    "overlap": _overlap,
    "tolerance": _tolerance,
    "exact": BOOLEAN,
    "extremes": BOOLEAN,
    "align": _align,
    "compare_devices": BOOLEAN,
    "expect": _condition,
    "samples": _by_name(_glob),
}


def function_spec(table: Any, folder: Path) -> FunctionSpec:
    """`table` may be the call alone, or TOML's text. Its files are relative to `folder`."""
    if isinstance(table, str) and table.lstrip().startswith("{"):
        try:
            table = tomllib.loads(f"table = {table}")["table"]
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise InputError(f"cannot read {table!r:.200} as a TOML table: {error}") from None
    table = {"call": table} if isinstance(table, str) else table
    is_table = isinstance(table, Mapping)
    calls = [table[key] for key in table if plain_key(key) == "call"] if is_table else []
    if not calls:
        raise InputError('a function needs a call, such as call = "dot(a[n], b[n], n)"')
    where = f"for the function {calls[0]!r:.200}"
    written = Table(table, title=f"{where}, ").with_keys(_READERS)
    keys: dict[str, Any] = {}
    for key, value in written.values.items():
        if key == "reference" and callable(value):
            keys["given_reference"] = value
        else:
            keys[key] = written.get(key, _READERS[key])
    keys.setdefault("name", "+".join(each.function for each in parse_calls(keys["call"])))
    spec = FunctionSpec(**keys)
    kept = {k: v for k, v in written.values.items() if k != "reference" or spec.c_reference}
    kept.pop("samples", None)
    here = glob.escape(str(folder.absolute()))
    samples = tuple((name, str(Path(here, pattern))) for name, pattern in spec.samples)
    spec = replace(spec, written=json.dumps(kept, default=dict), samples=samples)
    if not spec.compare_devices and not spec.has_reference and not spec.expect:
        raise InputError(
            f"{where}, compare_devices = false needs a reference or expect, or nothing judges it"
        )
    if spec.exact and spec.tolerance:
        raise InputError(f"{where}, give exact or tolerance, not both")
    if (python := spec.python_reference) and python[0].endswith(".py"):
        return replace(spec, reference=f"{(folder / python[0]).absolute()}:{python[1]}")
    if spec.c_reference:
        if "(" not in spec.reference and not re.fullmatch(r"\w+(::\w+)*", spec.reference):
            raise InputError(f"{where}, reference should be FILE.py:NAME, MODULE:NAME or a C name")
        if parse_calls(spec.c_reference) == parse_calls(spec.call):
            raise InputError(f"{where}, the reference is the function itself, which proves nothing")
    return spec


def with_distinct_names(specs: Iterable[FunctionSpec]) -> tuple[FunctionSpec, ...]:
    """A second call of `f` is named `f.2`."""
    named: dict[str, FunctionSpec] = {}
    for spec in specs:
        name, count = spec.name, 1
        while name in named:
            count += 1
            name = f"{spec.name}.{count}"
        named[name] = replace(spec, name=name)
    return tuple(named.values())
