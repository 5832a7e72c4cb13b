"""Training on a device, against NumPy and against finite differences."""

import numpy as np
import pytest

import crossrig
from crossrig import CallError
from crossrig.models.suites.backends import network
from tests.models.support import graph_of, loaded, prepared


def randoms(shapes, seed=0):
    rng = np.random.default_rng(seed)
    return {name: np.asarray(rng.standard_normal(s) / 2, "f4") for name, s in shapes.items()}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("loss", "optimizer", "rate"), [("softmax_cross_entropy", "adam", 0.02), ("mse", "sgd", 0.2)]
)
def test_trained_on_big_endian_and_run_on_little_endian(lab, loss, optimizer, rate):
    models, params = {"net": network.graph()}, randoms(network.SHAPES)
    x = randoms({"x": (32, network.FEATURES)}, seed=1)["x"] * 2
    y = x[:, :3] * np.float32(0.5) if loss == "mse" else x[:, :3].argmax(axis=1)
    judge = network.Network(params)
    with loaded(lab, "powerpc64", models) as lib:
        session = lib.session("net")
        session.load_params(params)
        session.set_backends("train")
        session.train_prepare(loss, optimizer, rate)
        curve = [session.train(x=x, y=y) for _ in range(150)]
        session.set_backends("cpu")
        session.prepare()
        predicted, blob = session.run(x=x)["y"], session.save_params()
    expected = [judge.step(x, y, loss, optimizer, rate) for _ in curve]
    np.testing.assert_allclose(curve, expected, rtol=1e-4)
    assert curve[-1] < curve[0] / 10
    # Merely rounding NumPy's params to float32 after each step moves its logits by 4e-4.
    np.testing.assert_allclose(predicted, judge.predict(x), atol=1e-3)
    for target in ("aarch64", "x86_64"):
        with loaded(lab, target, models) as lib:
            session = prepared(lib, "net")
            session.load_params(blob)
            np.testing.assert_allclose(session.run(x=x)["y"], predicted, rtol=1e-6, atol=1e-6)


def swap(array):
    return np.swapaxes(array, -1, -2)


# The params' shapes, the graph, and the same in NumPy.
FORMS = {
    "outer": ({"a": (3, 1), "b": (2, 1, 4)}, lambda g, a, b: a * b - b, lambda a, b: a * b - b),
    "square": ({"a": (2, 3)}, lambda g, a: -(a * a) + a, lambda a: a - a * a),
    "batched": ({"a": (2, 1, 3, 4), "b": (3, 4, 2)}, lambda g, a, b: a @ b, np.matmul),
    "vectors": ({"a": (3,), "b": (2, 3, 3)}, lambda g, a, b: a @ b @ a, lambda a, b: a @ b @ a),
    "gemm": (
        {"a": (2, 4, 3), "b": (5, 4), "c": (3, 1)},
        lambda g, *abc: g.op("Gemm", *abc, transA=1, transB=1, alpha=0.5, beta=-2),
        lambda a, b, c: 0.5 * swap(a) @ b.T - 2 * c,
    ),
    "reshaped": (
        {"a": (2, 3), "b": (6,)},
        lambda g, a, b: g.op("Reshape", a, g.op("Shape", b)) * g.op("Unsqueeze", b, [1]),
        lambda a, b: a.reshape(6) * b[:, None],
    ),
}


def odd_models():
    def late(g, x):
        return g.op("Exp", x * g.param("early", value=[1, 2])) * g.param("late", value=[3, 4])

    models = {"late": graph_of(late, x=[("n", 2)]), "frozen": graph_of(lambda g, x: -x, x=[(2,)])}
    for name, (shapes, compute, _) in FORMS.items():
        graph = models[name] = crossrig.Graph()
        params = [graph.param(key, value=array) for key, array in randoms(shapes).items()]
        graph.output("y", compute(graph, *params))
    models["square"].output("other", models["square"].params["a"] + 1)
    return models


@pytest.fixture
def lib(lab):
    with loaded(lab, "x86_64", odd_models(), sanitize=True) as lib:
        yield lib


def training(lib, model, *args, backends=("train",), **options):
    session = lib.session(model)
    session.set_backends(*backends)
    session.train_prepare(*args, **options)
    return session


@pytest.mark.parametrize("loss", ["mse", "softmax_cross_entropy"])
def test_gradients_match_finite_differences(lib, loss):
    for name, (shapes, _, compute) in FORMS.items():
        start = {key: array.astype("f8") for key, array in randoms(shapes).items()}
        wanted = np.abs(randoms({"y": compute(*start.values()).shape}, seed=1)["y"])

        def measure(params, compute=compute, wanted=wanted):
            y = compute(*params.values())
            if loss == "mse":
                return np.mean((y - wanted) ** 2)
            return -np.mean(np.sum(wanted * (y - np.log(np.exp(y).sum(-1, keepdims=True))), -1))

        session = training(lib, name, loss, "sgd", 1, output="y")
        assert session.train(y=wanted) == pytest.approx(measure(start), rel=1e-5), name
        for key, after in crossrig.load_param_dict(session.save_params()).items():
            for index in np.ndindex(after.shape):
                nudge = np.zeros(after.shape)
                nudge[index] = 1e-6
                up, down = (measure(start | {key: start[key] + s * nudge}) for s in (1, -1))
                moved = start[key][index] - after[index]
                assert moved == pytest.approx((up - down) / 2e-6, abs=2e-6), (name, key, index)


def test_only_nodes_with_gradients_need_the_train_backend(lib):
    with pytest.raises(CallError, match=r"node 'Exp_1'.*'train' has no gradient for this op"):
        training(lib, "late")
    session = training(lib, "late", backends=("cpu", "train"), trainable=["late"])
    assert session.contexts == {"cpu": ["Mul", "Exp"], "train": ["Mul"]}
    session.train(x=np.zeros((1, 2), "f4"), y=np.zeros((1, 2), "f4"))
    saved = crossrig.load_param_dict(session.save_params())
    np.testing.assert_allclose([saved["early"], saved["late"]], [[1, 2], [2.97, 3.96]], rtol=1e-6)
    untouched = crossrig.load_param_dict(lib.session("late").save_params())
    assert untouched["late"].tolist() == [3, 4]


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("outer", {"loss": "l1"}, "no loss 'l1'"),
        ("outer", {"optimizer": "lion"}, "no optimizer 'lion'"),
        ("outer", {"learning_rate": float("nan")}, "learning rate"),
        ("outer", {"optimizer": "adam", "betas": (1, 0.5)}, "betas"),
        ("outer", {"trainable": ["c"]}, "no param 'c'. The params are 'a', 'b'"),
        ("outer", {"output": "z"}, "no output 'z'"),
        ("square", {}, "name the output to train on, one of 'y', 'other'"),
        ("frozen", {}, "not computed from any float32 param"),
    ],
)
def test_bad_options_are_refused(lib, model, options, message):
    with pytest.raises(CallError, match=message):
        training(lib, model, **options)


def test_bad_batches_are_refused(lib):
    session, x = training(lib, "late", trainable=["late"]), np.zeros((3, 2), "f4")
    for tensors, message in [
        ({"x": x}, "under the output's name, 'y'"),
        ({"x": x, "y": x[:1]}, r"shape \(1, 2\), but must be float32 of shape \(3, 2\)"),
        ({"x": x[:0], "y": x[:0]}, "nothing to train on"),
    ]:
        with pytest.raises(CallError, match=message):
            session.train(tensors)
