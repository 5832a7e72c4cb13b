"""What wrong elements, or failing cases, have in common. It says where, when nothing says how."""

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from crossrig.diagnosis import causes
from crossrig.diagnosis.causes import Cause
from crossrig.diagnosis.observation import Observation
from crossrig.dtypes import Array
from crossrig.judging.case import Case
from crossrig.judging.compare import bits, is_float, is_nan

_DIVISIONS = ("floor_divide", "remainder", "fmod")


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
                return f"Only the last n % {width} elements of {whole} are wrong."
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


def undefined_cause(observations: Sequence[Observation]) -> Cause | None:
    """One that arises at every wrong element. Its result may be anything, so none is predicted."""
    for cause in undefined_in_c(observations[0].op, observations[0].operands):
        beyond = (
            seen.wrong & ~undefined_in_c(seen.op, seen.operands)[cause] for seen in observations
        )
        if not any(each.any() for each in beyond):
            return cause
    return None


def place_patterns(observations: Sequence[Observation]) -> Iterator[tuple[Cause, str]]:
    """The descriptions that hold for every wrong element, most telling first."""
    if text := _index_width(observations):
        yield causes.INDEX_WIDTH, text
    if text := _tail(observations):
        yield causes.TAIL, text
    many = any(np.count_nonzero(seen.wrong) >= 8 for seen in observations)
    if (
        many
        and observations[0].expected.dtype.kind != "b"
        and all(map(_zeros_to_the_end, observations))
    ):
        yield causes.LEFT_ZERO, ""
    if all(_beside_nan(seen) for seen in observations):
        yield causes.UNKNOWN, "Every wrong element has a NaN operand."


def _beside_nan(seen: Observation) -> bool:
    left = seen.wrong
    for operand in seen.operands:
        if is_float(operand.dtype):
            left = left & ~is_nan(operand)
    return not left.any()


Source = Mapping[str, Array]

_FEATURES: dict[str, Callable[[Source], bool]] = {
    "no tensors": lambda source: not source,
    "an empty name": lambda source: "" in source,
    "an empty tensor": lambda source: any(each.size == 0 for each in source.values()),
    "a tensor of rank 0": lambda source: any(each.ndim == 0 for each in source.values()),
    "a name that is not ASCII": lambda source: not "".join(source).isascii(),
    "a long name": lambda source: any(len(name.encode(errors="replace")) > 30 for name in source),
    "a tensor of one element": lambda source: any(each.size == 1 for each in source.values()),
}


def features(case: Case) -> list[str]:
    """What it has that most cases lack, most telling first."""
    if case.source is None:
        return []
    rank = max((each.ndim for each in case.source.values()), default=0)
    found = [feature for feature, holds in _FEATURES.items() if holds(case.source)]
    return found + [f"rank {least} or more" for least in range(min(rank, 8), 3, -1)]
