"""Each op on each dtype, at the values where C, CPUs and ONNX differ."""

import math
import operator

import ml_dtypes
import numpy as np
import pytest

import crossrig
from crossrig.models.ops import DTYPES, FLOATS, INTEGERS, SIGNED
from tests.models.support import loaded, prepared

pytestmark = pytest.mark.slow


def edges(dtype):
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype in FLOATS:
        info = ml_dtypes.finfo(dtype)
        values = [0, -0.0, 1, -7, 2, 0.3, -2.5, np.inf, -np.inf, np.nan]
        return np.array([*values, info.max, info.smallest_subnormal], dtype)
    info = np.iinfo(dtype)
    values = [0, 1, -1, 2, -7, 7, info.bits - 1, info.bits, 64, 100, info.min, info.max]
    return np.array([value for value in values if value >= info.min], dtype)


def truncated(a, b):
    return 0 if b == 0 else abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def integer_rules(bits):
    """ONNX's meanings, on Python's unbounded integers."""
    return {
        ("Add",): operator.add,
        ("Sub",): operator.sub,
        ("Mul",): operator.mul,
        ("Div",): truncated,
        ("Mod", "fmod", 0): lambda a, b: b and a % b,
        ("Mod", "fmod", 1): lambda a, b: b and a - truncated(a, b) * b,
        ("Max",): max,
        ("Min",): min,
        ("BitwiseXor",): operator.xor,
        ("BitShift", "direction", "LEFT"): lambda a, b: a << b if 0 <= b < bits else 0,
        ("BitShift", "direction", "RIGHT"): lambda a, b: a >> (b if 0 <= b < bits else bits),
        ("PRelu",): lambda a, b: a if a >= 0 else a * b,
    }


FLOAT_RULES = {
    ("Add",): np.add,
    ("Mul",): np.multiply,
    ("Div",): np.divide,
    ("Mod", "fmod", 0): np.mod,
    ("Mod", "fmod", 1): np.fmod,
    ("Max",): np.maximum,
    ("Min",): np.minimum,
    ("Pow",): np.power,
    ("Less",): np.less,
    ("GreaterOrEqual",): np.greater_equal,
    ("Equal",): np.equal,
}
FLOAT_FUNCTIONS = {
    "Abs": np.abs,
    "Log": np.log,
    "Sqrt": np.sqrt,
    "Tanh": np.tanh,
    "Erf": np.vectorize(math.erf),
    "Relu": lambda a: np.maximum(a, 0),
    "Sigmoid": lambda a: 1 / (1 + np.exp(-a)),
}


def wrapped(rule, dtype, *arrays):
    values = [rule(*row) % 2**64 for row in zip(*(a.tolist() for a in arrays), strict=True)]
    return np.array(values, np.uint64).astype(dtype)


def whole_power(a, b):
    return pow(a, b, 2**64) if b >= 0 else a ** (-b % 2) if abs(a) == 1 else 0


def case(dtype):
    """A graph, its inputs, and its outputs."""
    values = edges(dtype)
    a, b = np.repeat(values, len(values)), np.tile(values, len(values))
    graph, expected = crossrig.Graph(), {}
    x, y = graph.input("a", a.shape, dtype), graph.input("b", b.shape, dtype)

    def expect(result, op, *operands, **attributes):
        name = f"{op} {attributes}"
        graph.output(name, graph.op(op, *operands, **attributes))
        expected[name] = result

    if dtype in INTEGERS:
        for (op, *extra), rule in integer_rules(8 * dtype.itemsize).items():
            expect(wrapped(rule, dtype, a, b), op, x, y, **dict([extra] if extra else []))
        expect(wrapped(abs, dtype, a), "Abs", x)
        expect(wrapped(operator.neg, dtype, a), "Neg", x)
        expect(a < b, "Less", x, y)
        expect(a @ b, "MatMul", x, y)
        expect(a.sum(dtype=dtype, keepdims=True), "ReduceSum", x)
    if dtype in SIGNED:
        expect(wrapped(whole_power, dtype, a, b), "Pow", x, y)
    if dtype in FLOATS:
        for (op, *extra), rule in FLOAT_RULES.items():
            result = rule(a.astype("f8"), b.astype("f8"))
            result = result if result.dtype == bool else result.astype(dtype)
            expect(result, op, x, y, **dict([extra] if extra else []))
        for op, rule in FLOAT_FUNCTIONS.items():
            expect(rule(a.astype("f8")).astype(dtype), op, x)
    for to in sorted(DTYPES, key=str):
        if dtype in FLOATS and to in INTEGERS:
            expect(wrapped(saturated, to, a.astype("f8")), "Cast", x, to=to)
        else:
            expect(
                (a.astype("f8") if to.itemsize == 2 and to in FLOATS else a).astype(to),
                "Cast",
                x,
                to=to,
            )
    return graph, {"a": a, "b": b}, expected


def saturated(x):
    return 0 if math.isnan(x) else int(min(max(x, -(2**63)), 2**64 - 1))


@pytest.mark.parametrize(
    ("target", "sanitize"),
    [pytest.param("x86_64", True, marks=pytest.mark.exhaustive), ("powerpc", False)],
)
def test_edge_values(lab, target, sanitize):
    with np.errstate(all="ignore"):
        cases = {dtype.name: case(dtype) for dtype in sorted(DTYPES, key=str)}
    graphs = {name: graph for name, (graph, _, _) in cases.items()}
    with loaded(lab, target, graphs, sanitize=sanitize) as lib:
        for model, (_, inputs, expected) in cases.items():
            outputs = prepared(lib, model).run(inputs)
            for name, wanted in expected.items():
                actual, where = outputs[name], f"{name} on {model}"
                assert actual.dtype == wanted.dtype, where
                if (
                    name.split()[0] in ("Pow", "Log", "Tanh", "Erf", "Sigmoid")
                    and wanted.dtype in FLOATS
                ):
                    info = ml_dtypes.finfo(wanted.dtype)
                    np.testing.assert_allclose(
                        actual.astype("f8"),
                        wanted.astype("f8"),
                        rtol=3 * float(info.eps),
                        atol=float(info.smallest_subnormal),
                        err_msg=where,
                    )
                else:
                    wide = "f8" if wanted.dtype in FLOATS else wanted.dtype
                    np.testing.assert_array_equal(actual.astype(wide), wanted.astype(wide), where)


def test_float64_is_rounded_once_on_its_way_to_float16(lab):
    graph = crossrig.Graph()
    graph.output("y", graph.op("Cast", graph.input("x", (2,), "float64"), to="float16"))
    halfway = 1 + 2.0**-11
    with loaded(lab, "x86_64", {"m": graph}) as lib:
        y = prepared(lib, "m").run(x=np.array([halfway + 2.0**-40, halfway - 2.0**-40]))["y"]
    assert y.tolist() == [1 + 2.0**-10, 1]
