"""The values at which a conversion from one dtype to another goes wrong."""

import math
from collections.abc import Iterator

import numpy as np

from crossrig.cases.compare import bits, float_limits, is_float
from crossrig.core.dtypes import Array, DType


def _digits(dtype: DType) -> int:
    return 1 - round(math.log2(float_limits(dtype).eps))


def _grid(dtype: DType, rng: np.random.Generator) -> Array:
    """Its finite values from 0 up: all of them, or if it is wide some with each exponent."""
    unsigned, fraction_bits = np.dtype(f"u{dtype.itemsize}"), _digits(dtype) - 1
    if dtype.itemsize <= 2:
        patterns = np.arange(1 << 8 * dtype.itemsize - 1, dtype=unsigned)
    else:
        top = (1 << fraction_bits) - 1
        fractions = np.array([0, 1, 2, top - 1, top, *rng.integers(top, size=11)], unsigned)
        exponents = np.arange(1 << 8 * dtype.itemsize - 1 - fraction_bits, dtype=unsigned)
        patterns = (exponents[:, None] << fraction_bits | fractions).reshape(-1)
    return patterns.view(dtype)[np.isfinite(patterns.view(dtype))]


def edge_floats(dtype: DType) -> Array:
    """Infinity, a NaN with each bit of payload alone, and both ends of every exponent."""
    unsigned, fraction_bits = np.dtype(f"u{dtype.itemsize}"), _digits(dtype) - 1
    starts = np.arange(1 << 8 * dtype.itemsize - 1 - fraction_bits, dtype=unsigned) << fraction_bits
    payloads = np.array([*(1 << at for at in range(fraction_bits)), 2**fraction_bits - 1], unsigned)
    return np.concatenate([starts, starts[1:] - 1, payloads, starts[-1] | payloads]).view(dtype)


def _beside(ties: Array, spare_bits: int, rng: np.random.Generator) -> Iterator[Array]:
    """The floats next to each tie, and one with a single lower bit more, as sticky bits go."""
    raw = bits(ties[ties > 0])
    one_bit = (1 << rng.integers(max(spare_bits - 1, 1), size=raw.size)).astype(raw.dtype)
    yield from (each.view(ties.dtype) for each in (raw - 1, raw + 1, raw + one_bit))


def _from_floats(source: DType, narrow: DType, rng: np.random.Generator, count: int) -> Array:
    if is_float(narrow):
        grid = _grid(narrow, rng)
        exact = grid.astype(np.float64)
        gaps = (bits(grid) + 1).view(narrow).astype(np.float64) - exact
        below = exact - (np.maximum(bits(grid), 1) - 1).view(narrow).astype(np.float64)
        ties = exact + np.where(np.isfinite(gaps), gaps, below) / 2
        spare_bits, edges = _digits(source) - _digits(narrow), edge_floats(source)
    else:
        powers = 2.0 ** np.arange(8 * narrow.itemsize + 1)[:, None] + np.arange(-3, 3)
        exact = np.abs(np.append(np.arange(min(256**narrow.itemsize, count)), powers))
        ties, spare_bits = exact + 0.5, 4
        edges = np.concatenate([*_beside(powers.astype(source).reshape(-1), 1, rng)])
    ties, exact = ties.astype(source), exact.astype(source)
    rest = np.concatenate([exact, *_beside(ties, spare_bits, rng)])
    rest = np.where(rng.random(rest.size) < 0.5, rest, -rest)
    return np.concatenate([edges, -edges, ties, -ties, rest])


def _from_integers(source: DType, narrow: DType, rng: np.random.Generator) -> Array:
    digits, limits, found = _digits(narrow), np.iinfo(source), set[int]()
    least = 1 << digits - 1
    leading = [least, least + 1, 2 * least - 2, 2 * least - 1, *rng.integers(least, 2 * least, 28)]
    for shift in range(1, limits.bits - digits + 1):
        for tie in ((int(each) << shift) + (1 << shift - 1) for each in leading):
            found |= {tie - 1, tie, tie + 1, tie + (1 << int(rng.integers(shift)) >> 1)}
    found |= {(1 << power) + step for power in range(limits.bits + 1) for step in (-1, 0, 1)}
    both = sorted(found | {-each for each in found})
    return np.array([each for each in both if limits.min <= each <= limits.max], source)


@np.errstate(all="ignore")
def ties_and_edges(
    source: DType, narrow: DType, rng: np.random.Generator, whole_numbers: int = 16
) -> Array:
    """`narrow` is the dtype to whose values it rounds. One of the two is a float.

    For an integer dtype, it has the ties of the first `whole_numbers`, and those by powers of two.
    """
    if is_float(source):
        return _from_floats(source, narrow, rng, whole_numbers)
    return _from_integers(source, narrow, rng)
