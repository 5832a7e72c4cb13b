"""Inputs for a model that comes with none."""

import math
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from crossrig.cases.compare import is_float
from crossrig.cases.suite import Job
from crossrig.core.dtypes import Array, DType
from crossrig.suites.models.trial import JudgeRefusal

Arrays = dict[str, Array]
Run = Callable[[Mapping[str, Array]], Arrays]

_SIZES = {"default": (2, 5), "long": (2, 3, 5, 8, 17, 32)}
_FALLBACK_SIZES = (3, 4, 6, 8, 12, 16, 32, 64, 224)
_MOST_SIZINGS = 8
_MOST_ELEMENTS = 1 << 27


@dataclass(frozen=True)
class InputSpec:
    dtype: DType
    dims: tuple[Hashable, ...] | None = None
    """Whatever is not an int stands for a dynamic dimension. None if the rank is open too."""
    bounds: tuple[float, float] | None = None
    """The least and the most that a value may be."""


@dataclass(frozen=True)
class ModelSignature:
    inputs: Mapping[str, InputSpec]
    sizes: frozenset[int] = frozenset()
    """The model's static dimensions, which a dynamic one may have to match."""
    small_positives: bool = False
    """Whether other values would give results that are not defined."""


class _Range(NamedTuple):
    positive: bool
    low: int
    high: int


# Tried in turn until the judge's outputs are all finite, since NaN matching NaN proves little.
_RANGES = (_Range(False, -50, 50), _Range(True, 1, 4), _Range(True, 0, 1), _Range(True, 1, 1))


def _values(
    rng: np.random.Generator, name: str, spec: InputSpec, shape: list[int], within: _Range
) -> Array:
    array: Array
    if spec.bounds and is_float(spec.dtype):
        array = rng.uniform(*spec.bounds, shape)
    elif spec.bounds:
        least, most = math.ceil(spec.bounds[0]), math.floor(spec.bounds[1])
        array = rng.integers(least, max(least, most) + 1, shape)
    elif spec.dtype.kind == "b" or "mask" in name.lower():
        array = np.asarray(rng.random(shape) < 0.75)
        if array.ndim:
            array[..., :1] = True
    elif is_float(spec.dtype) or spec.dtype.kind == "c":
        array = rng.uniform(0.25, 1.5, shape) if within.positive else rng.standard_normal(shape)
    else:
        low = max(within.low, 0) if spec.dtype.kind == "u" else within.low
        array = rng.integers(low, within.high, shape, endpoint=True)
        if within.high > 1:
            array = np.where(array == 0, 1, array)  # It may be a divisor.
    return np.asarray(array).astype(spec.dtype)


def _sizings(signature: ModelSignature, profile: str) -> Iterator[tuple[bool, dict[Hashable, int]]]:
    """Sizes for the dynamic dimensions, each with whether it is only a fallback."""
    dims = [dim for spec in signature.inputs.values() for dim in spec.dims or ()]
    free = list(dict.fromkeys(dim for dim in dims if not isinstance(dim, int)))
    yield False, dict.fromkeys(free, 1)
    for size in _SIZES[profile]:
        yield False, dict.fromkeys(free, size)
    # Unequal sizes show axes that are mixed up, and a 1 among them shows broadcasting.
    yield False, {dim: 3 + i % 6 for i, dim in enumerate(free)}
    for single in free[:_MOST_SIZINGS] if len(free) > 1 else ():
        yield False, {dim: 1 if dim == single else 4 for dim in free}
    static = signature.sizes.union(dim for dim in dims if isinstance(dim, int))
    for size in (*sorted(size for size in static if 0 < size <= 64), *_FALLBACK_SIZES):
        # The first is likely the batch, which need not grow with an image's sides.
        large = size >= 32 and size not in static and len(free) > 1
        yield True, dict.fromkeys(free, size) | dict.fromkeys(free[:large], 1)


def seeded_run(
    signature: ModelSignature, run: Run, sizes: Mapping[Hashable, int], rng: np.random.Generator
) -> tuple[Arrays, Arrays]:
    """Inputs of these sizes, with the judge's outputs. Raises JudgeRefusal if none suit it."""
    usable, refusal = [], JudgeRefusal()
    for within in _RANGES[1:] if signature.small_positives else _RANGES:
        inputs = {}
        for name, spec in signature.inputs.items():
            dims = (2, 3) if spec.dims is None else spec.dims
            shape = [dim if isinstance(dim, int) else sizes[dim] for dim in dims]
            if math.prod(shape) > _MOST_ELEMENTS:
                raise JudgeRefusal(f"input {name!r} would have over {_MOST_ELEMENTS:,} elements")
            inputs[name] = _values(rng, name, spec, shape, within)
        try:
            outputs = run(inputs)
        except JudgeRefusal as error:
            refusal = error
            continue
        if not any(array.size for array in outputs.values()):
            usable.append((inputs, outputs))
        elif all(np.isfinite(array).all() for array in outputs.values()):
            return inputs, outputs
        elif all(np.isnan(array).all() for array in outputs.values()):
            refusal = JudgeRefusal("every output is NaN")
        else:
            usable.append((inputs, outputs))
    if not usable:
        raise refusal
    return usable[0]


def other_values(
    signature: ModelSignature, run: Run, inputs: Mapping[str, Array], job: Job, draw: int
) -> tuple[Arrays, Arrays] | None:
    """Inputs of the same shapes, with the judge's outputs. None if this draw gave no new ones."""
    shaped = {n: replace(spec, dims=inputs[n].shape) for n, spec in signature.inputs.items()}
    rng = np.random.default_rng([job.seed % 2**64, 1 + draw])
    try:
        others, outputs = seeded_run(replace(signature, inputs=shaped), run, {}, rng)
    except JudgeRefusal:
        return None
    return (
        None if all(np.array_equal(x, inputs[n]) for n, x in others.items()) else (others, outputs)
    )


def seeded_runs(signature: ModelSignature, run: Run, job: Job) -> list[tuple[Arrays, Arrays]]:
    """Inputs, each with the judge's outputs. Raises JudgeRefusal if there are none.

    Sizes that the judge refuses are left out: a model may tie its dimensions in any way.
    """
    rng = np.random.default_rng(job.seed % 2**64)
    found: list[tuple[Arrays, Arrays]] = []
    tried: list[dict[Hashable, int]] = []
    refusal = JudgeRefusal()
    for fallback, sizes in _sizings(signature, job.profile):
        if sizes in tried or (fallback and len(found) >= 3):
            continue
        tried.append(sizes)
        try:
            found.append(seeded_run(signature, run, sizes, rng))
        except JudgeRefusal as error:
            refusal = error
    if not found:
        raise refusal
    return found
