"""Session, on a big-endian device. The suites cover its main paths on every device."""

import re

import numpy as np
import pytest

import crossrig
from crossrig import Any, CallError, InputError
from tests.models.support import graph_of, loaded, prepared

X = np.arange(6, dtype="f4").reshape(3, 2)


def models():
    small = crossrig.Graph()
    x, y = small.input("x", (3, 2), "float32"), small.input("y", (Any, 2), "float32")
    small.output("z", x + y * small.param("w", (2,), "float32"))

    echo = crossrig.Graph()
    x = echo.input("self", ("n", 2))
    echo.input("inputs", ("n",), "int8")
    twice = x * 2
    for name, value in {"self": x, "": twice, "again": twice}.items():
        echo.output(name, value)

    def shaped(g, x):
        return g.op("Reshape", x * g.param("w", value=2), g.param("to", None, "int64", [2, -1]))

    return {
        "small": small,
        "echo": echo,
        "shaped": graph_of(shaped, x=[(Any, 2)]),
        "huge": graph_of(lambda g, n: g.op("Expand", np.float32(1), n), n=[(2,), "int64"]),
    }


@pytest.fixture
def lib(lab):
    with loaded(lab, "powerpc", models()) as lib:
        yield lib


def test_params_come_from_bytes_a_file_or_a_mapping(lib, tmp_path):
    session, path = prepared(lib, "small", "simd", "cpu"), tmp_path / "w.params"
    first, second, third = np.float32([[1, 2], [3, 4], [5, 6]])
    path.write_bytes(crossrig.save_param_dict({"w": second}))
    ways = (crossrig.save_param_dict({"w": first}), path, {"w": third})
    for params, w in zip(ways, (first, second, third), strict=True):
        session.load_params(params)
        np.testing.assert_array_equal(session.run(x=X, y=X[:1])["z"], X + X[:1] * w)


def test_one_error_names_every_bad_param(lib):
    with pytest.raises(CallError) as caught:
        lib.session("shaped").load_params({"extra": X, "to": X}, partial=False)
    for text in ("unknown params: 'extra'", "missing params: 'w'", "'to' is float32 (3, 2)"):
        assert text in str(caught.value)


def test_a_param_that_decided_a_shape_cannot_change(lib):
    session = prepared(lib, "shaped")
    session.load_params(session.save_params())
    session.load_params({"w": np.float32(3)})
    with pytest.raises(CallError, match="'to' decides a shape"):
        session.load_params({"w": np.float32(5), "to": np.int64([-1, 2])})
    np.testing.assert_array_equal(session.run(x=X)["y"], 3 * X.reshape(2, 3))


def test_any_name_works_for_a_tensor_and_outputs_may_repeat(lib):
    session, n = prepared(lib, "echo"), np.zeros(3, "i1")
    for outputs in (session.run(self=X, inputs=n), session.run({"self": X}, inputs=n)):
        np.testing.assert_equal(outputs, {"self": X, "": 2 * X, "again": 2 * X})


def test_bad_inputs_are_refused_by_name(lib):
    session, n = prepared(lib, "echo"), np.zeros(3, "i1")
    for inputs, message in [
        ({"self": X}, "missing inputs: 'inputs'"),
        ({"self": X, "inputs": n, "x": X}, "no input 'x'. The inputs are 'self', 'inputs'"),
        ({"self": X.astype("f8"), "inputs": n}, "'self' is float64, but must be float32"),
        ({"self": X.astype("c8"), "inputs": n}, "'self' has a dtype that models do not use"),
        ({"self": X.T, "inputs": n}, "'self' has shape (2, 3), but must have (n, 2)"),
        ({"self": X[0], "inputs": n}, "'self' has shape (2,), but must have (n, 2)"),
        ({"self": X, "inputs": n[:1]}, "'n' is 3 in input 'self', but 1 in input 'inputs'"),
        ({"self": X.reshape((6,) + (1,) * 16), "inputs": n}, "rank 17; the limit is 16"),
    ]:
        with pytest.raises(CallError, match=re.escape(message)):
            session.run(inputs)
    np.testing.assert_array_equal(session.run(self=X, inputs=n)["again"], 2 * X)


def test_a_result_too_large_for_32_bits_is_refused(lib):
    session = prepared(lib, "huge")
    for sizes in ([2**16, 2**16], [2**32 + 1, 1], [2**62, 2**62]):
        with pytest.raises(CallError, match="no room for float32"):
            session.run(n=np.int64(sizes))
    assert session.run(n=np.int64([2**40, 0]))["y"].shape == (2**40, 0)


def test_trace_gives_each_node_in_order(lib):
    session = prepared(lib, "small")
    session.load_params({"w": np.float32([2, 2])})
    traced = session.trace(x=X, y=X)
    assert list(traced) == ["Mul_0", "Add_1"]
    np.testing.assert_equal(list(traced.values()), [2 * X, 3 * X])


def test_misuse_is_an_input_error(lib):
    session = lib.session("small")
    for misuse in (
        lambda: session.run(X),
        lambda: session.run({"x": X}, x=X),
        lambda: session.set_backends(["cpu"]),
        lambda: session.load_params(None),
        lambda: session.load_params("absent.params"),
        lambda: session.train_prepare(learning_rate="fast"),
        lambda: session.train_prepare(trainable=[]),
        lambda: lib.session(None),
    ):
        with pytest.raises(InputError):
            misuse()


def test_a_closed_session_is_not_taken_for_a_new_one(lib):
    with lib.session("small") as old:
        pass
    lib.session("echo")
    with pytest.raises(CallError, match="closed"):
        old.prepare()


def test_a_session_dies_with_its_runner(lab, tmp_path):
    source = tmp_path / "crash.c"
    source.write_text(
        '#include "crossrig.h"\n'
        "static crossrig_status crash(crossrig_call *c, const crossrig_tensor *t, int32_t n)"
        '{ __builtin_trap(); }\nCROSSRIG_EXPORT("crash", crash)\n'
    )
    with loaded(lab, "x86_64", models(), sources=[source]) as lib:
        assert lib.exports == ("crash",)
        old = prepared(lib, "shaped")
        with pytest.raises(crossrig.Crashed):
            lib.call("crash")
        new = prepared(lib, "shaped")
        with pytest.raises(crossrig.Crashed):
            old.run(x=X)
        old.close()
        assert new.run(x=X)["y"].shape == (2, 3)


def test_an_artifact_with_no_models_says_so(lab):
    with lab.lease("x86_64") as device, pytest.raises(CallError, match="the artifact has none"):
        device.load(crossrig.build(target="x86_64")).session("small")
