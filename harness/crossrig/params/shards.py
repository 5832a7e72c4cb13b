"""Sharded safetensors: a JSON index that names the file of each tensor."""

import json
from pathlib import Path

from crossrig.core.errors import InputError
from crossrig.params import safetensors, wrong_file_types
from crossrig.params.base import Options, ParamFile
from crossrig.params.source import MAX_HEADER_BYTES, Source
from crossrig.params.tensor import quoted


def resolve(path: Path) -> Path:
    """For a model's folder, its index, or else its one safetensors file. Else the path itself."""
    try:
        if not path.is_dir():
            return path
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    found = list(path.glob("*.safetensors.index.json")) or list(path.glob("*.safetensors"))
    if len(found) != 1:
        raise InputError(
            f"{path} is a folder, and does not hold exactly one *.safetensors.index.json or "
            "*.safetensors file. Name the file to read."
        )
    return found[0]


def recognises(head: bytes) -> bool:
    return head.removeprefix(b"\xef\xbb\xbf").lstrip().startswith(b"{")


def read(source: Source, options: Options) -> ParamFile:
    shards, tensors = [], {}
    places = _weight_map(source)
    if source.path is None:
        raise source.error("this is the index of sharded safetensors. Pass its path instead.")
    for file in sorted(set(places.values())):
        shard = _read_shard(source, source.path.parent, file, options)
        for tensor in shard.tensors:
            if places.get(tensor.name) != file:
                raise source.error(f"{file} has {quoted(tensor.name)}, which is not listed for it")
            tensors[tensor.name] = tensor
        shards.append(shard)
    for name in sorted(places.keys() - tensors.keys()):
        raise source.error(f"it lists {quoted(name)} in {places[name]}, which lacks it")
    metadata = {key: value for shard in shards for key, value in shard.metadata.items()}
    return ParamFile("safetensors", list(tensors.values()), source.path, "little", metadata, shards)


def _weight_map(source: Source) -> dict[str, str]:
    try:
        index = json.loads(source.head(MAX_HEADER_BYTES))
    except RecursionError:
        raise source.error("it is JSON that nests too deep to be a safetensors index") from None
    except ValueError as error:
        raise source.error(f"it starts like JSON, but is cut short or damaged: {error}") from None
    places = index.get("weight_map")
    if not isinstance(places, dict) or not all(isinstance(file, str) for file in places.values()):
        raise source.error(
            "it is JSON, not weights, and has no weight_map as a safetensors index does. "
            f"It starts {source.head(80)!r}"
        )
    return places


def _read_shard(index: Source, folder: Path, file: str, options: Options) -> ParamFile:
    # Symlinks are followed, as the Hugging Face cache is made of them.
    if Path(file).is_absolute() or ".." in Path(file).parts or not file.isprintable():
        raise index.error(f"the shard {quoted(file)} is not inside the index's folder")
    try:
        source = Source(folder / file, index.stack)
    except InputError as error:
        raise index.error(f"a shard is missing: {error}") from None
    if not safetensors.FORMAT.recognises(source.head(wrong_file_types.HEAD_BYTES)):
        raise wrong_file_types.identify(source, "a safetensors file")
    return safetensors.FORMAT.read(source, options)
