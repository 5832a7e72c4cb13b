"""How a model runtime loads weights: each dtype, in each way that an ONNX file can hold it.

A weight can be seen only through an op, and a runtime may lack even Identity. So probing looks for
a carrier: an op that gives the very same values back when they come as an input. Whatever then goes
wrong with them as a weight is the loader's doing.
"""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from crossrig.cases.case import Case, Topic, judge, size_topics
from crossrig.cases.compare import is_float
from crossrig.cases.crash_budget import probed
from crossrig.cases.dialect import Rules
from crossrig.cases.suite import Job, KeptCases, Outcome, SuiteContext
from crossrig.core import dtypes
from crossrig.core.dtypes import Array, DType
from crossrig.diagnosis.example import describe_array
from crossrig.suites.models import onenode
from crossrig.suites.models.exports import ModelCase, Runtime
from crossrig.suites.models.trial import ModelOutputs
from crossrig.suites.params import values

_NAMES = "float32 float16 bfloat16 float64 int8 int16 int32 int64 uint8 uint16 uint32 uint64 bool"
_DTYPES = tuple(
    map(dtypes.native, f"{_NAMES} complex64 complex128 float8_e4m3fn float8_e5m2".split())
)
_SHAPES = ((), (1,), (2,), (7,), (3, 5), (2, 3, 4), (2, 1, 3, 2), (2, 1, 2, 1, 3), (0,), (2, 0))
_LENGTHS = (31, 127, 128, 129, 16385, 70001)
"""Around the sizes at which a length takes another byte, and past a 16-bit index."""

_INPUT, _RAW, _TYPED = "an input", "raw_data", "typed fields"
_LISTED = "raw_data, listed as an input too"
_CONSTANTS = {"a Constant's raw_data": _RAW, "a Constant's typed fields": _TYPED}
_NUMBERS = "a Constant's plain numbers"
_LEFT_OUT_BY = {_TYPED: "typed_fields=false", _LISTED: "listed_weights=false"}


class _Carrier(NamedTuple):
    op_type: str
    others: Callable[[Array], dict[str, Array]] = lambda w: {}
    """Its further inputs."""
    attributes: Callable[[Array], dict[str, Any]] = lambda w: {}
    result: Callable[[Array], Array] = lambda w: w


_CARRIERS = {
    carrier.op_type: carrier
    for carrier in (
        _Carrier("Identity"),
        _Carrier("Transpose", result=lambda w: w.T.copy()),
        _Carrier("Cast", attributes=lambda w: {"to": onenode.type_code(w.dtype)}),
        _Carrier("Mul", lambda w: {"ones": np.ones_like(w)}),
        _Carrier("Sub", lambda w: {"zeros": np.zeros_like(w)}),
        _Carrier("Add", lambda w: {"zeros": np.asarray(-np.zeros(w.shape)).astype(w.dtype)}),
        _Carrier("Div", lambda w: {"ones": np.ones_like(w)}),
        _Carrier("Or", lambda w: {"zeros": np.zeros_like(w)}),
        _Carrier("And", lambda w: {"ones": np.ones_like(w)}),
        _Carrier("Not", result=lambda w: np.asarray(~w)),
        _Carrier("Neg", result=lambda w: np.asarray(-w)),
        # These hide some faults: Reshape a wrong shape, and the others some wrong values.
        _Carrier("Reshape", lambda w: {"shape": np.array(w.shape, np.int64)}),
        _Carrier("Max", lambda w: {"same": w}),
        _Carrier("Relu", result=lambda w: np.asarray(np.maximum(w, np.zeros_like(w)))),
    )
}
_WIDEN = "Cast to float32"
_CARRIERS[_WIDEN] = _Carrier(
    "Cast", attributes=lambda w: {"to": 1}, result=lambda w: w.astype(np.float32)
)


def _tensor(name: str, array: Array, encoding: str) -> onnx.TensorProto:
    if encoding != _TYPED:
        return numpy_helper.from_array(array, name)
    code, flat = onenode.type_code(array.dtype), np.ascontiguousarray(array).reshape(-1)
    tensor = onnx.TensorProto(name=name, data_type=code, dims=array.shape)
    if array.dtype.kind == "c":
        flat = flat.view(flat.real.dtype)
    elif array.dtype.kind == "b" or (is_float(array.dtype) and array.itemsize < 4):
        flat = flat.view(f"u{array.itemsize}")  # A small float is stored as its bits.
    getattr(tensor, helper.tensor_dtype_to_field(code)).extend(flat.tolist())
    return tensor


def _constant(array: Array, encoding: str) -> onnx.NodeProto:
    if encoding in _CONSTANTS:
        return helper.make_node(
            "Constant", [], ["w"], value=_tensor("", array, _CONSTANTS[encoding])
        )
    if array.ndim > 1 or not array.size:
        raise ValueError("plain numbers are a scalar or a list")
    key = f"value_{'float' if is_float(array.dtype) else 'int'}{'s' * array.ndim}"
    return helper.make_node("Constant", [], ["w"], **{key: array.tolist()})


@dataclass(frozen=True)
class _Writer:
    """Makes the cases of one dtype."""

    runtime: Runtime
    carrier: str
    opset: int
    keeps_rank: bool

    def case(self, label: str, encoding: str, w: Array, padding: int = 1) -> Case:
        carrier = _CARRIERS[self.carrier]
        with np.errstate(all="ignore"):
            inputs, result = carrier.others(w), carrier.result(w)
        nodes = [onenode.make_node(carrier.op_type, ["w", *inputs], carrier.attributes(w))]
        inputs = {"w": w, **inputs} if encoding == _INPUT else inputs
        declared = [onenode.declare(name, array) for name, array in inputs.items()]
        weights, in_node = [], encoding in _CONSTANTS or encoding == _NUMBERS
        if in_node:
            nodes.insert(0, _constant(w, encoding))
        elif encoding != _INPUT:
            weights = [_tensor("w", w, encoding)]
            if encoding == _LISTED:
                declared.append(onenode.declare("w", w))
        if label == "among others":  # Their names start or end alike.
            first, last = (_tensor(name, np.zeros_like(w), encoding) for name in ("w2", "ww"))
            weights = [first, *weights, last]
        output = onenode.declare("y", result)
        model = onenode.write(self.opset, nodes, declared, output, weights, padding)
        case = ModelCase(
            f"onnx/{w.dtype}/{encoding}/{label}/{self.carrier}",
            self.runtime.export,
            self.runtime.arguments(model, inputs),
            ModelOutputs({"y": result}, None, keeps_rank=self.keeps_rank),
            w.dtype.name,
            encoding,
            {"w": w},
            lambda source: self.case(label, encoding, next(iter(source.values())), padding),
        )
        case.op = "Constant" if in_node else "Cast" if encoding == _INPUT else "initializer"
        topic = Topic(f"weights in {encoding}", _LEFT_OUT_BY.get(encoding, ""))
        # An empty tensor is written alike in every encoding, so it shows none to be read.
        case.covers = () if in_node or not w.size else (*size_topics(w.size), topic)
        case.summary = f"{self.carrier}({describe_array(w)}), with that as {encoding}"
        return case


def _ordinary(dtype: DType, shape: tuple[int, ...], seed: int) -> Array:
    """Every byte matters. Floats are normal numbers, which any carrier leaves as they are."""
    if is_float(dtype) or dtype.kind == "c":
        rng = np.random.default_rng([seed % 2**64, *shape])
        size = rng.uniform(0.5, 100, shape) * rng.choice([-1, 1], shape)
        return np.asarray(size * (1 + 0.37j) if dtype.kind == "c" else size).astype(dtype)
    return np.array(values.arbitrary(dtype.name, shape, seed, str(shape)))


def _allowed(rules: Rules, weights: Mapping[str, Array]) -> dict[str, Array]:
    if rules.nan == "unspecified":
        with np.errstate(invalid="ignore"):
            weights = {label: w[w == w] for label, w in weights.items()}
    return {label: w for label, w in weights.items() if w.size and rules.holds(w.shape)}


def _special(dtype: DType, rules: Rules) -> dict[str, Array]:
    found = values.special(dtype.name, thorough=False)
    return _allowed(rules, {label: np.asarray(x) for label, x in found.items()})


class _Prober:
    def __init__(self, context: SuiteContext, runtime: Runtime) -> None:
        self._context, self._runtime = context, runtime

    def _merits(self, cases: Sequence[Case]) -> list[int]:
        """2 for each that is right, 1 for each that fails, and 0 for each that is declined."""
        return [
            0 if case.expect.declines(answer) else 1 if judge(case.expect, answer) else 2
            for case, answer in probed(self._context.job, self._context.lib, cases)
        ]

    def writer(self, dtype: DType, carriers: Sequence[str]) -> tuple[_Writer, bool] | None:
        """The best carrier, and whether it passes special values on unchanged."""
        rules = self._runtime.rules(self._context.job)
        plain = _ordinary(dtype, next(filter(rules.holds, [(3, 5), (7,), (1,)]), ()), 0)
        special = np.concatenate([*_special(dtype, rules).values(), plain.reshape(-1)])
        special = special if rules.holds(special.shape) else plain
        found: dict[_Writer, tuple[int, int]] = {}
        writers = [
            _Writer(self._runtime, name, opset, rules.keeps_rank)
            for name in carriers
            for opset in onenode.opsets_for(_CARRIERS[name].op_type, dtype)
        ]

        def probes(some: Sequence[_Writer]) -> Iterator[Case]:
            return (writer.case("", _INPUT, w) for writer in some for w in (plain, special))

        # Most runtimes take the first. The others are asked about in one round trip.
        for some in writers[:1], writers[1:]:
            key = "probes", dtype, tuple(some)
            merits = self._merits(list(self._context.batch(key, functools.partial(probes, some))))
            for writer, first, second in zip(some, merits[::2], merits[1::2], strict=True):
                if first == second == 2:
                    return writer, True
                if first:
                    found[writer] = first, second
        return (max(found, key=found.__getitem__), False) if found else None


def _weights(job: Job, rules: Rules, dtype: DType, exact: bool) -> Mapping[str, Array]:
    shapes = [*_SHAPES, *((length,) for length in _LENGTHS)]
    found = {f"[{','.join(map(str, s))}]": _ordinary(dtype, s, job.seed) for s in shapes}
    held = {label: w for label, w in found.items() if rules.holds(w.shape)}
    return held | (_special(dtype, rules) if exact else {})


def _cases(job: Job, dtype: DType, writer: _Writer, exact: bool) -> Iterator[Case]:
    rules = writer.runtime.rules(job)
    offered = {_TYPED: rules.typed_fields, _LISTED: rules.listed_weights}
    for case in _every_encoding(job, dtype, writer, exact):
        if offered.get(_CONSTANTS.get(case.category, case.category), True):
            yield case


def _every_encoding(job: Job, dtype: DType, writer: _Writer, exact: bool) -> Iterator[Case]:
    weights = _weights(job, writer.runtime.rules(job), dtype, exact)
    for label, w in weights.items():
        encodings = [_RAW, _TYPED, *_CONSTANTS]
        plain = dtype.name in ("float32", "int64") and w.ndim <= 1 and w.size and writer.opset >= 12
        for encoding in encodings + [_NUMBERS] * bool(plain):
            if w.size <= _LENGTHS[-2] or encoding in (_RAW, _TYPED):
                yield writer.case(label, encoding, w)
    for label in [each for each in ("[3,5]", "[1]") if each in weights][:1]:
        w = weights[label]
        yield writer.case(label, _LISTED, w)
        for encoding in (_RAW, _TYPED):
            yield writer.case("among others", encoding, w)
        for encoding in (_RAW, _TYPED, *_CONSTANTS):
            yield from (writer.case(f"offset {n}", encoding, w, 1 + n) for n in range(1, 16))


def _widened(job: Job, dtype: DType, writer: _Writer) -> Iterator[Case]:
    """A runtime that stores small floats as they are must still decode them to compute."""
    rules = writer.runtime.rules(job)
    every = np.arange(256**dtype.itemsize).astype(f"u{dtype.itemsize}").view(dtype)
    for label, w in (_special(dtype, rules) | _allowed(rules, {"every value": every})).items():
        case = writer.case(label, _INPUT, w)
        case.category, case.covers = "widened", ()
        yield case


def run(context: SuiteContext, runtime: Runtime) -> Iterator[Outcome]:
    job, prober, lacking = context.job, _Prober(context, runtime), []
    offered = [each for each in _DTYPES if runtime.rules(job).takes(each.name)]
    for dtype in offered:
        if chosen := prober.writer(dtype, [name for name in _CARRIERS if name != _WIDEN]):
            make = functools.partial(_cases, job, dtype, *chosen)
            yield from context.run_kept(KeptCases((dtype, chosen), make))
        else:
            lacking.append(dtype)
            kernel = f"{runtime.export}:initializer"
            yield Outcome(f"onnx/{dtype}", "unsupported", "", kernel, dtype.name)
        if is_float(dtype) and dtype.itemsize < 4 and (cast := prober.writer(dtype, [_WIDEN])):
            yield from context.run_cases(_widened(job, dtype, cast[0]))
    if len(lacking) == len(offered):
        ops = ", ".join(name for name in _CARRIERS if name != _WIDEN)
        context.untested(f"no weight was loaded, as the runtime has none of these ops: {ops}")
