"""Checks the safetensors package's loader and saver. Run `crossrig check` in this folder."""

import safetensors.numpy


def load_params_safetensors(file):
    try:
        return safetensors.numpy.load(file)
    except KeyError as dtype:  # Such as BF16, which NumPy lacks
        raise NotImplementedError(dtype) from None


def save_params_safetensors(tensors):
    return safetensors.numpy.save(tensors)
