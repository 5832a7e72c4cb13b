"""A library's own rules, where they differ from NumPy's.

A dialect is a few settings for the whole subject, and overrides for single exports. Suites ask it
for an export's `Rules`, and send only the cases that those allow, since many libraries abort on
anything else. Where the rules add something, such as tiling, the suite adds cases for it.
"""

import dataclasses
import functools
import json
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from crossrig.cases.operator import all_operators, broadcasts
from crossrig.cases.promotion import Promotion
from crossrig.core import dtypes
from crossrig.core.errors import InputError
from crossrig.core.kinds import BOOLEAN, one_of, whole_number
from crossrig.core.text import suggestion
from crossrig.params.quants import all_quants
from crossrig_devices.typed_files import plain_key, unknown_key

Shape = tuple[int, ...]
Settings = tuple[tuple[str, Any], ...]


@dataclass(frozen=True)
class Rules:
    """docs/guides/dialects.md describes each."""

    broadcast: Literal["numpy", "second-to-first", "repeat", "same-rank", "outer", "none"] = "numpy"
    checks_shapes: bool = True
    max_rank: int | None = None
    max_elements: int | None = None
    empty_tensors: bool = True
    keeps_rank: bool = True
    dtypes: tuple[str, ...] | None = None
    strides: bool = False
    promotion: Promotion = "none"
    nan: Literal["numpy", "unspecified"] = "numpy"
    division_by_zero: Literal["numpy", "error", "unspecified", "never"] = "numpy"
    wide_shifts: bool = True
    file_byte_order: Literal["standard", "native"] = "standard"
    max_name_bytes: int | None = None
    max_tensors: int | None = None
    max_file_bytes: int | None = None
    loads_as: tuple[tuple[str, str], ...] = ()
    typed_fields: bool = True
    listed_weights: bool = True
    op: str | None = None

    def takes(self, dtype: str) -> bool:
        return self.dtypes is None or dtype in self.dtypes

    def holds(self, shape: Shape) -> bool:
        """Whether a tensor may have this shape."""
        size = math.prod(shape)
        return (
            (self.max_rank is None or len(shape) <= self.max_rank)
            and (self.max_elements is None or size <= self.max_elements)
            and (self.empty_tensors or size > 0)
        )

    def holds_named(self, shapes: Mapping[str, Shape]) -> bool:
        """Whether a file may have tensors of these names and shapes."""
        return len(shapes) <= (self.max_tensors or math.inf) and all(
            self.holds(shape) and len(name.encode()) <= (self.max_name_bytes or math.inf)
            for name, shape in shapes.items()
        )

    @property
    def stretches_any(self) -> bool:
        """Whether any operand may be the one that is broadcast."""
        return self.broadcast in ("numpy", "same-rank", "outer")

    def result_shape(self, shapes: Sequence[Shape]) -> Shape | None:
        """None if operands of these shapes do not go together."""
        first, *others = shapes
        if self.broadcast == "outer":
            shapes = aligned_at_first_axis(shapes)
        if self.broadcast == "same-rank" and _ranks_differ(shapes):
            return None
        if self.stretches_any:
            return _numpy_shape(shapes) if broadcasts(shapes) else None
        for shape in others:
            axes = zip(first[::-1], shape[::-1], strict=False)
            fits = {
                "none": shape == first,
                "second-to-first": all(mine in (1, full) for full, mine in axes),
                "repeat": _divides(shape, first),
            }
            if len(shape) > len(first) or not fits[self.broadcast]:
                return None
        return first

    def allows(self, shapes: Sequence[Shape]) -> bool:
        """Whether such operands are sent. Under some rules, bad ones are sent to be refused."""
        if not all(map(self.holds, shapes)):
            return False
        if (result := self.result_shape(shapes)) is None:
            other_ranks = self.broadcast == "same-rank" and _ranks_differ(shapes)
            return self.stretches_any and self.checks_shapes and not other_ranks
        return self.holds(result)


def aligned_at_first_axis(shapes: Sequence[Shape]) -> list[Shape]:
    """With trailing 1s, so that NumPy's rule lines them up as the rule `outer` does."""
    rank = max(map(len, shapes))
    return [shape + (1,) * (rank - len(shape)) for shape in shapes]


def _ranks_differ(shapes: Sequence[Shape]) -> bool:
    return len(set(map(len, shapes))) > 1


def _numpy_shape(shapes: Sequence[Shape]) -> Shape:
    rank = max(map(len, shapes))
    axes = zip(*[(1,) * (rank - len(shape)) + shape for shape in shapes], strict=True)
    return tuple(next((extent for extent in each if extent != 1), 1) for each in axes)


def _divides(shape: Shape, full: Shape) -> bool:
    axes = zip(full[::-1], shape[::-1], strict=False)
    return all(mine == whole or (mine and whole % mine == 0) for whole, mine in axes)


KEYS = tuple(field.name for field in dataclasses.fields(Rules))
STANDARD = Rules()

_NO_NAN = {"nan": "unspecified"}
PRESETS: dict[str, Mapping[str, Any]] = {
    "numpy": {},
    "ggml": {
        "broadcast": "repeat",
        "max_rank": 4,
        "empty_tensors": False,
        "keeps_rank": False,
        "file_byte_order": "native",
    },
    "onnx": {
        "division_by_zero": "unspecified",
        "wide_shifts": False,
        "exports": {"divide": {"op": "truncate_divide"}, "maximum": _NO_NAN, "minimum": _NO_NAN},
    },
}


@dataclass(frozen=True)
class Dialect:
    """Its settings override its preset's, and an export's override both."""

    preset: str = "numpy"
    settings: Settings = ()
    exports: tuple[tuple[str, Settings], ...] = ()

    @functools.cache  # noqa: B019  A run has one dialect.
    def rules(self, export: str) -> Rules:
        preset = dict(PRESETS[self.preset])
        of_export = preset.pop("exports", {}).get(export, {})
        own = dict(dict(self.exports).get(export, ()))
        return Rules(**(preset | of_export | dict(self.settings) | own))

    def renamed(self) -> list[str]:
        """The exports whose op it names."""
        return [name for name, settings in self.exports if "op" in dict(settings)]

    def with_setting(self, key: str, value: Any, export: str = "") -> "Dialect":
        """Raises InputError, which names the likely fix."""
        if key == "preset" and not export:
            return dataclasses.replace(self, preset=_checked(key, one_of(*PRESETS), value))
        owner, _, last = export.rpartition(".")
        if plain_key(last) == "loads_as":  # As in loads_as.float16=float32.
            return self.with_setting("loads_as", {key: value}, owner)
        if key not in KEYS:
            known = [*KEYS, *([] if export else ["preset", "exports"])]
            raise InputError(unknown_key(key, known))
        if key == "op" and not export:
            raise InputError("op belongs to one export, as in --dialect remainder.op=fmod")
        change = {key: _checked(key, _KINDS[key], value)}
        if key == "loads_as":
            change[key] = tuple((dict(self.rules(export).loads_as) | dict(change[key])).items())
        if not export:
            return dataclasses.replace(self, settings=tuple((dict(self.settings) | change).items()))
        exports = dict(self.exports)
        exports[export] = tuple((dict(exports.get(export, ())) | change).items())
        return dataclasses.replace(self, exports=tuple(exports.items()))

    def to_json(self) -> dict[str, Any]:
        """All that is in force, the preset's part included."""
        common = self.rules("")
        names = [*PRESETS[self.preset].get("exports", ()), *dict(self.exports)]
        exports = {name: _changes(self.rules(name), common) for name in names}
        return {"preset": self.preset, **_changes(common, STANDARD), "exports": exports}

    def __str__(self) -> str:
        table = self.to_json()
        preset, exports = table.pop("preset"), table.pop("exports")
        table |= {f"{name}.{k}": v for name, each in exports.items() for k, v in each.items()}
        changes = ", ".join(toml_line(*each) for each in table.items())
        return f"{preset} ({changes})" if changes else preset


def toml_line(key: str, value: Any) -> str:
    if isinstance(value, dict):
        return f"{key} = {{ {', '.join(toml_line(*item) for item in value.items())} }}"
    return f"{key} = {json.dumps(value)}"


def _changes(rules: Rules, base: Rules) -> dict[str, Any]:
    values = vars(rules) | {"loads_as": dict(rules.loads_as)}
    return {key: values[key] for key in KEYS if getattr(rules, key) != getattr(base, key)}


def _checked(key: str, kind: Callable[[Any], Any], value: Any) -> Any:
    try:
        return kind(value)
    except InputError:
        raise  # It is a whole sentence already.
    except ValueError as error:
        raise InputError(f"{key} {error}") from None


def _dtype_names(value: Any) -> tuple[str, ...]:
    names = value.split(",") if isinstance(value, str) else value
    if not isinstance(names, list) or not names or not all(isinstance(n, str) for n in names):
        raise ValueError(f'should be a list such as ["float32", "int8"], not {value!r:.60}')
    known = {dtype.name: dtype.name for dtype in dtypes.BY_CODE.values()}
    if not {name.strip().lower() for name in names} <= known.keys():
        known |= {quant.name.lower(): quant.name for quant in all_quants().values()}
    for name in names:
        if name.strip().lower() not in known:
            raise InputError(f"there is no dtype {name!r}.{suggestion(name, known.values())}")
    return tuple(known[name.strip().lower()] for name in names)


def _widenings(value: Any) -> tuple[tuple[str, str], ...]:
    if not isinstance(value, dict) or not value:
        raise ValueError(f'should be a table such as {{ float16 = "float32" }}, not {value!r:.60}')
    known = {dtype.name: dtype for dtype in dtypes.BY_CODE.values()}
    pairs = [(stored.strip().lower(), str(to).strip().lower()) for stored, to in value.items()]
    for stored, loaded in pairs:
        for name in (stored, loaded):
            if name not in known:
                raise InputError(f"there is no dtype {name!r}.{suggestion(name, known)}")
        if not dtypes.holds_all_of(known[loaded], known[stored]):
            raise InputError(
                f"loads_as is for a loader that widens, and {loaded} cannot hold every {stored}. "
                f"Leave {stored} out with `dtypes`."
            )
    return tuple(pairs)


def _operator(value: Any) -> str:
    if not isinstance(value, str) or value not in all_operators():
        raise InputError(f"there is no op {value!r:.60}.{suggestion(str(value), all_operators())}")
    return value


_KINDS: dict[str, Callable[[Any], Any]] = {
    "broadcast": one_of("numpy", "second-to-first", "repeat", "same-rank", "outer", "none"),
    "strides": BOOLEAN,
    "promotion": one_of("none", "numpy", "torch"),
    "checks_shapes": BOOLEAN,
    "max_rank": whole_number(0),
    "max_elements": whole_number(1),
    "empty_tensors": BOOLEAN,
    "keeps_rank": BOOLEAN,
    "dtypes": _dtype_names,
    "nan": one_of("numpy", "unspecified"),
    "division_by_zero": one_of("numpy", "error", "unspecified", "never"),
    "wide_shifts": BOOLEAN,
    "file_byte_order": one_of("standard", "native"),
    "max_name_bytes": whole_number(1),
    "max_tensors": whole_number(1),
    "max_file_bytes": whole_number(1),
    "loads_as": _widenings,
    "typed_fields": BOOLEAN,
    "listed_weights": BOOLEAN,
    "op": _operator,
}
