"""When no cause fits, describes which elements are wrong."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from crossrig.cases.compare import bits, float_limits, is_float, is_nan
from crossrig.core.dtypes import Array
from crossrig.diagnosis import causes
from crossrig.diagnosis.causes import Cause, Observation

_DIVISIONS = ("floor_divide", "remainder", "fmod")
_COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")
_SPECIAL_OPERANDS: dict[str, Callable[[Array], Array]] = {
    "a NaN operand": is_nan,
    "an operand of zero": lambda operand: operand == 0,
    "an infinite or NaN operand": lambda operand: ~np.isfinite(operand),
}


def undefined_in_c(op: str, operands: Sequence[Array]) -> dict[Cause, Array]:
    """For each thing that C leaves undefined in this op, the elements where it arises."""
    if len(operands) != 2 or operands[0].dtype.kind not in "biu":
        return {}
    a, b = operands
    if op.endswith("_shift"):
        return {causes.WIDE_SHIFT: np.asarray((b < 0) | (b >= 8 * b.itemsize))}
    found = {causes.ZERO_DIVISOR: np.asarray(b == 0)} if op in _DIVISIONS else {}
    if found and a.dtype.kind == "i":
        found[causes.DIVISION_OVERFLOW] = np.asarray((a == np.iinfo(a.dtype).min) & (b == -1))
    return found


def _tail(observations: Sequence[Observation]) -> str | None:
    for by_row, whole in ((False, "the output"), (True, "a row")):
        # Each loop's length, and the first place in it that is ever wrong.
        loops = set()
        for seen in observations:
            length = seen.wrong.shape[-1] if by_row and seen.wrong.ndim else seen.wrong.size
            loops.add((length, int(seen.wrong.reshape(-1, length).any(axis=0).argmax())))
        for width in (2, 4, 8, 16, 32, 64):
            into_tail = [(length, first - length // width * width) for length, first in loops]
            # A short loop is all tail, and any fault near the end lies in some tail.
            telling = {
                n for n, into in into_tail if n > width and into <= 1 and n % width >= width / 2
            }
            if len(telling) >= 2 and all(into >= 0 for _, into in into_tail):
                if width == 2:  # Any wider loop that loses one element looks the same.
                    return f"Only the last element of {whole} is wrong, at odd lengths."
                return f"Only the last n % {width} elements of {whole} are wrong."
    return None


def _lanes_left_zero(observations: Sequence[Observation]) -> str | None:
    if any(bits(seen.actual)[seen.wrong].view(np.uint8).any() for seen in observations):
        return None
    for width in (2, 4, 8, 16, 32, 64):
        lost, kept = np.zeros(width, int), np.zeros(width, int)
        for seen in observations:
            whole = seen.wrong.size // width * width
            wrong, visible = (
                x.ravel()[:whole].reshape(-1, width) for x in (seen.wrong, seen.expected != 0)
            )
            lost, kept = lost + wrong.sum(axis=0), kept + (visible & ~wrong).sum(axis=0)
        lanes = np.flatnonzero(lost).tolist()
        # In a lane that is lost, only the loop's tail is ever right.
        if 0 < len(lanes) < width and all(lost[lane] >= max(8, 4 * kept[lane]) for lane in lanes):
            in_a_row = lanes == list(range(lanes[0], lanes[-1] + 1))
            named = f"{lanes[0]} to {lanes[-1]}" if in_a_row else ", ".join(map(str, lanes))
            which = f"lanes {named}" if lanes[1:] else f"lane {lanes[0]}"
            return f"The zeros are in {which} of each whole vector of {width}."
    return None


def _index_width(observations: Sequence[Observation]) -> str | None:
    first = min(int(seen.wrong.argmax()) for seen in observations)
    for width in (16, 15, 8):
        dense = any(seen.wrong.ravel()[2**width :][:32].sum() > 4 for seen in observations)
        if 2**width <= first < 2**width + 16 and dense:
            return (
                f"Elements are right up to index {2**width - 1}, the most that {width} bits hold."
            )
    return None


def _zeros_to_the_end(seen: Observation) -> bool:
    rest = bits(seen.actual).ravel()[int(seen.wrong.argmax()) :]
    return not rest.view(np.uint8).any()


def _lost_numbers(seen: Observation) -> int:
    """Not NaNs or signs of zero, which a shortcut for `x * 0` loses too."""
    lost = seen.expected[seen.wrong]
    return int(np.count_nonzero((lost != 0) & ~is_nan(lost)))


def _with_operand(seen: Observation, test: Callable[[Array], Array]) -> Array:
    """Marks the elements for which some float operand passes the test."""
    found = np.zeros(seen.wrong.shape, bool)
    for operand in seen.operands:
        if is_float(operand.dtype):
            found |= test(operand)
    return found


@np.errstate(invalid="ignore")
def _half_as_ordinary(seen: Observation) -> Array:
    """Marks what float16's exponents of 0 and 31 give, if they are taken like any other."""
    wanted, got = (np.abs(each.astype(np.float64)) for each in (seen.expected, seen.actual))
    small = (wanted < 2.0**-14) & (got == 2.0**-15 + wanted / 2)
    huge = (np.isinf(wanted) & (got == 2.0**16)) | (np.isnan(wanted) & (got // 2**16 == 1))
    return np.asarray(small | huge)


def _rare_events(seen: Observation) -> dict[Cause, Array]:
    """For each cause that takes special values, the elements that it could account for."""
    found = undefined_in_c(seen.op, seen.operands)
    if is_float(seen.expected.dtype):
        found[causes.ZERO_SIGN] = np.asarray((seen.expected == 0) & (seen.actual == 0))
    if is_float(seen.expected.dtype) and seen.op in ("maximum", "fmax"):
        tiny = float_limits(seen.expected.dtype).tiny
        found[causes.MAX_FROM_TINY] = np.asarray((seen.expected < tiny) & (seen.actual == tiny))
    widens_half = seen.op == "astype" and seen.operands[0].dtype == np.float16
    if seen.expected.dtype.name in ("float32", "float64") and (widens_half or not seen.operands):
        found[causes.HALF_DECODED] = _half_as_ordinary(seen)
    if seen.op in ("fmax", "fmin"):
        found[causes.NAN_KEPT] = _with_operand(seen, is_nan) & is_nan(seen.actual)
    if seen.op in ("copysign", "signbit"):
        only_sign = seen.op == "signbit" or seen.actual == -seen.expected
        found[causes.NAN_SIGN] = is_nan(seen.operands[-1]) & only_sign
    if seen.op in _COMPARISONS:
        found[causes.NAN_COMPARED] = _with_operand(seen, is_nan) & (bits(seen.actual) <= 1)
    return found


def rare_cause(observations: Sequence[Observation]) -> Cause | None:
    """One that arises at every wrong element, which is evidence enough with nothing predicted."""
    for cause in _rare_events(observations[0]):
        others = (seen.wrong & ~_rare_events(seen).get(cause, np.False_) for seen in observations)
        if not any(each.any() for each in others):
            return cause
    return None


def place_patterns(observations: Sequence[Observation]) -> Iterator[tuple[Cause, str]]:
    """The descriptions that hold for every wrong element, most telling first."""
    if observations[0].expected.dtype.kind != "b" and (text := _lanes_left_zero(observations)):
        yield causes.LANES_ZERO, text
    if text := _index_width(observations):
        yield causes.INDEX_WIDTH, text
    if text := _tail(observations):
        yield causes.TAIL, text
    many = any(_lost_numbers(seen) >= 8 for seen in observations)
    if (
        many
        and observations[0].expected.dtype.kind != "b"
        and all(map(_zeros_to_the_end, observations))
    ):
        yield causes.LEFT_ZERO, ""
    for what, test in _SPECIAL_OPERANDS.items():
        if not any((seen.wrong & ~_with_operand(seen, test)).any() for seen in observations):
            yield causes.UNKNOWN, f"Every wrong element has {what}."
            break
