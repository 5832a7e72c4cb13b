"""Finds the models that `--model` names, of any format."""

import functools
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from crossrig.core.errors import InputError
from crossrig.core.folders import walk
from crossrig.suites.models.exports import ONNX, TFLITE, require_onnx
from crossrig.suites.models.layout import data_sets, files_beside, settings
from crossrig_devices.user_files import trying_to

OTHER_FORMATS = ("ort", TFLITE, "onnxtxt", "onnxtext", "onnxjson")
# One that is packed or half downloaded counts, so that it is an error and not passed over.
_ONNX_NAME = r"\.onnx(\.(gz|bz2|xz|zst|zip|tar|tar\.gz|part|crdownload|incomplete|\d))?"
_MODEL_NAME = re.compile(rf"({_ONNX_NAME}|\.({'|'.join(OTHER_FORMATS)}))\s*$", re.IGNORECASE)
_BESIDE_A_MODEL = (".json", ".npz", ".data", ".onnx_data")
_NO_PART_OF_A_MODEL = re.compile(
    r"\.(c|cc|cpp|cxx|h|hh|hpp|py|sh|md|log|o|a|so|env|key|pem|bak|orig)$", re.IGNORECASE
)


@dataclass(frozen=True)
class ModelSource:
    name: str
    path: Path
    """The model's file, or its folder in ONNX's test layout."""
    file: Path
    format: str
    given: Path
    """What `--model` named."""

    @property
    def files(self) -> list[Path]:
        return [self.file, *self._external_data(), *files_beside(self.file)]

    def companions(self) -> list[Path]:
        """The model's other files: those that its settings name, or else those of its stem."""
        if (stated := settings(self.file).files) is not None:
            return [self.file.with_name(name) for name in stated]
        if self.format in (ONNX, *OTHER_FORMATS):
            return []
        return sorted(
            path
            for path in self.file.parent.iterdir()
            if path.suffix and path.stem == self.file.stem and path != self.file
            if path.is_file() and not path.name.startswith(".")
            if not _NO_PART_OF_A_MODEL.search(path.name) and not _MODEL_NAME.search(path.name)
        )

    def _external_data(self) -> list[Path]:
        if self.format != ONNX:
            return []
        require_onnx()
        from crossrig.models.onnx_import import external_files

        return external_files(self.file)


def _format(file: Path) -> str:
    if file.is_file():
        with file.open("rb") as opened:
            if opened.read(8)[4:] == b"TFL3":
                return TFLITE
    if re.search(rf"{_ONNX_NAME}\s*$", file.name, re.IGNORECASE):
        return ONNX
    return file.suffix[1:].strip().lower() or ONNX


def _model_file(folder: Path) -> Path:
    if os.path.lexists(folder / "model.onnx"):
        return folder / "model.onnx"
    others = [each for each in folder.glob("model.*") if each.suffix not in _BESIDE_A_MODEL]
    return others[0] if len(others) == 1 else folder / "model.onnx"


def _is_test_folder(path: Path) -> bool:
    """A folder with test data and no model counts, so that it is an error and not passed over."""
    return path.is_dir() and (os.path.lexists(path / "model.onnx") or bool(data_sets(path)))


def _models_in(folder: Path) -> list[Path]:
    """At any depth. A folder in ONNX's test layout stands for its model."""
    every = [folder, *walk(folder)]
    tests = {path: _model_file(path) for path in every if _is_test_folder(path)}
    return [
        path
        for path in every
        if path in tests
        or (_MODEL_NAME.search(path.name) and path != tests.get(path.parent) and not path.is_dir())
    ]


def _sources(name: str, given: Path) -> Iterator[ModelSource]:
    found = _models_in(given) if given.is_dir() else [given]
    if not found:
        raise InputError(
            f"{given} has no model.onnx or other .onnx file, and no folder in it has one"
        )
    for path in found:
        file = _model_file(path) if path.is_dir() else path
        label = name if path == given else f"{name}/{path.relative_to(given)}"
        yield ModelSource(label, path, file, _format(file), given)


@functools.lru_cache(maxsize=1)
def find(models: tuple[str, ...]) -> list[ModelSource]:
    paths = list(dict.fromkeys(map(Path, models)))
    short = [path.name for path in paths]
    sources: list[ModelSource] = []
    for path in paths:
        name = path.name if path.name and short.count(path.name) == 1 else str(path)
        with trying_to(f"read {path}"):
            sources += _sources(name, path)
    return sources
