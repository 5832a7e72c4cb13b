"""Opens a file of any format, and writes one without losing anything."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO

from crossrig.core import plugins
from crossrig.core.errors import FormatError, InputError
from crossrig.core.text import listed
from crossrig.params import (
    gguf,
    npy,
    npz,
    onnx_weights,
    pytorch,
    safetensors,
    shards,
    tflite,
    tvm,
    wrong_file_types,
)
from crossrig.params.base import Options, ParamFile, ParamsFormat
from crossrig.params.source import FileSource
from crossrig.params.tensor import Tensor, quoted

READERS = (pytorch.READER, tflite.READER, onnx_weights.READER)


@plugins.hookimpl
def crossrig_params_formats() -> list[ParamsFormat]:
    return [module.FORMAT for module in (tvm, safetensors, gguf, npz, npy)]


def all_formats() -> Mapping[str, ParamsFormat]:
    return plugins.registered("crossrig_params_formats", ParamsFormat)


def get_format(name: str) -> ParamsFormat:
    if not isinstance(name, str) or name.lower() not in all_formats():
        raise FormatError(
            f"unknown format {name!r:.80}. The formats are {', '.join(all_formats())}."
        )
    return all_formats()[name.lower()]


@contextmanager
def open_params(
    content: bytes | bytearray | memoryview | str | os.PathLike[str],
    options: Options | None = None,
    format: str = "",
    *,
    partial: bool = False,
) -> Iterator[ParamFile]:
    """Unless a `format` is named, it is told from the content.

    A file with weights that cannot be read is refused, unless the caller passes `partial` and
    accounts for `ParamFile.unread` itself.
    """
    with ExitStack() as stack:
        if isinstance(content, bytes | bytearray | memoryview):
            source = FileSource(bytes(content), stack)
        elif isinstance(content, str | os.PathLike):
            source = FileSource(shards.resolve(Path(content)), stack)
        else:
            raise InputError(f"params are read from bytes or a path, not {type(content).__name__}")
        file = (get_format(format).read if format else _read)(source, options or Options())
        if file.unread and not partial:
            raise source.error(listed(map(str, file.unread), 3, "; "))
        names = [tensor.name for tensor in file.tensors] + [lost.name for lost in file.unread]
        for name, count in Counter(names).most_common(1):
            if count > 1:
                raise source.error(f"it has duplicate names: {count} tensors are {quoted(name)}")
        for tensor in file.tensors:
            if tensor.has_odd_bools():
                raise source.error(f"bool tensor {quoted(tensor.name)} has bytes above 1")
        yield file


def _read(source: FileSource, options: Options) -> ParamFile:
    head = source.head(wrong_file_types.HEAD_BYTES)
    # A checkpoint of PyTorch's is a zip archive, as an .npz file is.
    if pytorch.READER.recognises(source):
        return pytorch.READER.read(source, options)
    # safetensors has no magic number, so it is tried last.
    for each in sorted(all_formats().values(), key=lambda each: each is safetensors.FORMAT):
        if each.recognises(head):
            return each.read(source, options)
    for reader in READERS:
        if reader.recognises(source):
            return reader.read(source, options)
    if shards.recognises(head):
        return shards.read(source, options)
    raise wrong_file_types.identify(
        source, "a TVM params, safetensors, GGUF, .npy, .npz, PyTorch, ONNX or TFLite file"
    )


def write_params(
    format: ParamsFormat, tensors: Sequence[Tensor], out: BinaryIO, options: Options
) -> None:
    """Writes to a new file, after checking that the format can hold every tensor."""
    if options.byteorder not in format.byteorders and not options.native:
        raise FormatError(f"a {format.name} file is always little-endian")
    if not format.quantised:
        tensors = [tensor.dequantised() for tensor in tensors]
    for tensor in tensors:
        if why := format.why_unwritable(tensor, options):
            others = [
                name
                for name, each in all_formats().items()
                if not each.why_unwritable(tensor, Options())
            ]
            raise FormatError(
                f"cannot save tensor {quoted(tensor.name)} ({tensor.type_name}) as {format.name}: "
                f"{why}. Formats that can hold it: {', '.join(others)}."
            )
    format.write(tensors, out, options)
