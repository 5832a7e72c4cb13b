"""Names the fault of a conversion, from where its wrong inputs lie in the narrower type."""

from collections.abc import Iterator

import numpy as np

from crossrig.cases.compare import float_limits, is_float
from crossrig.core.dtypes import Array, DType
from crossrig.diagnosis import causes
from crossrig.diagnosis.causes import Cause

_NAN_TO_NUMBER = causes.NAN_LOST._replace(
    title="NaN is lost: it is converted to an infinity or a number",
    advice="Test for NaN first. Rounding its bits, or dropping its payload, can leave an infinity.",
)
TIES = Cause(
    "wrong-ties",
    "a value halfway between two results goes to the wrong one",
    "IEEE 754 takes the even one. Adding a half and cutting off takes the larger.",
)
ROUNDED_TWICE = Cause(
    "rounded-twice",
    "a value close to halfway between two results is taken for a tie",
    "Round once, from all the bits: do not go through a third type, or drop the lowest bits first.",
)
OVERFLOW_EDGE = Cause(
    "overflow-edge",
    "values beyond the greatest that the narrower type holds are converted wrongly",
    "They round to that value until half a step above it, and only from there to infinity.",
)
SUBNORMAL_RESULTS = Cause(
    "wrong-subnormals",
    "values below the narrower type's least normal number are converted wrongly",
    "They need the leading 1, a longer shift, and rounding after that shift.",
)


def _steps(sizes: Array, narrow: DType) -> Array:
    """From one of its values to the next, at each of these magnitudes."""
    if not is_float(narrow):
        return np.ones(sizes.shape)
    eps, tiny, _ = float_limits(narrow)
    return np.asarray(np.ldexp(eps, np.frexp(np.maximum(sizes, tiny))[1] - 1))


def conversion_causes(
    given: Array, actual: Array, expected: Array, narrow: DType
) -> Iterator[tuple[Cause, str]]:
    """Takes the wrong elements alone. The first cause that it gives is the one that says most."""
    is_widened = given.dtype == narrow
    exact, got, wanted = (each.astype(np.float64) for each in (given, actual, expected))
    sizes, step = np.abs(exact), _steps(np.abs(exact), narrow)
    _, tiny, most = float_limits(narrow) if is_float(narrow) else (0, 0, np.inf)
    if (got == wanted).all():
        yield causes.ZERO_SIGN, ""
    if (sizes < tiny).all() and (got == 0).all():
        yield causes.FLUSHED, f"Values that are subnormal as {narrow} are flushed."
    if np.isnan(exact).all() and not np.isnan(got).any():
        yield _NAN_TO_NUMBER, ""
    if is_widened and narrow.name == "float16" and (~np.isfinite(exact) | (sizes < tiny)).all():
        yield causes.HALF_DECODED, ""
    if is_widened:
        return
    if (sizes > most).all():
        yield OVERFLOW_EDGE, f"The greatest {narrow} is {most:g}."
    # NaN and overflow often share the fault, as where low bits are simply dropped.
    inside = sizes <= most
    if inside.any() and (np.abs(got - wanted) == step)[inside].all():
        is_tiny = (sizes < tiny).all()
        where = f"Only results that are subnormal as {narrow} are wrong." if is_tiny else ""
        from_tie = np.abs(sizes / step % 1 - 0.5)[inside]
        is_exact = exact.astype(given.dtype) == given  # A float64 cannot hold every int64.
        if (from_tie == 0).all() and is_exact[inside].all():
            yield TIES, where
        if (np.abs(got) < sizes)[inside].all() and from_tie.max() > 0.25:
            yield causes.ROUNDED_TO_ZERO, where
        if from_tie.max() <= 0.25:
            yield ROUNDED_TWICE, where
    if (sizes < tiny).all():
        yield SUBNORMAL_RESULTS, f"The least normal {narrow} is {tiny:g}."
