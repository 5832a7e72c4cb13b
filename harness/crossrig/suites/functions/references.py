"""Python references, and the arrays that Python code sees in place of leaves."""

import inspect
import operator
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from crossrig.cases.compare import is_float
from crossrig.core import dtypes
from crossrig.core.dtypes import Array
from crossrig.core.errors import InputError, describe_error
from crossrig.core.python_files import load_module
from crossrig.subjects.functions.signature import RETURNED, Field, Signature, Variable
from crossrig.subjects.functions.spec import FunctionSpec
from crossrig.suites.functions import places
from crossrig.suites.functions.inputs import EXTREME
from crossrig.suites.functions.trial import Conversion, Trial, TrialResult, Values, shape_of

Reference = Callable[..., Any]


def load_reference(spec: FunctionSpec) -> Reference | None:
    if not (python := spec.python_reference):
        return spec.given_reference
    try:
        reference: Reference = operator.attrgetter(python[1])(load_module(python[0]))
        if not callable(reference):
            raise TypeError(f"{python[1]} is not a function")
    except (Exception, SystemExit) as error:
        raise InputError(f"cannot load the reference {spec.reference}: {error}") from None
    return reference


def _shown(values: Array, field: Field) -> Array:
    values = np.array(values, field.dtype, order="C")
    if field.note == "complex":
        return values.view(f"c{2 * values.itemsize}")[..., 0]
    return values.view(field.shown or values.dtype)


def to_python(variable: Variable, values: Values, stacked: int = 0) -> Any:
    """An array, with a struct's fields by name. What has no extents is a NumPy scalar."""
    parts = {field.path: _shown(values[name], field) for name, field in variable.leaves()}
    if "" in parts:
        return parts[""][()]
    rank = len(variable.extents) + stacked
    kinds = [(path, part.dtype, part.shape[rank:]) for path, part in parts.items()]
    whole = np.zeros(next(iter(parts.values())).shape[:rank], kinds)
    for path, part in parts.items():
        whole[path] = part
    return whole[()]


def _in_bit_field(values: Array, count: int) -> tuple[Array, Array]:
    """An unsigned one wraps round. For a signed one, it marks the values that do not fit."""
    if values.dtype.kind == "u":
        return np.asarray(values & (1 << count) - 1), np.zeros(values.shape, bool)
    return values, np.asarray((values >> count - 1 != 0) & (values >> count - 1 != -1))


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
        elif (
            field.note == "bits"
            and given.dtype.kind in "iu"
            and (field.shown or not variable.given)
        ):
            given = given.astype(f"u{dtype.itemsize}").view(dtype)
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
        if field.bit_count:
            given, beyond = _in_bit_field(given.astype(dtype), field.bit_count)
            masked = masked | beyond
        values[name], unfit[name] = given.astype(dtype), masked
    return values, unfit


def _joined(variable: Variable, rows: Sequence[Any]) -> Any:
    """A reference's values for one output, from each row of a stack."""
    if all(each is np.ma.masked for each in rows):
        return np.ma.masked

    def join(parts: Sequence[Any]) -> Array:
        kinds = set(map(type, parts))
        if any(issubclass(kind, np.ma.MaskedArray) for kind in kinds):
            masks = [np.ma.getmaskarray(part) for part in parts]
            return np.ma.MaskedArray([np.ma.getdata(part) for part in parts], masks)
        joined = np.array(parts)
        # Python's ints become floats if some need all 64 bits and others are negative or small.
        return np.array(parts, object) if kinds == {int} and joined.dtype.kind == "f" else joined

    paths = [field.path for field in variable.type.fields]
    return join(rows) if paths == [""] else {x: join([row[x] for row in rows]) for x in paths}


class PythonReference:
    """An `Oracle`."""

    def __init__(
        self,
        spec: FunctionSpec,
        signature: Signature,
        function: Reference,
        conversion: Conversion | None = None,
    ) -> None:
        self._spec, self._signature, self._function = spec, signature, function
        self._outputs, self._returns_pointer = signature.outputs, signature.returns_pointer
        self._holding_floats = (
            [conversion.output] if conversion and "float" in conversion.target else []
        )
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

    def __call__(self, trials: Sequence[Trial]) -> list[TrialResult]:
        with warnings.catch_warnings(action="ignore"):
            return [self._stacked(each) if each.rows else self._answer(each) for each in trials]

    def _answer(self, trial: Trial) -> TrialResult:
        known: dict[str, Any] = {**self._signature.constants, **trial.sizes}
        for variable in self._signature.inputs:
            value = to_python(variable, trial.values)
            known[variable.name] = int(value) if isinstance(value, np.integer) else value
        arguments, raised = {name: known[name] for name in self._names}, set[str]()
        try:
            with np.errstate(all="call", call=lambda kind, _: raised.add(kind)):
                returned = self._call(arguments)
            with np.errstate(all="ignore"):
                return self._converted(trial, self._each_output(returned), raised)
        except Exception as error:
            # As with the maximum of nothing, or a Python int too large for an array.
            if not all(trial.sizes.values()) or trial.category in EXTREME:
                return TrialResult(None)
            if not trial.id or isinstance(error, ArithmeticError):
                return TrialResult(None)
            raise InputError(
                f"the reference of {self._spec.name} fails on {trial.id}: {describe_error(error)}"
            ) from None

    def _call(self, arguments: Mapping[str, Any]) -> Any:
        if self._by_position:
            return self._function(*arguments.values())
        return self._function(**arguments)

    def _stacked(self, stack: Trial) -> TrialResult:
        """It is called for each row, and its answers are checked and converted all at once."""
        known: dict[str, Any] = {**self._signature.constants, **stack.sizes}
        columns = {}
        for variable in (each for each in self._signature.inputs if each.name in self._names):
            column = to_python(variable, stack.values, 1)
            is_whole = column.ndim == 1 and column.dtype.kind in "iu"
            columns[variable.name] = column.tolist() if is_whole else column
        arguments, raised = {name: known.get(name) for name in self._names}, set[str]()
        answers, invalid = dict[int, tuple[Any, ...]](), np.zeros(stack.rows, bool)
        with np.errstate(all="call", call=lambda kind, _: raised.add(kind)):
            for row in range(stack.rows):
                for name, column in columns.items():
                    arguments[name] = column[row]
                try:
                    answers[row] = self._each_output(self._call(arguments))
                except Exception:  # The other trials report a reference that is broken.
                    continue
                finally:
                    invalid[row] = "invalid value" in raised
                    raised.discard("invalid value")
        if not answers:
            return TrialResult(None)
        first = next(iter(answers.values()))
        rows = [answers.get(row, first) for row in range(stack.rows)]
        try:
            with np.errstate(all="ignore"):
                returned = tuple(map(_joined, self._signature.outputs, zip(*rows, strict=True)))
                result = self._converted(stack, returned, raised)
        except (ValueError, TypeError, LookupError, ArithmeticError):
            return TrialResult(None)
        unanswered = ~np.isin(np.arange(stack.rows), list(answers))
        undefined = {}
        for name, marks in (result.undefined or {}).items():
            is_whole = (result.outputs or {})[name].dtype.kind in "iu"
            open_rows = unanswered | (invalid & (is_whole and name not in self._holding_floats))
            undefined[name] = marks | open_rows.reshape(-1, *[1] * (marks.ndim - 1))
        return result._replace(undefined=undefined)

    def _each_output(self, returned: Any) -> tuple[Any, ...]:
        """Masks stand for what it leaves out. Devices are then compared on that."""
        returned = returned if isinstance(returned, tuple) else (returned,)
        outputs = self._outputs
        if len(returned) < len(outputs):
            required = [each for each in outputs if not each.is_optional]
            with_pointer = [each for each in outputs if not each.is_struct]
            meant = with_pointer if len(returned) == len(with_pointer) else required
            if len(returned) != len(meant):
                raise ValueError(f"it should return {', '.join(x.name for x in with_pointer)}")
            values = iter(returned)
            returned = tuple(next(values) if each in meant else np.ma.masked for each in outputs)
        if len(returned) != len(outputs):
            raise ValueError(f"it should return {', '.join(each.name for each in outputs)}")
        if self._returns_pointer and returned[0] is not np.ma.masked:
            return places.from_python(returned[0], self._signature), *returned[1:]
        return tuple(returned)

    def _converted(self, trial: Trial, returned: Sequence[Any], raised: set[str]) -> TrialResult:
        values, undefined = dict[str, Array](), dict[str, Array]()
        masked = set[str]()
        for variable, value in zip(self._outputs, returned, strict=True):
            shape = (*trial.stacked, *shape_of(self._signature, variable, trial.sizes))
            if value is np.ma.masked:
                for name, field in variable.leaves():
                    values[name] = np.zeros((*shape, *field.shape), field.dtype)
                    undefined[name] = np.ones(values[name].shape, bool)
                    masked.add(name)
                continue
            leaves, unfit = from_python(variable, value, shape)
            values |= leaves
            undefined |= unfit
            for name, field in variable.leaves():
                if isinstance(value[field.path] if field.path else value, np.ma.MaskedArray):
                    masked.add(name)
        if "invalid value" in raised:  # A NaN or an infinity may have been cast to an integer.
            undefined |= {
                name: np.ones(each.shape, bool)
                for name, each in values.items()
                if each.dtype.kind in "iu" and name not in self._holding_floats
            }
        out_of_range = not raised.isdisjoint(["overflow", "underflow"])
        return TrialResult(values, out_of_range, None, undefined, frozenset(masked))


def python_outputs(signature: Signature, values: Mapping[str, Array]) -> Any:
    """As a reference would return them. What it may leave out is left out, unless that is all."""
    outputs = [each for each in signature.outputs if not each.is_optional]
    if not outputs and signature.returns_pointer:
        return places.to_python(int(values[RETURNED]), signature)
    outputs = outputs or signature.outputs
    found = tuple(to_python(each, values) for each in outputs)
    return found[0] if len(found) == 1 else found
