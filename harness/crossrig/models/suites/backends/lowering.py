"""Each op goes to the right backend, only those get contexts, and `simd` agrees with `cpu`."""

import functools
from collections.abc import Iterator

import numpy as np

from crossrig.core.dtypes import Array
from crossrig.core.errors import CallError
from crossrig.models.graph import Graph
from crossrig.models.session import call_of
from crossrig.models.shapes import Any
from crossrig.models.suites.lockstep import Steps
from crossrig.models.suites.scenarios import (
    Scenario,
    ScenarioContext,
    expect,
    expect_close,
    expect_tensors,
    named,
    refused,
)

_MIXED_OPS = ["MatMul", "Add", "Tanh", "Mul"]
# On each side of one vector, of the four that a product takes at once, and of a repeated block.
_WIDTHS = (1, 3, 4, 5, 15, 16, 17, 21, 255, 261)
_SPECIAL = (0.0, -0.0, np.inf, -np.inf, np.nan, 2.0**-126, -(2.0**-140), 0.5, 3e38, 1 + 2.0**-12)


def models() -> dict[str, Graph]:
    mixed, hot, integers = Graph(), Graph(), Graph()
    x, w = mixed.input("x", (Any, 5)), mixed.input("w", (5, 9))
    shifted = mixed.op("Add", mixed.op("MatMul", x, w, name="dense"), 0.5, name="shift")
    mixed.output("y", mixed.op("Mul", mixed.op("Tanh", shifted, name="tanh"), shifted, name="gate"))

    a, b = hot.input("a", (3, "n")), hot.input("b", (Any, Any))
    left = hot.input("left", (2, 3))
    for name, value in {"add": a + b, "sub": a - b, "rsub": b - a, "mul": a * b}.items():
        hot.output(name, value)
    hot.output("relu", hot.op("Relu", a))
    hot.output("matmul", left @ a)
    hot.output("gemm", hot.op("Gemm", a, a, 2.0, transB=True, alpha=0.5, beta=-3.0))

    n = integers.input("n", (4,), "int32")
    integers.output("y", n + n)
    return {"mixed": mixed, "hot": hot, "integers": integers}


def _vector_backend(scenario: ScenarioContext) -> str:
    """Where ops that `simd` has kernels for must go on this device, if it is listed first."""
    if scenario.suite.device.target.always_has_vectors:
        return "simd"
    try:
        scenario.shared("hot", "simd")
    except CallError as error:
        if "no vector unit" not in error.reason:
            raise
        return "cpu"
    return "simd"


def a_split_graph_agrees_with_cpu(scenario: ScenarioContext) -> None:
    fast = _vector_backend(scenario)
    scenario.suite.trait("simd", fast == "simd")
    if fast != "simd":
        scenario.suite.note("simd has no vector unit to use here, so only its fall-back was tested")
    split, plain = scenario.prepared("mixed", "simd", "cpu"), scenario.prepared("mixed", "cpu")
    expect(
        split.placement, {"dense": fast, "shift": fast, "tanh": "cpu", "gate": fast}, "placement"
    )
    x, w = scenario.random(7, 5), scenario.random(5, 9)
    outputs, shifted = split.run(x=x, w=w), x.astype(np.float64) @ w + 0.5
    expect_tensors(outputs, plain.run(x=x, w=w), "against cpu alone")
    expect_close(outputs["y"], np.tanh(shifted) * shifted, "y")


def only_used_backends_have_contexts(scenario: ScenarioContext) -> None:
    session = scenario.open("mixed")
    expect(session.contexts, {}, "contexts before prepare")
    session.set_backends("train", "cpu", "simd")
    session.prepare()
    expect(session.contexts, {"cpu": _MIXED_OPS}, "contexts")
    session.set_backends("cpu")
    expect(session.contexts, {}, "contexts after set_backends")


def an_op_falls_back_by_dtype(scenario: ScenarioContext) -> None:
    session, n = scenario.prepared("integers", "simd", "cpu"), scenario.random(4, dtype="int32")
    expect(session.contexts, {"cpu": ["Add"]}, "contexts")
    expect_tensors(session.run(n=n), {"y": n + n})


def overrides_come_first_and_fall_back(scenario: ScenarioContext) -> None:
    fast, session = _vector_backend(scenario), scenario.open("mixed")
    session.set_backends(
        "cpu", overrides={"shift": "cpu", "Add": "simd", "MatMul": "simd", "tanh": "simd"}
    )
    session.prepare()
    expected = {"dense": fast, "shift": "cpu", "tanh": "cpu", "gate": "cpu"}
    expect(session.placement, expected, "placement")


def impossible_lowerings_are_refused(scenario: ScenarioContext) -> None:
    session = scenario.prepared("mixed")
    with refused("an unknown backend", "'gpu'", "'cpu'", "'simd'", "'train'"):
        session.set_backends("gpu")
    with refused("an override for no node", "'Conv'"):
        session.set_backends("cpu", overrides={"Conv": "cpu"})
    expect(session.contexts, {"cpu": _MIXED_OPS}, "contexts after refused calls")
    with refused("a node that no listed backend takes", "'Add_0'", "'simd'"):
        scenario.prepared("integers", "simd")


def _hot_ops(scenario: ScenarioContext, a: Array, operands: list[Array]) -> Steps:
    fast = _vector_backend(scenario)
    vector, plain = scenario.shared("hot", "simd", "cpu"), scenario.shared("hot", "cpu")
    expect(list(vector.contexts), [fast], "backends with contexts")
    left = scenario.random(2, 3)
    for b in operands:
        outputs = yield call_of(vector, "run", a=a, b=b, left=left)
        on_cpu = yield call_of(plain, "run", a=a, b=b, left=left)
        expect_tensors(outputs, on_cpu, f"against cpu, with b {b.shape}")
        with np.errstate(all="ignore"):
            exact = {"add": a + b, "sub": a - b, "rsub": b - a, "mul": a * b}
        exact["relu"] = np.where(a <= 0, np.float32(0), a)
        expect_tensors({name: outputs[name] for name in exact}, exact, f"with b {b.shape}")
    if np.isfinite(a).all():
        wide = a.astype(np.float64)
        expect_close(outputs["matmul"], left @ wide, "matmul")
        expect_close(outputs["gemm"] / a.size, (0.5 * wide @ wide.T - 6) / a.size, "gemm")


def _at_width(width: int, scenario: ScenarioContext) -> Steps:
    shapes = (3, width), (1, width), (3, 1)
    yield from _hot_ops(
        scenario, scenario.random(3, width), [scenario.random(*shape) for shape in shapes]
    )


def simd_keeps_subnormals_and_special_values(scenario: ScenarioContext) -> Steps:
    special = np.array(_SPECIAL, np.float32)
    a, b = np.repeat(special, len(special)), np.tile(special, len(special))
    yield from _hot_ops(scenario, np.stack([a, b, a]), [np.stack([b, a, a])])
    tiny = scenario.random(3, 21) * np.float32(2.0**-130)
    yield from _hot_ops(scenario, tiny, [scenario.random(3, 21)])


def scenarios() -> Iterator[Scenario]:
    yield from named(
        a_split_graph_agrees_with_cpu,
        only_used_backends_have_contexts,
        an_op_falls_back_by_dtype,
        overrides_come_first_and_fall_back,
        impossible_lowerings_are_refused,
        simd_keeps_subnormals_and_special_values,
    )
    for width in _WIDTHS:
        yield Scenario(f"simd at width {width}", functools.partial(_at_width, width))
