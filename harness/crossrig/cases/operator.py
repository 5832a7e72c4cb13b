"""An elementwise op, with the function that gives its right answers."""

import functools
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, get_args

import numpy as np

from crossrig.cases.compare import Tolerance, check_tolerance, is_float
from crossrig.core import plugins
from crossrig.core.dtypes import Array, DType, native
from crossrig.core.errors import InputError

Style = Literal["plain", "divisor", "power", "shift", "compare", "truth"]

_THROUGH_FLOAT32 = tuple(map(native, ("bfloat16", "float8_e4m3fn", "float8_e5m2")))


@dataclass(frozen=True)
class Operator:
    """`name` is the export. `reference` takes arrays, and broadcasts them as NumPy does."""

    name: str
    reference: Callable[..., Any]
    _: KW_ONLY
    arity: int = 2
    """1 or 2; or 3 for a condition and two values, as `where` takes."""
    kinds: str = "bif"
    """What it takes: b for bool, i for integers, f for floats, c for complex numbers."""
    approximate: bool = False
    """True if no standard defines the last bits of its float results, as for `exp`."""
    tolerance: Tolerance | None = None
    """For its float results, where they may stray further than a libm function's."""
    style: Style = "plain"
    """Which operand values make a wrong answer show."""

    def __post_init__(self) -> None:
        needs = {
            "a function as its reference": callable(self.reference),
            "an arity of 1, 2 or 3": self.arity in (1, 2, 3),
            "kinds made of the letters b, i, f and c": self.kinds
            and set(self.kinds) <= set("bifc"),
            f"a style among {', '.join(get_args(Style))}": self.style in get_args(Style),
        }
        if lacking := [what for what, holds in needs.items() if not holds]:
            raise InputError(f"the operator {self.name!r} needs {lacking[0]}")
        if self.tolerance is not None:
            check_tolerance(self.tolerance, f"the operator {self.name!r}")

    @functools.cached_property
    def ufunc(self) -> str:
        """NumPy's name for the reference, or empty if it is not NumPy's."""
        name = getattr(self.reference, "__name__", "")
        return name if vars(np).get(name) is self.reference else ""

    def takes(self, dtype: DType) -> bool:
        return ("f" if is_float(dtype) else dtype.kind.replace("u", "i")) in self.kinds

    def compute(self, operands: Sequence[Array]) -> Array:
        """The right answer. An inexact op is computed in float64, and rounded once."""
        dtype = operands[-1].dtype
        function = self.reference if self.ufunc else self._checked_reference
        with np.errstate(all="ignore"):
            if (self.approximate or self.tolerance) and is_float(dtype):
                result = function(*[each.astype(np.float64) for each in operands]).astype(dtype)
            elif dtype in _THROUGH_FLOAT32 and self.arity < 3:
                # As NumPy does float16, and not as whichever version of ml_dtypes is installed.
                result = function(*[each.astype(np.float32) for each in operands])
                result = result.astype(dtype) if result.dtype == np.float32 else result
            else:
                result = function(*operands)
        return np.asarray(result)

    def _checked_reference(self, *operands: Array) -> Array:
        """A fault in a plugin's reference must not be blamed on the subject."""
        given = " and ".join(f"{each.dtype}{list(each.shape)}" for each in operands)
        try:
            result = np.asarray(self.reference(*operands))
        except Exception as error:
            raise InputError(f"the reference of {self.name} fails on {given}: {error!r}") from None
        if result.shape != np.broadcast(*operands).shape or result.dtype.kind in "OUS":
            raise InputError(
                f"the reference of {self.name} gives {result.dtype}{list(result.shape)} for "
                f"{given}. It must give a number for each element."
            )
        return result


def broadcasts(shapes: Iterable[tuple[int, ...]]) -> bool:
    axes = itertools.zip_longest(*[shape[::-1] for shape in shapes], fillvalue=1)
    return all(len({1, *extents}) <= 2 for extents in axes)


def all_operators() -> Mapping[str, Operator]:
    return plugins.registered("crossrig_operators", Operator)
