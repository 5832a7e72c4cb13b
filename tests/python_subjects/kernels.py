"""Elementwise ops that do their own broadcasting, in which the tests plant faults."""

import numpy as np


def _spread(array, shape):
    padded = (1,) * (len(shape) - array.ndim) + array.shape
    strides = (0,) * (len(shape) - array.ndim) + array.strides
    steps = [0 if extent == 1 else stride for extent, stride in zip(padded, strides, strict=True)]
    return np.lib.stride_tricks.as_strided(array, shape, steps).reshape(-1)


def _elementwise(op, a, b):
    if a.dtype.name not in ("float32", "int32", "int64", "uint8"):
        raise NotImplementedError(a.dtype.name)
    shape = np.broadcast_shapes(a.shape, b.shape)
    result = op(_spread(a, shape), _spread(b, shape))
    return result.reshape(shape)


def add(a, b):
    return _elementwise(np.add, a, b)


def subtract(a, b):
    """Its result is always big-endian, which counts by its values."""
    result = _elementwise(np.subtract, a, b)
    return result.astype(result.dtype.newbyteorder(">"))


def maximum(a, b):
    """NumPy's own uses NEON on armv7, which flushes subnormal numbers."""
    return _elementwise(lambda x, y: np.where((x > y) | (x != x), x, y), a, b)


def remainder(a, b):
    return _elementwise(np.remainder, a, b)
