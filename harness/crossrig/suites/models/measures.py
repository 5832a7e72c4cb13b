"""The measures that a user may state in place of a tolerance. Each takes the last axis as a row."""

import numpy as np

from crossrig.cases.compare import Mismatch, compare_layout, is_float, widened
from crossrig.core.dtypes import Array


def holds_scores(output: Array) -> bool:
    """Wider integers are labels and indices, for which nearness means nothing."""
    is_narrow = output.dtype.kind in "iu" and output.itemsize <= 2
    return output.size > 0 and (is_narrow or is_float(output.dtype))


def applies(expected: Array, cosine: float | None, top_k: int | None) -> bool:
    """False where any answer would pass, or where the values are labels and not scores."""
    if cosine is None and top_k is None:
        return False
    if not holds_scores(expected) or not expected.ndim or np.isnan(_rows(expected)).any():
        return False
    if cosine is not None:
        return bool(expected.shape[-1] > 1)
    return top_k is not None and expected.shape[-1] > top_k


def compare_rows(
    actual: Array, expected: Array, cosine: float | None, top_k: int | None, name: str
) -> Mismatch | None:
    if mismatch := compare_layout(actual, expected, name):
        return mismatch
    got, wanted = _rows(actual), _rows(expected)
    finite = np.isfinite(wanted)
    # An infinity, as in a masked score, must be the same one.
    wrong = np.where(finite, ~np.isfinite(got), got != wanted).any(axis=1)
    problem = "NaNs or infinities that differ from the expected ones"
    if not wrong.any() and cosine is not None:
        similarity = _cosines(np.where(finite, got, 0), np.where(finite, wanted, 0))
        wrong = similarity < cosine
        problem = f"a cosine similarity under {cosine}, down to {similarity.min():.7f}"
    if not wrong.any() and top_k is not None and top_k < wanted.shape[1]:
        wrong = _misses_top(got, wanted, top_k)
        problem = f"other places for the top {top_k} values"
    if not wrong.any():
        return None
    text = f"tensor {name!r} has, in {wrong.sum()} of {wrong.size} rows, {problem}"
    marked = np.repeat(wrong, wanted.shape[1]).reshape(expected.shape) & (actual != expected)
    return Mismatch("values", text, name, expected, actual, marked)


def _rows(array: Array) -> Array:
    return widened(array).reshape(-1, array.shape[-1])


def _cosines(got: Array, wanted: Array) -> Array:
    """Two rows of zeros are alike, and a row of zeros is unlike any other."""
    lengths = np.linalg.norm(got, axis=1) * np.linalg.norm(wanted, axis=1)
    with np.errstate(all="ignore"):
        cosines = np.nan_to_num((got * wanted).sum(axis=1) / lengths, posinf=0)
    return np.where((got == wanted).all(axis=1), 1.0, cosines)


def _misses_top(got: Array, wanted: Array, count: int) -> Array:
    """Among expected values that are equal, any may be chosen."""
    chosen = np.argsort(-got, axis=1, kind="stable")[:, :count]
    found = np.sort(np.take_along_axis(wanted, chosen, axis=1), axis=1)
    return np.asarray((found != np.sort(wanted, axis=1)[:, -count:]).any(axis=1))
