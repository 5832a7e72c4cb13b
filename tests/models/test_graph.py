"""What a Graph knows and refuses before anything is built."""

import copy
import re

import numpy as np
import pytest

import crossrig
from crossrig import Any, BuildError, Graph


def add(a, b):
    graph = Graph()
    result = graph.input("a", a) + graph.input("b", b)
    return result.shape, graph.nodes[result.name].compact


@pytest.mark.parametrize(
    ("a", "b", "shape", "compact"),
    [
        ((3, 2), (3, 2), (3, 2), (True, True)),
        ((3, 2), (Any, 2), (3, 2), (True, False)),
        ((Any, 2), (1, 2), (Any, 2), (True, False)),
        ((Any,), (Any,), (Any,), (False, False)),
        ((0,), (Any,), (0,), (True, False)),
        (("n", 2), ("n", 2), ("n", 2), (True, True)),
        (("n", 2), ("m", 2), (Any, 2), (False, False)),
        (("n", 1), (4,), ("n", 4), (False, False)),
        ((), ("n",), ("n",), (False, True)),
    ],
)
def test_broadcast_shapes_and_compact_operands(a, b, shape, compact):
    assert add(a, b) == (shape, compact)


def test_values_computed_from_one_any_stay_compact():
    graph = Graph()
    x = graph.input("x", (Any, 2))
    assert graph.nodes[(x * graph.op("Tanh", x)).name].compact == (True, True)


def test_any_is_itself_after_a_copy():
    assert copy.deepcopy((Any, 2))[0] is Any


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda g, x: x + g.input("y", (4, 2)), "(Add): shapes (3, 2) and (4, 2) do not broadcast"),
        (lambda g, x: x @ x, "shapes (3, 2) and (3, 2) cannot be multiplied"),
        (lambda g, x: x + g.input("y", (2,), "int8"), "float32 and int8. Cast"),
        (lambda g, x: g.input("y", (2,), "uint8") + 256, "256 does not fit uint8"),
        (lambda g, x: g.input("y", (2,), "int32") * 0.5, "0.5 does not fit int32"),
        (lambda g, x: x & x, "does not take float32"),
        (lambda g, x: x + "1", "is not a value of this graph"),
        (lambda g, x: x + Graph().input("x", (2,)), "another graph"),
        (lambda g, x: g.op("relu", x), "Did you mean 'Relu'?"),
        (lambda g, x: g.op("Softmax", x, axis=2), "axis 2 is out of range for rank 2"),
        (lambda g, x: g.op("Softmax", x, dim=1), "no attribute 'dim'"),
        (lambda g, x: g.op("Concat", x, x), "attribute axis is missing"),
        (lambda g, x: g.op("Add", x), "operand B is missing"),
        (lambda g, x: g.op("Reshape", x, [4, -1]), "cannot reshape (3, 2) to (4, -1)"),
        (lambda g, x: g.op("Gather", x, x), "indices cannot be float32"),
        (lambda g, x: g.op("PRelu", x, np.ones((2, 3, 2), "f4")), "does not broadcast to (3, 2)"),
        (lambda g, x: g.op("Unsqueeze", x, list(range(15))), "rank 17; the limit is 16"),
        (lambda g, x: g.input("x", (1,)), "already has an input or param 'x'"),
        (lambda g, x: g.input("y", (-1, 2)), "a size, a name or crossrig.Any, not -1"),
        (lambda g, x: g.input("y", (1,), "complex64"), "cannot use dtype complex64"),
        (lambda g, x: g.input("a\0b", (1,)), "no NUL"),
        (lambda g, x: g.param("w", (Any,)), "a param's is fixed"),
        (lambda g, x: g.param("w", (2,), value=[1, 2, 3]), "its value is float32 (3,)"),
        (lambda g, x: g.output("y", x == x), "must be a value of this graph"),
        (lambda g, x: max(x, x), "no truth until it runs"),
    ],
)
def test_mistakes_are_build_errors(make, message):
    graph = Graph()
    with pytest.raises(BuildError, match=re.escape(message)):
        make(graph, graph.input("x", (3, 2)))


@pytest.mark.parametrize(
    ("models", "message"),
    [
        ({}, "at least one"),
        ({"m": Graph()}, "model 'm': it has no outputs"),
        ({"m": 3}, "must be a Graph or an ONNX model or path"),
        ({"m": "absent.onnx"}, "cannot read absent.onnx"),
        ({3: Graph()}, "the name of a model"),
    ],
)
def test_bad_sets_of_models(models, message):
    with pytest.raises(BuildError, match=message):
        crossrig.build(models=models, target="x86_64")
