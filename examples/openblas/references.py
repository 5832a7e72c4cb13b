"""What NumPy says of each routine in pyproject.toml. Each takes the call's inputs by name."""

import numpy as np


def dot(x, y):
    return x @ y


def strided_dot(x, y):
    return x[:, 0] @ y[:, 0]


def asum(x):
    return np.abs(x).sum(dtype=np.float64)


def nrm2(x):
    return np.linalg.norm(x.astype(np.float64))


def iamax(x):
    return np.abs(x).argmax()


def axpy(alpha, x, y):
    return alpha * x + y


def scal(alpha, x):
    return alpha * x


def rot(x, y, c, s):
    return c * x + s * y, c * y - s * x


def gemv(alpha, a, x, beta, y, n):
    return alpha * (a[:, :n] @ x) + beta * y


def ger(alpha, x, y, a):
    return a + alpha * np.outer(x, y)


def gemm(alpha, a, b, beta, c):
    return alpha * (a @ b) + beta * c
