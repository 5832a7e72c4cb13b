"""Checks the gguf package's reader and its dequantisers. Run `crossrig check` in this folder."""

import gguf


def load_params_gguf_path(path):
    tensors = {}
    for tensor in gguf.GGUFReader(path).tensors:
        is_plain = tensor.data.dtype != "uint8"
        if tensor.tensor_type == gguf.GGMLQuantizationType.BF16:
            raise NotImplementedError("NumPy has no bfloat16")
        data = tensor.data if is_plain else gguf.dequantize(tensor.data, tensor.tensor_type)
        tensors[tensor.name] = data
    return tensors
