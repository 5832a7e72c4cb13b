"""Finds out whether a function is a conversion.

A prototype often cannot tell, since half floats travel as `uint16_t`. So the judge is asked about
ordinary numbers, with each integer read as itself and as every float of its width. If an output is
always its input in another type, rounded either way, the function is a conversion.
"""

import math

import numpy as np

from crossrig.cases.compare import float_limits, is_float, is_nan
from crossrig.cases.conversion_values import edge_floats, ties_and_edges
from crossrig.core import dtypes
from crossrig.core.dtypes import Array, DType
from crossrig.subjects.functions.signature import Field
from crossrig.suites.functions.inputs import Inputs
from crossrig.suites.functions.trial import Conversion, Oracle, Trial, TrialResult, shape_of
from crossrig.suites.functions.values import Leaf

_FLOATS_BY_SIZE = {
    1: ("float8_e4m3fn", "float8_e5m2"),
    2: ("float16", "bfloat16"),
    4: ("float32",),
    8: ("float64",),
}
_PROBES = 64
_MOST_ELEMENTS = 1024


def _readings(dtype: DType) -> list[DType]:
    floats = () if is_float(dtype) else _FLOATS_BY_SIZE[dtype.itemsize]
    return [dtype, *map(dtypes.native, floats)]


def _is_plain(field: Field) -> bool:
    return not (field.choices or field.bit_count or field.note == "place")


def _only_input(inputs: Inputs) -> Leaf | None:
    """Whole numbers beside it, such as a rounding mode, do not count."""
    leaves = list(inputs.leaves.values())
    floats = [each for each in leaves if each.is_float]
    found = floats or [each for each in leaves if not each.scalar] or leaves
    return found[0] if len(found) == 1 and _is_plain(found[0].field) else None


def find_conversion(inputs: Inputs, judge: Oracle) -> Conversion | None:
    signature, leaf = inputs.signature, _only_input(inputs)
    sizes = inputs.rules.from_counts(dict.fromkeys(signature.sizes, 2))
    if not leaf or sizes is None or inputs.spec.tolerance:
        return None
    count = math.prod(inputs.shapes(sizes)[leaf.name])
    outputs = [
        name
        for variable in signature.outputs
        for name, field in variable.leaves()
        if _is_plain(field) and not variable.is_struct
        if math.prod((*shape_of(signature, variable, sizes), *field.shape)) == count
    ]
    if not outputs or not 0 < count <= _MOST_ELEMENTS:
        return None
    rng, probes = np.random.default_rng(0), dict[DType, Trial]()
    numbers = np.geomspace(0.07, 100, _PROBES) * np.resize([1, -1], _PROBES)
    for source in _readings(leaf.dtype):
        given = (np.abs(numbers) if source.kind == "u" else numbers).astype(source).view(leaf.dtype)
        given = given[inputs.leaf(leaf.name, sizes).admits(given)]
        if len(np.unique(given)) >= _PROBES // 8:
            probes[source] = inputs.stack(sizes, max(_PROBES // count, 8), {leaf.name: given}, rng)
    for (source, trial), result in zip(probes.items(), judge([*probes.values()]), strict=True):
        given = trial.values[leaf.name].view(source).reshape(-1)
        for name in outputs if result.outputs else ():
            made = (result.outputs or {})[name].reshape(-1)
            for target in _readings(made.dtype):
                if narrow := _rounds_to(given, made.view(target)):
                    found = Conversion(leaf.name, name, source.name, target.name, narrow.name)
                    fixed = _is_fixed_point(inputs, judge, trial, found, made.dtype)
                    return found._replace(is_fixed_point=fixed)
    return None


def _is_fixed_point(
    inputs: Inputs, judge: Oracle, probe: Trial, conversion: Conversion, output: DType
) -> bool:
    """Shifting an integer by 16 bits looks like a conversion between float32 and bfloat16.

    Small negative results would then count as NaNs, which are all alike. But the bits of floats
    travel in unsigned types, and a real conversion keeps every NaN.
    """
    leaf, source = inputs.leaf(conversion.input, probe.sizes), dtypes.native(conversion.source)
    if source == leaf.dtype or dtypes.native(conversion.target) == output:
        return False
    if "i" in (leaf.dtype.kind, output.kind):
        return True
    nans = edge_floats(source)[is_nan(edge_floats(source))].view(leaf.dtype)
    nans = nans[leaf.admits(nans)]
    if not nans.size or inputs.spec.extremes is False:
        return False
    trial = inputs.stack(
        dict(probe.sizes), nans.size, {conversion.input: nans}, np.random.default_rng(0)
    )
    outputs = judge([trial])[0].outputs
    return bool(outputs and not is_nan(outputs[conversion.output].view(conversion.target)).all())


def _rounds_to(given: Array, made: Array) -> DType | None:
    """The type that has `made` next to `given`, if the function does more than copy."""
    source, target = given.dtype, made.dtype
    with np.errstate(all="ignore"):
        exact, got = given.astype(np.float64), made.astype(np.float64)
        if not is_float(target):
            fits = (exact >= 0) | (target.kind == "i")
            near = (np.abs(got - exact) < 1)[fits].all() and exact.max() >= 8
            return target if near and is_float(source) else None
        if source != target and (got == exact).all():
            return source if is_float(source) and source.itemsize < target.itemsize else target
        for size in (size for size in _FLOATS_BY_SIZE if size <= target.itemsize):
            for narrow in map(dtypes.native, reversed(_FLOATS_BY_SIZE[size])):
                on_grid = (got.astype(narrow).astype(np.float64) == got).all()
                near = (np.abs(got - exact) < float_limits(narrow).eps * np.abs(exact)).all()
                # Rounding never moves a value that the type holds. Adding 1 to an integer does.
                held = exact.astype(narrow).astype(np.float64) == exact
                if on_grid and near and (got != exact).any() and (got == exact)[held].all():
                    return narrow
    return None


def seen_as_converted(inputs: Inputs, trial: Trial, result: TrialResult) -> TrialResult:
    """With a converted output as the numbers that it holds."""
    conversion = inputs.conversion
    if not conversion or not result.outputs or not is_float(dtypes.native(conversion.target)):
        return result
    if conversion.is_fixed_point:
        return result
    name, undefined = conversion.output, dict(result.undefined or {})
    made = result.outputs[name].view(conversion.target)
    if inputs.spec.extremes is False:
        given = trial.values[conversion.input].view(conversion.source).reshape(made.shape)
        is_extreme = _is_extreme(given, dtypes.native(conversion.narrow))
        undefined[name] = is_extreme | undefined.get(name, False)
    return result._replace(outputs={**result.outputs, name: made}, undefined=undefined)


def _is_extreme(values: Array, narrow: DType) -> Array:
    _, tiny, most = float_limits(narrow)
    with np.errstate(invalid="ignore"):
        sizes = np.abs(values.astype(np.float64))
    return np.asarray(~((sizes == 0) | ((sizes >= tiny) & (sizes <= most))))


def telling_inputs(conversion: Conversion, rng: np.random.Generator) -> Array:
    """In its source's dtype. C leaves a cast to an integer that cannot hold the value undefined."""
    source, narrow = dtypes.native(conversion.source), dtypes.native(conversion.narrow)
    values = ties_and_edges(source, narrow, rng, whole_numbers=1 << 16)
    if is_float(narrow):
        return values
    wide, limits = values.astype(np.float64), np.iinfo(narrow)
    return values[(wide >= limits.min) & (wide <= limits.max) & (wide < limits.max + 1)]
