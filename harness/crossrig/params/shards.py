"""Sharded safetensors: a JSON index that names the file of each tensor."""

import json
import re
from pathlib import Path

from crossrig.core.errors import InputError
from crossrig.params import safetensors, wrong_file_types
from crossrig.params.base import Options, ParamFile
from crossrig.params.source import MAX_HEADER_BYTES, FileSource
from crossrig.params.tensor import quoted
from crossrig_devices.typed_files import decode
from crossrig_devices.user_files import trying_to

_NUMBERED = re.compile(r"(.*?)(\d{1,6})([-_]of[-_](\d{1,6})(?!\d).*)", re.IGNORECASE)


def numbered_set(path: Path) -> list[Path]:
    """All the shards that a name such as x-00001-of-00004 speaks of. Each must exist."""
    match = _NUMBERED.fullmatch(path.name)
    if not match or int(match[2]) > int(match[4]):
        return [path]
    before, digits, after, count = match[1], len(match[2]), match[3], int(match[4])

    def shard(number: int) -> Path:
        padded = path.with_name(f"{before}{number:0{digits}}{after}")
        bare = path.with_name(f"{before}{number}{after}")
        return bare if not padded.exists() and bare.exists() else padded

    first = 0 if shard(0).exists() else 1
    files = [shard(number) for number in range(first, first + count)]
    if missing := [file.name for file in files if not file.exists()]:
        raise InputError(
            f"{path} is one shard of {count}, and {len(missing)} of them cannot be found, such as "
            f"{missing[0]}. Fetch the rest. To use this part alone, give it a name with no number."
        )
    return files


def candidates(folder: Path) -> list[Path]:
    return list(folder.glob("*.safetensors.index.json")) or list(folder.glob("*.safetensors"))


def resolve(path: Path) -> Path:
    """For a model's folder, its index, or else its one safetensors file. Else the path itself."""
    with trying_to(f"read {path}"):
        if not path.is_dir():
            return path
    found = candidates(path)
    if len(found) != 1:
        raise InputError(
            f"{path} is a folder, and does not hold exactly one *.safetensors.index.json or "
            "*.safetensors file. Name the file to read."
        )
    numbered_set(found[0])
    return found[0]


def recognises(head: bytes) -> bool:
    """JSON may be in UTF-16, as PowerShell's `>` writes it, and `json.loads` takes that."""
    text = decode(head, errors="replace")
    return len(head) > 8 and "\0" not in text and text.lstrip().startswith("{")


def read(source: FileSource, options: Options) -> ParamFile:
    shards, found = [], set()
    places = _weight_map(source)
    if source.path is None:
        raise source.error("this is the index of sharded safetensors. Pass its path instead.")
    for file in sorted(set(places.values())):
        shard = _read_shard(source, source.path.parent, file, options)
        for name in [t.name for t in shard.tensors] + [lost.name for lost in shard.unread]:
            if places.get(name) != file:
                raise source.error(f"{file} has {quoted(name)}, which is not listed for it")
            found.add(name)
        shards.append(shard)
    for name in sorted(places.keys() - found):
        raise source.error(f"it lists {quoted(name)} in {places[name]}, which lacks it")
    metadata = {key: value for shard in shards for key, value in shard.metadata.items()}
    tensors = [tensor for shard in shards for tensor in shard.tensors]
    unread = [lost for shard in shards for lost in shard.unread]
    return ParamFile("safetensors", tensors, source.path, "little", metadata, shards, unread=unread)


def _weight_map(source: FileSource) -> dict[str, str]:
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


def _read_shard(index: FileSource, folder: Path, file: str, options: Options) -> ParamFile:
    # Symlinks are followed, as the Hugging Face cache is made of them.
    if Path(file).is_absolute() or ".." in Path(file).parts or not file.isprintable():
        raise index.error(f"the shard {quoted(file)} is not inside the index's folder")
    try:
        source = FileSource(folder / file, index.stack)
    except InputError as error:
        raise index.error(f"a shard is missing: {error}") from None
    if not safetensors.FORMAT.recognises(source.head(wrong_file_types.HEAD_BYTES)):
        raise wrong_file_types.identify(source, "a safetensors file")
    return safetensors.FORMAT.read(source, options)
