"""Python references, and the arrays that Python code sees in place of leaves."""

import functools
import importlib
import importlib.util
import inspect
import operator
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from crossrig.cases.compare import is_float
from crossrig.core import dtypes
from crossrig.core.dtypes import Array
from crossrig.core.errors import InputError, describe_error
from crossrig.subjects.functions.signature import RETURNED, Field, Signature, Variable
from crossrig.subjects.functions.spec import FunctionSpec
from crossrig.suites.functions import places
from crossrig.suites.functions.calling import Result, Trial, Values, shape_of
from crossrig.suites.functions.inputs import EXTREME

Reference = Callable[..., Any]


@functools.cache
def _module(place: str) -> Any:
    if not place.endswith(".py"):
        return importlib.import_module(place)
    found = importlib.util.spec_from_file_location(f"crossrig_reference_{Path(place).stem}", place)
    assert found
    assert found.loader
    sys.modules[found.name] = module = importlib.util.module_from_spec(found)
    found.loader.exec_module(module)
    return module


def load_reference(spec: FunctionSpec) -> Reference | None:
    if not (python := spec.python_reference):
        return spec.given_reference
    try:
        reference: Reference = operator.attrgetter(python[1])(_module(python[0]))
        if not callable(reference):
            raise TypeError(f"{python[1]} is not a function")
    except (Exception, SystemExit) as error:
        raise InputError(f"cannot load the reference {spec.reference}: {error}") from None
    return reference


def _shown(values: Array, field: Field) -> Array:
    values = np.array(values, field.dtype, order="C")
    if field.note == "complex":
        return values.view(f"c{2 * values.itemsize}")[..., 0]
    return values.view(np.uint16) if field.note == "bits" else values


def to_python(variable: Variable, values: Values) -> Any:
    """An array, with a struct's fields by name. What has no extents is a NumPy scalar."""
    parts = {field.path: _shown(values[name], field) for name, field in variable.leaves()}
    if "" in parts:
        return parts[""][()]
    rank = len(variable.extents)
    kinds = [(path, part.dtype, part.shape[rank:]) for path, part in parts.items()]
    whole = np.zeros(next(iter(parts.values())).shape[:rank], kinds)
    for path, part in parts.items():
        whole[path] = part
    return whole[()]


def from_python(variable: Variable, value: Any, shape: tuple[int, ...]) -> tuple[Values, Values]:
    """The leaves, and marks on the elements that are masked or that their type cannot hold."""
    values, unfit = {}, {}
    for name, field in variable.leaves():
        part = value[field.path] if field.path else value
        dtype, whole = dtypes.native(field.dtype), (*shape, *field.shape)
        given, masked = np.asarray(np.ma.getdata(part)), np.ma.getmaskarray(part)
        if part is None or given.dtype.kind in "USM":
            raise ValueError(f"{name} is {part!r:.40}, not a number")
        if field.note == "complex":
            given, masked = np.stack([given.real, given.imag], -1), np.stack([masked] * 2, -1)
        elif field.note == "bits" and given.dtype.kind in "iu":
            given = given.astype(np.uint16).view(dtype)
        if given.size != np.prod(whole) or (given.ndim == len(whole) and given.shape != whole):
            raise ValueError(f"{name} has the shape {given.shape}, not {whole}")
        given, masked = given.reshape(whole), masked.reshape(whole)
        if not is_float(dtype) and given.dtype != dtype and given.dtype.kind != "b":
            limits = np.iinfo(dtype)
            if given.dtype.kind == "O":
                wrapped = np.array([int(x) % 2**64 for x in given.flat], np.uint64).reshape(whole)
            else:
                wrapped = given
            # An unsigned sum wraps in C. A signed one that overflows is undefined.
            wraps = dtype.kind == "u" and given.dtype.kind in "iuO"
            same_bits = given.dtype.kind in "iu" and given.itemsize == dtype.itemsize == 1
            if not wraps and not same_bits:
                masked = masked | ~np.asarray((given >= limits.min) & (given <= limits.max), bool)
            given = wrapped
        values[name], unfit[name] = given.astype(dtype), masked
    return values, unfit


class PythonReference:
    """An `Oracle`."""

    def __init__(self, spec: FunctionSpec, signature: Signature, function: Reference) -> None:
        self._spec, self._signature, self._function = spec, signature, function
        inputs = [each.name for each in signature.inputs]
        offered = [*inputs, *signature.sizes, *signature.constants]
        try:
            parameters = list(inspect.signature(function).parameters.values())
        except (TypeError, ValueError):
            parameters = []
        named = [each for each in parameters if each.kind != each.POSITIONAL_ONLY]
        self._by_position = isinstance(function, np.ufunc) or not named or named != parameters
        self._names = inputs if self._by_position else [x.name for x in named if x.name in offered]
        if not self._by_position and any(each.kind == each.VAR_KEYWORD for each in named):
            self._names = offered
        for each in () if self._by_position else named:
            required = each.default is each.empty and "VAR" not in each.kind.name
            if required and each.name not in offered:
                raise InputError(
                    f"the reference of {spec.name} takes {each.name!r}, but the call's inputs and "
                    f"sizes are {', '.join(offered)}. To make an output an input too, write "
                    f"inout({each.name}[...])."
                )

    def __call__(self, trials: Sequence[Trial]) -> list[Result]:
        with warnings.catch_warnings(action="ignore"):
            return list(map(self._answer, trials))

    def _answer(self, trial: Trial) -> Result:
        known: dict[str, Any] = {**self._signature.constants, **trial.sizes}
        for variable in self._signature.inputs:
            value = to_python(variable, trial.values)
            known[variable.name] = int(value) if isinstance(value, np.integer) else value
        arguments, raised = {name: known[name] for name in self._names}, set[str]()
        try:
            with np.errstate(all="call", call=lambda kind, _: raised.add(kind)):
                if self._by_position:
                    returned = self._function(*arguments.values())
                else:
                    returned = self._function(**arguments)
            with np.errstate(all="ignore"):
                return self._result(trial, returned, raised)
        except Exception as error:
            # As with the maximum of nothing, or a Python int too large for an array.
            if not all(trial.sizes.values()) or trial.category in EXTREME:
                return Result(None)
            if not trial.id or isinstance(error, ArithmeticError):
                return Result(None)
            raise InputError(
                f"the reference of {self._spec.name} fails on {trial.id}: {describe_error(error)}"
            ) from None

    def _result(self, trial: Trial, returned: Any, raised: set[str]) -> Result:
        outputs = self._signature.outputs
        returned = returned if isinstance(returned, tuple) else (returned,)
        left_out = self._signature.returns_pointer and len(returned) == len(outputs) - 1
        if left_out:  # Devices are then compared on it.
            returned = np.ma.masked, *returned
        elif self._signature.returns_pointer and returned and returned[0] is not np.ma.masked:
            returned = places.from_python(returned[0], self._signature), *returned[1:]
        if len(returned) != len(outputs):
            raise ValueError(f"it should return {', '.join(each.name for each in outputs)}")
        values, undefined = dict[str, Array](), dict[str, Array]()
        masked = set[str]()
        for variable, value in zip(outputs, returned, strict=True):
            shape = shape_of(self._signature, variable, trial.sizes)
            leaves, unfit = from_python(variable, value, shape)
            values |= leaves
            undefined |= unfit
            for name, field in variable.leaves():
                if isinstance(value[field.path] if field.path else value, np.ma.MaskedArray):
                    masked.add(name)
        if "invalid value" in raised:  # A NaN or an infinity may have been cast to an integer.
            undefined |= {
                k: np.ones(v.shape, bool) for k, v in values.items() if v.dtype.kind in "iu"
            }
        out_of_range = not raised.isdisjoint(["overflow", "underflow"])
        return Result(values, out_of_range, None, undefined, frozenset(masked))


def python_outputs(signature: Signature, values: Mapping[str, Array]) -> Any:
    """As a reference would return them. A returned pointer is left out, unless it is alone."""
    outputs = signature.outputs
    if signature.returns_pointer:
        if len(outputs) == 1:
            return places.to_python(int(values[RETURNED]), signature)
        outputs = outputs[1:]
    found = tuple(to_python(each, values) for each in outputs)
    return found[0] if len(found) == 1 else found
