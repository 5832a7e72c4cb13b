"""Rewrites a params file in another format or byte order."""

import dataclasses
from pathlib import Path

from crossrig.core.errors import FormatError, InputError
from crossrig.core.text import listed
from crossrig.params import gguf
from crossrig.params.base import Options, ParamFile, ParamsFormat
from crossrig.params.formats import all_formats, write_params
from crossrig.params.tensor import quoted
from crossrig_devices.user_files import replacing


def convert(
    file: ParamFile, path: Path, format: ParamsFormat, options: Options, *, dequantise: bool = False
) -> list[str]:
    """Keeps every tensor's name, dtype, shape and bits, or raises. Returns notes on the rest."""
    tensors = [tensor.dequantised() if dequantise else tensor for tensor in file.tensors]
    for tensor in tensors:
        if tensor.quant and not format.quantised:
            raise FormatError(
                f"tensor {quoted(tensor.name)} is quantised ({tensor.type_name}), and "
                f"{format.name} would lose its blocks. Pass --dequantise to store it as float32."
            )
    kept = gguf.writable(file.metadata) if format.name == file.format else {}
    left = [quoted(key) for key in file.metadata if key not in kept]
    bare = [quoted(t.name) for t in tensors if t.packed and format.name != file.format]
    lost = f"the type of {bare[0]}" if bare else ""
    if file.format not in all_formats():
        lost = "all but its weights"
    elif left:
        lost = "its metadata"
    if lost and path.exists() and any(map(path.samefile, file.paths)):
        raise FormatError(f"replacing {path} would lose {lost}. Write to another file.")
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is not a regular file")
    with replacing(path) as out:
        write_params(format, tensors, out, dataclasses.replace(options, metadata=kept))
    notes = []
    if bare:
        notes.append(f"stored as their bytes in uint8, without type and shape: {listed(bare, 5)}")
    if left:
        notes.append(f"metadata that {path} does not carry: {listed(left, 5)}")
    if format.name == "npy" and tensors[0].name != path.stem:
        notes.append(f"an .npy file does not carry the tensor's name, {quoted(tensors[0].name)}")
    return notes
