"""The functions in correct.c: each one's arguments, and what NumPy says, if it can."""

from pathlib import Path

import ml_dtypes
import numpy as np

from tests.functions.faults import MAP, MATMUL, ONE, TWO, dot, softmax, total, wide

SOURCE = Path(__file__).with_name("correct.c")


def log_sum_exp(x):
    return x.max() + np.log(np.exp(wide(x) - x.max()).sum())


def norm(x):
    return np.linalg.norm(wide(x))


def attention(q, keys, v, d):
    return softmax(dot(keys, q) / np.sqrt(d)) @ v


def gelu(x):
    return 0.5 * wide(x) * (1 + np.tanh(0.7978845608 * (x + 0.044715 * wide(x) ** 3)))


def rotate(x, angle, n):
    return (wide(x).view(complex) * np.exp(1j * float(angle) * np.arange(n // 2) / 10)).view(float)


def dot_q8(a, b):
    return dot(wide(a["scale"]) * b["scale"], (wide(a["values"]) * b["values"]).sum(1))


def dot_bf16(a, b):
    return a.view(ml_dtypes.bfloat16).astype(float) @ b.view(ml_dtypes.bfloat16).astype(float)


CORRECT = {
    "sum_f32": (ONE, total),
    "sum_f64": (ONE, total),
    "dot_f32": (TWO, lambda a, b: a @ b),
    "dot_f64": (TWO, dot),
    "dot_bf16": (TWO, dot_bf16),
    "mean": (ONE, lambda x: x.mean()),
    "variance": (ONE, lambda x: wide(x).var()),
    "variance_one_pass": (ONE, lambda x: wide(x).var()),
    "norm": (ONE, norm),
    "distance": (TWO, lambda a, b: norm(wide(a) - b)),
    "cosine": (TWO, lambda a, b: dot(a, b) / (norm(a) * norm(b) + 1e-8)),
    "log_sum_exp": (ONE, log_sum_exp),
    "product": (ONE, lambda x: x.prod()),
    "prefix_sums": (MAP, lambda x: wide(x).cumsum()),
    "softmax": (MAP, softmax),
    "log_softmax": (MAP, lambda x: x - log_sum_exp(x)),
    "layer_norm": (
        "x[n], gain[n], bias[n], y[n], n",
        lambda x, gain, bias: (x - wide(x).mean()) / np.sqrt(wide(x).var() + 1e-5) * gain + bias,
    ),
    "rms_norm": ("x[n], y[n], eps, n", lambda x, eps: x / np.sqrt((wide(x) ** 2).mean() + eps)),
    "matmul": (MATMUL, lambda a, b: a @ b),
    "gemv": (
        "alpha, a[m, n], x[n], beta, inout(y[m]), m, n",
        lambda alpha, a, x, beta, y: alpha * (a @ x) + beta * y,
    ),
    "dense_relu": (
        "a[m, n], x[n], bias[m], y[m], m, n",
        lambda a, x, bias: np.maximum(dot(a, x) + bias, 0),
    ),
    "convolve": ("x[n + k - 1], w[k], y[n], n, k", lambda x, w: np.correlate(x, w)),
    "attention": ("q[d], keys[n, d], v[n, d], y[d], n, d", attention),
    "axpy": ("alpha, x[n], inout(y[n]), n", lambda alpha, x, y: alpha * wide(x) + y),
    "sigmoid": (MAP, lambda x: 1 / (1 + np.exp(-wide(x)))),
    "gelu": (MAP, gelu),
    "cubic": (MAP, lambda x: (wide(x) - 1) ** 3),
    "rotate": ("x[n // 2 * 2], y[n], angle, n", rotate),
    "quantise": ("x[n], y[n // 32], n", None),
    "dot_q8": ("a[n // 32], b[n // 32], n", dot_q8),
    "nearest": ("points[m, n], x[n], m, n", None),
    "complex_dot": ("a[n], b[n], y[1], n", lambda a, b: a.astype(complex) @ b),
}
