"""IRModules for the tests."""

import tvm
from tvm import te, topi
from tvm.script import tirx as T


def module(**functions):
    return tvm.IRModule({name: f.with_attr("global_symbol", name) for name, f in functions.items()})


def broadcast(op):
    """(n, 2) with (1, 2), where n is known only at run time."""
    a = te.placeholder((te.var("n", "int64"), 2), name="A")
    b = te.placeholder((1, 2), name="B")
    return te.create_prim_func([a, b, op(a, b)])


def classifier():
    """Its intermediate results have a symbolic size, so they need workspaces."""
    x = te.placeholder((te.var("n", "int64"), 8), name="x")
    weight, bias = te.placeholder((4, 8), name="weight"), te.placeholder((4,), name="bias")
    scores = topi.nn.softmax(topi.nn.relu(topi.nn.dense(x, weight, bias)))
    return te.create_prim_func([x, weight, bias, scores])


@T.prim_func(s_tir=True)
def scale(
    a: T.Buffer((67,), "float32"),
    factor: T.float32,
    offset: T.int64,
    zero_d: T.Buffer((), "int64"),
    negate: T.bool,
    out: T.Buffer((67,), "float64"),
):
    for i in T.parallel(67):
        value = T.Cast("float64", a[i] * factor) + T.Cast("float64", offset + zero_d[()])
        out[i] = T.Select(negate, -value, value)


@T.prim_func(s_tir=True)
def halve(a: T.Buffer((9,), "float16"), out: T.Buffer((9,), "float16")):
    for i in range(9):
        out[i] = a[i] * T.float16(0.5)


@T.prim_func(s_tir=True)
def total(a: T.Buffer((2,), "int64")) -> T.int64:
    return a[0] + a[1]


@T.prim_func(s_tir=True)
def packed(a: T.Buffer((2,), "int64")):
    T.call_packed("some.function", a[0])


def everything():
    return module(
        add=broadcast(topi.add), classify=classifier(), scale=scale, halve=halve, total=total
    )


def elementwise(op, dtype="float32", same_length=True):
    n = te.var("n", "int64")
    a = te.placeholder((n,), dtype, name="a")
    b = te.placeholder((n if same_length else te.var("m", "int64"),), dtype, name="b")
    return te.create_prim_func([a, b, op(a, b)])


def lookup():
    table = te.placeholder((te.var("n", "int64"), 4), name="table")
    rows = te.placeholder((te.var("m", "int64"),), "int32", name="rows")
    found = te.compute((rows.shape[0], 4), lambda row, at: table[rows[row], at])
    return te.create_prim_func([table, rows, found])


def kernels(dtype):
    return module(
        add=elementwise(topi.add, dtype), blend=elementwise(lambda a, b: (a + b) * b, dtype)
    )


def halves():
    return kernels("float16")


def singles():
    whole = kernels("float32")
    whole.update(module(classify=classifier(), scale=scale, total=total, lookup=lookup()))
    return whole


@T.prim_func(s_tir=True)
def idle(a: T.Buffer((4,), "float32")):
    T.evaluate(0)


@T.prim_func(s_tir=True)
def racing(a: T.Buffer((9,), "int32"), out: T.Buffer((9,), "int32")):
    out[0] = a[0]
    for i in T.parallel(8):
        out[i + 1] = out[i] + a[i + 1]


@T.prim_func(s_tir=True)
def shared_sum(a: T.Buffer((9,), "int32"), out: T.Buffer((1,), "int32")):
    for i in T.parallel(9):
        out[0] = out[0] + a[i]


@T.prim_func(s_tir=True)
def row_sums(a: T.Buffer((9, 4), "int32"), out: T.Buffer((9,), "int32")):
    for j in range(4):
        for i in T.parallel(9):
            out[i] = out[i] + a[i, j]


def parallel():
    return module(racing=racing, shared_sum=shared_sum, row_sums=row_sums)


@T.prim_func(s_tir=True)
def two_phases(
    a: T.Buffer((9,), "int32"), middle: T.Buffer((9,), "int32"), out: T.Buffer((9,), "int32")
):
    with T.attr(0, "pragma_parallel_launch_point", 1):
        with T.attr(0, "pragma_parallel_barrier_when_finish", 1):
            for i in T.parallel(9):
                middle[i] = a[i] + 1
        for i in T.parallel(9):
            out[i] = middle[8 - i]


def with_barrier():
    return module(two_phases=two_phases)


def faulty():
    """TVM broadcasts no dimension that is 1 only at run time."""
    return module(subtract=elementwise(topi.subtract, same_length=False), idle=idle)
