"""Params files on the host: TVM, safetensors, GGUF and NumPy."""

import io
import os
from collections.abc import Mapping
from typing import Any

from crossrig.core.dtypes import Array
from crossrig.core.errors import InputError
from crossrig.params.base import Options
from crossrig.params.formats import get_format, open_params, write_params
from crossrig.params.tensor import Tensor
from crossrig_devices.targets import ByteOrder

__all__ = ["load_param_dict", "save_param_dict"]


def load_param_dict(
    source: bytes | bytearray | memoryview | str | os.PathLike[str],
    *,
    tvm_version: str | None = None,
) -> dict[str, Array]:
    """Reads a file, or its bytes, into new row-major arrays in this host's byte order.

    The format is told from the content. Quantised GGUF tensors come back as float32.
    `tvm_version`, such as "0.16", names the TVM that wrote the file: float8 codes moved in 0.21.
    """
    with open_params(source, Options(tvm_version=tvm_version)) as file:
        return {tensor.name: tensor.array() for tensor in file.tensors}


def save_param_dict(
    params: Mapping[str, Any],
    format: str = "tvm",
    *,
    byteorder: ByteOrder = "little",
    tvm_version: str | None = None,
) -> bytes:
    """The bytes of a "tvm", "safetensors", "gguf", "npz" or "npy" file that holds `params`.

    Arrays may have either byte order and any layout. `byteorder` is the file's, and only GGUF and
    NumPy files can be "big". `tvm_version` names the TVM that will read the file: bool and float8
    codes moved in 0.23 and 0.21.
    """
    if not isinstance(params, Mapping):
        raise InputError(f"params are a mapping of names to arrays, not {type(params).__name__}")
    tensors = [Tensor.of(name, value) for name, value in params.items()]
    out = io.BytesIO()
    write_params(get_format(format), tensors, out, Options(byteorder, tvm_version))
    return out.getvalue()
