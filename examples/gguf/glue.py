"""Checks the gguf package's reader and its dequantisers. Run `crossrig check` in this folder."""

import gguf


def load_params_gguf_path(path):
    tensors = {}
    for tensor in gguf.GGUFReader(path).tensors:
        data = tensor.data
        if data.dtype == "uint8":  # The reader leaves quantised blocks and bfloat16 as bytes.
            data = gguf.dequantize(data, tensor.tensor_type)
        tensors[tensor.name] = data
    return tensors
