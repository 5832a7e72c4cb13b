"""Finds all the files that `--params` stands for, so that a part never passes as the whole.

A folder stands for every checkpoint in it, at any depth. A shard stands for its whole model, which
is known from an index beside it, from a name such as x-00001-of-00004, or from a GGUF's metadata.
"""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path

from crossrig.core.errors import InputError
from crossrig.core.folders import walk
from crossrig.params import gguf, shards
from crossrig.params.formats import READERS, all_formats, open_params

_INDEX = ".safetensors.index"
_MAY_BE_WEIGHTS = (
    *(suffix for reader in READERS for suffix in reader.suffixes),
    *(".h5", ".keras", ".msgpack", ".ot", ".pb", ".pte", ".pdparams", ".ggml"),
)


def checkpoint_files(names: Iterable[str]) -> list[str]:
    """Files to open one by one, each once. Raises InputError if part of a model is missing."""
    found: dict[Path, str] = {}
    for name in names:
        path = Path(name)
        try:
            files = _whole_models(_in_folder(path) if path.is_dir() else [path])
            # A folder of one model goes by the name that the user gave.
            alone = len(files) == 1 and shards.candidates(path) == files
        except OSError as error:
            raise InputError(f"cannot read {error.filename or path}: {error.strerror}") from None
        for file in files:
            found.setdefault(file, name if alone or file == path else str(file))
    return list(found.values())


def _is_index(path: Path) -> bool:
    name = path.name.lower()
    return _INDEX in name and name.endswith(".json") and not name.startswith("._")


def _holds_weights(path: Path) -> bool:
    """A .bin or .pt file may hold anything, such as a trainer's settings."""
    try:
        with open_params(path, partial=True) as file:
            return bool(file.tensors or file.unread)
    except InputError:
        return False  # `left_out` tells of it.


def left_out(names: Iterable[str], files: Iterable[str]) -> dict[str, str]:
    """The folders' files that are named as weights are, and that `files` does not lead to.

    Each comes with why it cannot be read, or with "" if it was read and holds no tensors.
    """
    held = [path for name in names if Path(name).is_dir() for path in walk(Path(name))]
    others = [path for path in held if path.suffix.lower() in _MAY_BE_WEIGHTS and not path.is_dir()]
    read: set[Path] = set()
    for name in files if others else ():
        with open_params(name, partial=True) as file:
            read.update(file.paths)
    return {str(path): _why_unread(path) for path in others if path not in read}


def _why_unread(path: Path) -> str:
    try:
        with open_params(path, partial=True):
            return ""
    except InputError as error:
        return str(error).removeprefix(f"{path}: ")


def _in_folder(folder: Path) -> list[Path]:
    suffixes = tuple(each.suffix.lower() for each in all_formats().values())
    held = [path for path in walk(folder) if not path.is_dir()]
    files = [path for path in held if _is_index(path) or path.name.lower().endswith(suffixes)]
    others = [path for path in held if path.suffix.lower() in _MAY_BE_WEIGHTS and path not in files]
    files += filter(_holds_weights, others)
    if not files:
        why = [f" {path.name}: {_why_unread(path) or 'it holds no tensors'}" for path in others[:1]]
        raise InputError(
            f"{folder} is a folder with no {', '.join(suffixes)} file, nor a model. "
            f"Name the file to read.{''.join(why)}"
        )
    return files


def _whole_models(paths: list[Path]) -> list[Path]:
    files: list[Path] = []
    covered: set[Path] = set()
    waiting = sorted(paths, key=lambda path: not _is_index(path))[::-1]
    while waiting:
        if (path := waiting.pop()) in covered:
            continue
        covered.add(path)
        if not _is_index(path) and (indexes := [*_indexes_of(path)]):
            waiting += indexes
            continue
        with open_params(path, partial=True) as file:
            parts = [shard.path for shard in file.shards if shard.path] or [path]
            covered.update(parts)
            siblings = [each for part in parts for each in shards.numbered_set(part)]
            count = file.metadata.get("split.count")
            if isinstance(count, gguf.MetadataValue) and count.value not in (0, len(siblings)):
                raise InputError(
                    f"{path} is one of {count} parts of a split GGUF, and its name does not lead "
                    "to the others. Name them as in model-00001-of-00004.gguf, or merge them."
                )
            # The first part of a split GGUF may hold only the metadata.
            if file.tensors or file.unread or len(siblings) == 1:
                files.append(path)
        waiting += siblings[::-1]
    return files or paths


def _indexes_of(path: Path) -> Iterator[Path]:
    for index in sorted(filter(_is_index, path.parent.glob("*"))):
        try:
            if path.name in json.loads(index.read_bytes())["weight_map"].values():
                yield index
        except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
            continue  # It was not asked for, and a numbered name still leads to the other shards.
