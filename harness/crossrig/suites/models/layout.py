"""What lies beside a model: its inputs, its outputs and its settings.

A file called `model.EXT` has ONNX's test layout: `data.json` and `test_data_set_N/`. Any file
`net.EXT` may have `net.data.json`, `net.inputs.npz` and `net.outputs.npz`.
"""

import json
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from msgspec import Meta

from crossrig.cases.compare import Tolerance
from crossrig.core import dtypes
from crossrig.core.dtypes import Array
from crossrig.core.errors import InputError
from crossrig.core.kinds import ValueKind
from crossrig.core.text import listed, suggestion
from crossrig.models.shapes import ModelError
from crossrig.params.formats import open_params
from crossrig.suites.models.exports import require_onnx
from crossrig.suites.models.trial import ONNX_DEFAULT
from crossrig_devices.typed_files import Table, decode

_KEYS = ("rtol", "atol", "steps", "cosine", "top_k", "inputs", "files")
_INPUT_KEYS = ("dtype", "shape", "range")
_MOST_STEPS = 127
_SHAPE = ValueKind(tuple[str | Annotated[int, Meta(ge=0)], ...], 'a list such as ["n", 3]')
_COSINE = ValueKind(Annotated[float, Meta(gt=0, lt=1)] | None, "above 0 and under 1, such as 0.999")
_TOP_K = ValueKind(Annotated[int, Meta(ge=1)] | None, "a whole number from 1 up")
_FILES = ValueKind(list[str] | None, 'a list such as ["net.bin"]')


class DataSet(NamedTuple):
    name: str
    inputs: dict[str, Array]
    outputs: dict[str, Array] | None


@dataclass(frozen=True)
class ModelSettings:
    tolerance: Tolerance | None = None
    steps: float | None = None
    inputs: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """For each seeded input, the fields of its `InputSpec` that the user states."""
    cosine: float | None = None
    top_k: int | None = None
    files: tuple[str, ...] | None = None
    """The model's other files, if the user names them."""

    @property
    def states_a_measure(self) -> bool:
        """True if the user has said how near outputs must be, so that nothing is measured."""
        return any(x is not None for x in (self.tolerance, self.steps, self.cosine, self.top_k))


def _numbered(folder: Path, pattern: str) -> list[Path]:
    found = [(re.fullmatch(pattern, path.name), path) for path in folder.iterdir()]
    return [path for _, path in sorted((int(match[1]), path) for match, path in found if match)]


def data_sets(folder: Path) -> list[Path]:
    return [path for path in _numbered(folder, r"test_data_set_(\d+)") if path.is_dir()]


def _folders(model: Path) -> list[Path]:
    return data_sets(model.parent) if model.stem == "model" and model.exists() else []


def _settings_files(model: Path) -> list[Path]:
    in_layout = [model.with_name("data.json")] if model.stem == "model" else []
    return [model.with_name(f"{model.stem}.data.json"), *in_layout]


def _archives(model: Path) -> list[Path]:
    return [model.with_name(f"{model.stem}.{role}.npz") for role in ("inputs", "outputs")]


def files_beside(model: Path) -> list[Path]:
    """Those that a run pins. The many files of data sets are not among them."""
    return [path for path in (*_settings_files(model), *_archives(model)) if path.exists()]


def _with_keys(table: Any, known: Sequence[str], strict: bool = True) -> Mapping[str, Any]:
    """Unless `strict`, a key that is unlike any of the known ones is passed over."""
    if not isinstance(table, dict):
        raise ValueError(f"{table!r:.40} should be an object")
    kept = {key: value for key, value in table.items() if strict or suggestion(key, known)}
    return Table(kept).with_keys(known).values


def _input(stated: Any) -> dict[str, Any]:
    stated = _with_keys(stated, _INPUT_KEYS)
    fields: dict[str, Any] = {}
    if "dtype" in stated:
        fields["dtype"] = dtypes.BY_CODE[dtypes.dlpack_code(str(stated["dtype"]))]
    if "shape" in stated:
        fields["dims"] = Table(stated).get("shape", _SHAPE)
    if "range" in stated:
        match stated["range"]:
            case [int() | float() as low, int() | float() as high] if 0 <= high - low < math.inf:
                fields["bounds"] = low, high
            case other:
                raise ValueError(f"a range is [least, most], not {other!r:.40}")
    return fields


def _files(stated: list[str] | None, model: Path) -> tuple[str, ...] | None:
    if stated is None:
        return None
    for name in stated:
        if "/" in name or name.startswith(".") or not (model.parent / name).is_file():
            raise ValueError(f"files names {name!r}, which is no file beside {model.name}")
    return tuple(name for name in dict.fromkeys(stated) if name != model.name)


def settings(model: Path) -> ModelSettings:
    path = next((each for each in _settings_files(model) if each.exists()), None)
    if path is None:
        return ModelSettings()
    try:
        stated = json.loads(decode(path.read_bytes()))
        stated = _with_keys(stated, _KEYS, strict=path.name != "data.json")  # ONNX's has more.
        rtol = float(stated.get("rtol", ONNX_DEFAULT.rtol))
        atol = float(stated.get("atol", ONNX_DEFAULT.atol))
        steps = float(stated["steps"]) if "steps" in stated else None
        inputs = {name: _input(each) for name, each in stated.get("inputs", {}).items()}
        table = Table(stated)
        cosine, top_k = table.get("cosine", _COSINE), table.get("top_k", _TOP_K)
        files = _files(table.get("files", _FILES), model)
    except (OSError, ValueError, TypeError, AttributeError, RecursionError, InputError) as error:
        raise ModelError(f"cannot read {path}: {error}") from None
    if not (0 <= rtol < 1 and 0 <= atol < math.inf and 0 <= (steps or 0) <= _MOST_STEPS):
        raise ModelError(f"with the tolerances in {path}, a result would prove nothing")
    has_tolerance = "rtol" in stated or "atol" in stated
    tolerance = Tolerance(rtol=rtol, atol=atol) if has_tolerance else None
    return ModelSettings(tolerance, steps, inputs, cosine, top_k, files)


def _archive(path: Path, names: Sequence[str] | None) -> dict[str, Array]:
    with open_params(path) as file:
        arrays = {tensor.name: tensor.array() for tensor in file.tensors}
    if names is not None and set(arrays) != set(names):
        raise ModelError(f"{path} holds {listed(arrays)}, but the model has {listed(names)}")
    return arrays


def _tensors(folder: Path, role: str, names: Sequence[str] | None) -> dict[str, Array]:
    """By their own names if those are the model's, and otherwise by number."""
    if (archive := folder / f"{role}s.npz").exists():
        return _archive(archive, names)
    paths = _numbered(folder, rf"{role}_(\d+)\.pb")
    if names is not None and len(paths) != len(names):
        raise ModelError(
            f"{folder} has {len(paths)} {role}_N.pb files, but the model has {len(names)} {role}s"
        )
    tensors = [_read_tensor(path) for path in paths]
    own = [name or str(at) for at, (name, _) in enumerate(tensors)]
    chosen = own if names is None or set(own) == set(names) else names
    return {name: array for name, (_, array) in zip(chosen, tensors, strict=True)}


def _read_tensor(path: Path) -> tuple[str, Array]:
    require_onnx()
    import onnx

    from crossrig.models.onnx_import import UNREADABLE

    try:
        tensor = onnx.load_tensor(path, format="protobuf")
        array = onnx.numpy_helper.to_array(tensor)
        dtypes.dlpack_code(array.dtype)
    except (*UNREADABLE, InputError) as error:
        raise ModelError(f"cannot read {path}: {error}") from None
    return tensor.name, array


def stored(
    model: Path, inputs: Sequence[str] | None, outputs: Sequence[str] | None
) -> list[DataSet]:
    """The names are None for a format that crossrig cannot read.

    Outputs are the user's to give, but a data set that has lost its own is an error. So inputs
    may stand alone only in an .npz file, which ONNX's layout does not have.
    """
    found = []
    for folder in _folders(model):
        alone = (folder / "inputs.npz").exists() and not any(folder.glob("output*"))
        given = _tensors(folder, "input", inputs)
        expected = None if alone else _tensors(folder, "output", outputs)
        found.append(DataSet(folder.name, given, expected or None))
    ins, outs = _archives(model)
    if ins.exists() or outs.exists():
        if inputs and not ins.exists():
            raise ModelError(f"{outs} needs the inputs that gave it, in {ins.name}")
        given = _archive(ins, inputs) if ins.exists() else {}
        found.append(DataSet(ins.name, given, _archive(outs, outputs) if outs.exists() else None))
    return found
