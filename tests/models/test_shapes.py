"""Ops that move elements, on random shapes and arguments, valid or not.

NumPy gives the answer or refuses. The device must do likewise, and whatever Graph inferred at
build time must hold for the real result, since compact operands depend on it.
"""

import numpy as np
import pytest

import crossrig
from crossrig import Any
from tests.models.support import loaded, prepared

pytestmark = pytest.mark.slow

FAR = [2**63 - 1, -(2**63)]


def ints(rng, count, low, high):
    return rng.integers(low, high + 1, count).astype(np.int64)


def tensor(rng, shape=None):
    if shape is None:
        shape = rng.choice(4, rng.integers(5), p=[0.06, 0.3, 0.34, 0.3])
    return np.asarray(rng.integers(-9, 10, shape), np.float32)


def near(rng, shape):
    """Mostly a shape that broadcasts to this one."""
    kept = shape[rng.integers(len(shape) + 1) :]
    return [rng.choice([size, 1, 2], p=[0.6, 0.35, 0.05]) for size in kept]


def axes_of(rng, rank):
    return ints(rng, rng.integers(1, 3), -rank, rank)


def onnx_slice(x, starts, ends, axes, steps):
    index = [slice(None)] * x.ndim
    normal = np.lib.array_utils.normalize_axis_tuple(axes.tolist(), x.ndim)
    for start, end, axis, step in zip(starts, ends, normal, steps, strict=True):
        index[axis] = slice(max(start, -x.shape[axis]), end, step)
    return x[tuple(index)]


def onnx_reshape(x, to):
    if min(to, default=0) < -1:
        raise ValueError(to)
    return x.reshape([x.shape[axis] if size == 0 else size for axis, size in enumerate(to)])


def take(x, indices, axis):
    np.arange(x.shape[axis])[indices]  # np.take does not check indices into an empty result
    return np.take(x, indices, axis)


def gemm(a, b, c):
    product = np.swapaxes(a, -1, -2) @ b.T if a.ndim > 1 else a @ b.T
    return 2 * product + np.broadcast_to(c, product.shape)


def draws(rng):
    """(op, operands, attributes, NumPy's version), one of each op."""
    x = tensor(rng)
    rank, shape = x.ndim, x.shape
    axis, keep = int(rng.integers(-rank - 1, rank + 1)), bool(rng.integers(2))
    listed = axes_of(rng, rank)
    bounds = [rng.choice([*range(-5, 6), *FAR], len(listed)) for _ in range(2)]
    steps = rng.choice([1, 1, 2, -1, -2, 0, *FAR], len(listed))
    other, third = tensor(rng, near(rng, shape)), tensor(rng, near(rng, shape))
    k = shape[-1] if rank else 1
    yield "Slice", (x, *bounds, listed, steps), {}, onnx_slice
    yield "Reshape", (x, ints(rng, rng.integers(4), -1, 3)), {}, onnx_reshape
    yield "Transpose", (x, rng.permutation(rank + (rng.random() < 0.1))), {}, np.transpose
    yield "Squeeze", (x, listed), {}, lambda x, a: x.squeeze(tuple(a))
    yield "Unsqueeze", (x, listed), {}, lambda x, a: np.expand_dims(x, tuple(a))
    yield "Expand", (other, np.int64(shape)), {}, lambda x, to: x * np.ones(to, "f4")
    yield "Sum", (other, x, third), {}, lambda a, b, c: a + b + c
    yield "PRelu", (x, other), {}, lambda x, s: np.where(x < 0, x * np.broadcast_to(s, x.shape), x)
    yield "ReduceSum", (x, listed), {"keepdims": keep}, lambda x, a: x.sum(tuple(a), keepdims=keep)
    yield (
        "Gather",
        (x, ints(rng, near(rng, (2, 2)), -2, 2)),
        {"axis": axis},
        lambda x, i: take(x, i, axis),
    )
    yield "Concat", (x, other if keep else x), {"axis": axis}, lambda *xs: np.concatenate(xs, axis)
    yield "MatMul", (x, tensor(rng, [*near(rng, shape[:-2]), k, 5] if keep else [k])), {}, np.matmul
    if rank:
        b, c = tensor(rng, (5, shape[-2:][0])), tensor(rng, near(rng, (k, 5)))
        yield "Gemm", (x, b, c), {"transA": 1, "transB": 1, "alpha": 2}, gemm


def declare(rng, graph, name, array):
    """Tells the graph all, some or nothing of an operand."""
    style = rng.integers(4)
    if style == 0 or (array.dtype.kind == "i" and style == 1):
        return graph.constant(array)
    if style == 3 and rng.random() < 0.3:
        return graph.input(name, None, array.dtype)
    dims = [[size, size, Any, f"is {size}"][rng.integers(4)] for size in array.shape]
    return graph.input(name, dims, array.dtype)


def make_cases():
    rng, cases = np.random.default_rng(0), {}
    for number in range(70):
        for op, arrays, attributes, judge in draws(rng):
            try:
                expected = np.asarray(judge(*arrays))
            except (ValueError, IndexError):
                expected = None
            graph = crossrig.Graph()
            operands = [declare(rng, graph, f"in{i}", array) for i, array in enumerate(arrays)]
            shown = [array if array.dtype.kind == "i" else array.shape for array in arrays]
            what = f"{number} {op} {attributes} {shown}"
            try:
                graph.output("y", graph.op(op, *operands, **attributes))
            except crossrig.BuildError:
                assert expected is None, what
                continue
            cases[what] = graph, {name: arrays[int(name[2:])] for name in graph.inputs}, expected
    return cases


@pytest.mark.parametrize(
    ("target", "sanitize"),
    [("x86_64", True), pytest.param("powerpc", False, marks=pytest.mark.exhaustive)],
)
def test_device_and_inference_agree_with_numpy(lab, target, sanitize):
    cases = make_cases()
    refused = sum(expected is None for _, _, expected in cases.values())
    assert refused > 50
    assert len(cases) - refused > 500
    graphs = {what: graph for what, (graph, _, _) in cases.items()}
    with loaded(lab, target, graphs, sanitize=sanitize) as lib:
        for what, (graph, inputs, expected) in cases.items():
            session = prepared(lib, what, "simd", "cpu")
            if expected is None:
                with pytest.raises(crossrig.CallError, match="node '"):
                    session.run(inputs)
                continue
            np.testing.assert_array_equal(session.run(inputs)["y"], expected, what, strict=True)
            if (inferred := graph.outputs["y"].shape) is not None:
                for dim, size in zip(inferred, expected.shape, strict=True):
                    assert dim in (size, Any, f"is {size}"), what
