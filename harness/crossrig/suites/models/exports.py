"""How a user's model runtime is called. Nothing here needs the onnx package until it is used."""

import importlib
import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from crossrig.calls.files import PATH_SUFFIX, OnDisk, StoredFile
from crossrig.cases.case import Case, Expectation
from crossrig.cases.dialect import Rules
from crossrig.cases.suite import Job
from crossrig.core.dtypes import Array
from crossrig.suites.models.trial import ModelOutputs

ONNX, TFLITE = "onnx", "tflite"
_RUN, _KEEP = "run_model_", "keep_model_"


def run_exports(format: str) -> tuple[str, str]:
    return f"{_RUN}{format}", f"{_RUN}{format}{PATH_SUFFIX}"


def keep_exports(format: str) -> tuple[str, str]:
    return f"{_KEEP}{format}", f"{_KEEP}{format}{PATH_SUFFIX}"


def require_onnx() -> None:
    """Raises the error that names the extra, in place of an ImportError further on."""
    importlib.import_module("crossrig.models.onnx_import")


@dataclass(frozen=True)
class Runtime:
    """A subject's exports for one format."""

    format: str
    export: str
    keep: str = ""
    name: str = ""
    """What the model's file is called on the device, if not model.FORMAT."""
    beside: tuple[OnDisk, ...] = ()
    """The model's other files."""

    @classmethod
    def among(cls, exports: Collection[str], format: str) -> list["Runtime"]:
        """The form that takes bytes comes before the one that takes a path."""
        keep = next((name for name in keep_exports(format) if name in exports), "")
        return [cls(format, name, keep) for name in run_exports(format) if name in exports]

    def rules(self, job: Job) -> Rules:
        return job.dialect.rules(self.export)

    def file(self, model: bytes | StoredFile, export: str = "") -> Any:
        by_path = (export or self.export).endswith(f"{self.format}{PATH_SUFFIX}")
        if not by_path:
            return model
        return OnDisk(model, self.name or f"model.{self.format}", self.beside)

    @property
    def takes_paths(self) -> bool:
        return f"{_RUN}{self.format}{PATH_SUFFIX}" == self.export or self.keep.endswith(
            f"{self.format}{PATH_SUFFIX}"
        )

    def arguments(self, model: bytes | StoredFile, inputs: Mapping[str, Array]) -> dict[str, Any]:
        return {"": self.file(model), **inputs}


def onnx_runtime(exports: Collection[str]) -> Runtime | None:
    """For a suite that writes ONNX models itself, and so needs the onnx package if there is one."""
    if not (found := Runtime.among(exports, ONNX)):
        return None
    require_onnx()
    return found[0]


@dataclass(slots=True, eq=False)
class ModelCase(Case):
    """A call that carries a whole ONNX model."""

    summary: str = ""
    elementwise: bool = False
    """Whether `source` holds operands that broadcast, be they inputs or weights."""

    @property
    def operands(self) -> list[Array]:
        return list(self.source.values()) if self.source and self.elementwise else []

    def describe(self) -> str:
        return self.summary

    def files(self) -> Mapping[str, bytes]:
        assert isinstance(self.args, Mapping)
        inputs = dict(self.args)
        model = inputs.pop("")
        return layout_files(getattr(model, "content", model), inputs, self.expect)


def layout_files(
    model: bytes, inputs: Mapping[str, Array], expect: Expectation
) -> dict[str, bytes]:
    """One run of a model, in ONNX's test layout."""
    from onnx import numpy_helper

    files = {"model.onnx": model}
    outputs: Mapping[str, Array] = {}
    if type(expect) is ModelOutputs:
        outputs = expect.outputs
        bounds = [expect.tolerance_of(name) for name in outputs]
        stated = {key: max(getattr(b, key) for b in bounds) for key in ("rtol", "atol")}
        if not expect.slack:  # Or `--model` would allow a quantised output the usual steps.
            stated["steps"] = 0
        files["data.json"] = json.dumps(stated).encode()
    elif (operation := expect.operation()) and operation.compute:
        outputs = {"y": operation.compute(operation.operands)}
    for role, tensors in (("input", inputs), ("output", outputs)):
        for at, (name, array) in enumerate(tensors.items()):
            tensor = numpy_helper.from_array(np.asarray(array), name)
            files[f"test_data_set_0/{role}_{at}.pb"] = tensor.SerializeToString()
    return files
