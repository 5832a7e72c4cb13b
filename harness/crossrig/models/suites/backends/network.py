"""A small network, as a Graph and again in NumPy with its gradients worked out on paper."""

from typing import Literal

import numpy as np

from crossrig.core.dtypes import Array
from crossrig.models.graph import Graph

Loss = Literal["mse", "softmax_cross_entropy"]
Optimizer = Literal["sgd", "adam"]

FEATURES, CLASSES = 4, 3
SHAPES = {"w1": (4, 6), "b1": (6,), "gain": (), "w2": (3, 6), "b2": (1, 3), "shift": (3,)}


def graph() -> Graph:
    """It passes gradients through every trainable op, along forks and broadcast axes."""
    g = Graph()
    x = g.input("x", ("batch", FEATURES))
    p = {name: g.param(name, shape) for name, shape in SHAPES.items()}
    z = x @ p["w1"] + p["b1"]
    hidden = g.op("Tanh", z) * g.op("Sigmoid", z) + p["gain"] * g.op("Relu", z)
    g.output("y", g.op("Gemm", hidden, p["w2"], p["b2"], transB=True, alpha=0.5) - p["shift"] * 2)
    return g


class Network:
    """The same network, in float64."""

    def __init__(self, params: dict[str, Array]) -> None:
        self.params = {name: array.astype(np.float64) for name, array in params.items()}
        self._moments = dict.fromkeys(params, (np.zeros(()), np.zeros(())))
        self._steps = 0

    def predict(self, x: Array) -> Array:
        p = self.params
        self._z = x @ p["w1"] + p["b1"]
        self._tanh, self._sigmoid = np.tanh(self._z), 1 / (1 + np.exp(-self._z))
        self._hidden = self._tanh * self._sigmoid + p["gain"] * np.maximum(self._z, 0)
        return np.asarray(0.5 * self._hidden @ p["w2"].T + p["b2"] - 2 * p["shift"])

    def step(self, x: Array, wanted: Array, loss: Loss, optimizer: Optimizer, rate: float) -> float:
        y = self.predict(x)
        if loss == "mse":
            value, dy = np.mean((y - wanted) ** 2), 2 * (y - wanted) / y.size
        else:
            odds = np.exp(y) / np.exp(y).sum(axis=1, keepdims=True)
            hot = np.eye(CLASSES)[wanted]
            value, dy = -np.sum(hot * np.log(odds)) / len(y), (odds - hot) / len(y)
        self._steps += 1
        for name, gradient in self._gradients(x, dy).items():
            change = self._adam(name, gradient) if optimizer == "adam" else gradient
            self.params[name] = self.params[name] - rate * change
        return float(value)

    def _gradients(self, x: Array, dy: Array) -> dict[str, Array]:
        tanh, sigmoid = self._tanh, self._sigmoid
        dhidden = 0.5 * dy @ self.params["w2"]
        slope = (1 - tanh**2) * sigmoid + tanh * sigmoid * (1 - sigmoid)
        dz = dhidden * (slope + self.params["gain"] * (self._z > 0))
        return {
            "w1": x.T @ dz,
            "b1": dz.sum(axis=0),
            "gain": np.sum(dhidden * np.maximum(self._z, 0)),
            "w2": 0.5 * dy.T @ self._hidden,
            "b2": dy.sum(axis=0, keepdims=True),
            "shift": -2 * dy.sum(axis=0),
        }

    def _adam(self, name: str, gradient: Array) -> Array:
        mean, square = self._moments[name]
        mean, square = 0.9 * mean + 0.1 * gradient, 0.999 * square + 0.001 * gradient**2
        self._moments[name] = mean, square
        scale = np.sqrt(square / (1 - 0.999**self._steps)) + 1e-8
        return np.asarray(mean / (1 - 0.9**self._steps) / scale)
