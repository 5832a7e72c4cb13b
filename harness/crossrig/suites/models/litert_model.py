"""A .tflite model, with LiteRT as its judge."""

import struct
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from ai_edge_litert import interpreter, schema_py_generated

from crossrig.cases.compare import is_float
from crossrig.core.dtypes import Array, DType
from crossrig.models.shapes import ModelError
from crossrig.suites.models.model import Model, ModelJudge
from crossrig.suites.models.seeded import Arrays, InputSpec, ModelSignature
from crossrig.suites.models.sources import ModelSource
from crossrig.suites.models.trial import JudgeRefusal, eight_bit_step

_OPS = schema_py_generated.BuiltinOperator
_KEEPS_VALUES = (_OPS.CAST, _OPS.RESHAPE, _OPS.SQUEEZE, _OPS.EXPAND_DIMS, _OPS.TRANSPOSE)


def _scale(tensor: Mapping[str, Any]) -> float:
    return float(tensor["quantization_parameters"]["scales"].max(initial=0))


class LiteRtModel(Model):
    """Its inputs and outputs go by the names of the first subgraph's tensors."""

    name = "LiteRT"

    def __init__(self, source: ModelSource) -> None:
        super().__init__(source)
        data = source.file.read_bytes()
        try:
            self._interpreter = interpreter.Interpreter(
                model_content=data,
                num_threads=1,
                # A delegate computes quantised ops in a way of its own.
                experimental_op_resolver_type=(
                    interpreter.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
                ),
            )
            self._tensors = {each["index"]: each for each in self._interpreter.get_tensor_details()}
            self._inputs = {each["name"]: each for each in self._interpreter.get_input_details()}
            self._outputs = {each["name"]: each for each in self._interpreter.get_output_details()}
            self._ops = _operators(data)
        except (ValueError, RuntimeError, IndexError, TypeError, struct.error) as error:
            raise ModelError(f"cannot read {source.file} as a LiteRT model: {error}") from None
        self.input_names, self.output_names = list(self._inputs), list(self._outputs)

    def obstacle(self) -> str:
        for name, tensor in (self._inputs | self._outputs).items():
            if np.dtype(tensor["dtype"]).kind in "OSU" or not name:
                return f"{name!r} is not a named tensor of a dtype that crossrig can pass"
        return "" if self._outputs else "it has no outputs"

    def _rows(self) -> dict[int, int]:
        """For each tensor that picks rows of a table, how many there are."""
        rows: dict[int, int] = {}
        for code, inputs, outputs, axis in reversed(self._ops):
            if code in (_OPS.GATHER, _OPS.EMBEDDING_LOOKUP):
                table, picks = inputs[:2] if code == _OPS.GATHER else inputs[1::-1]
                count = int(self._tensors[table]["shape"][axis])
            elif code in _KEEPS_VALUES and outputs[0] in rows:
                picks, count = inputs[0], rows[outputs[0]]
            else:
                continue
            rows[picks] = min(count, rows.get(picks, count))
        return rows

    def signature(self) -> ModelSignature:
        rows, inputs = self._rows(), {}
        for name, tensor in self._inputs.items():
            dtype, bounds = np.dtype(tensor["dtype"]), None
            if tensor["index"] in rows:
                bounds = 0, rows[tensor["index"]] - 1
            elif _scale(tensor) and dtype.kind in "iu":
                bounds = np.iinfo(dtype).min, np.iinfo(dtype).max
            shape = tensor["shape_signature"].tolist()
            dims = tuple((name, at) if dim < 0 else dim for at, dim in enumerate(shape))
            inputs[name] = InputSpec(dtype, dims, bounds)
        sizes = (dim for each in self._tensors.values() for dim in each["shape"].tolist())
        return ModelSignature(inputs, frozenset(sizes))

    def own_judge(self) -> ModelJudge:
        return self

    def run(self, inputs: Mapping[str, Array]) -> Arrays:
        try:
            for name, array in inputs.items():
                self._interpreter.resize_tensor_input(self._inputs[name]["index"], array.shape)
            self._interpreter.allocate_tensors()
            for name, array in inputs.items():
                self._interpreter.set_tensor(self._inputs[name]["index"], array)
            self._interpreter.invoke()
            get = self._interpreter.get_tensor
            return {name: np.asarray(get(each["index"])) for name, each in self._outputs.items()}
        except (ValueError, RuntimeError) as error:
            raise JudgeRefusal(" ".join(str(error).split())[:400]) from None

    def _computed(self) -> list[Mapping[str, Any]]:
        return [self._tensors[at] for op in self._ops for at in op[2] if at in self._tensors]

    def computed_dtypes(self) -> Iterable[DType]:
        return [np.dtype(each["dtype"]) for each in self._computed()]

    def may_round(self) -> bool:
        """An op with quantised weights rounds its float inputs too, out of sight."""
        return any(map(_scale, self._tensors.values()))

    def step_sizes(self, outputs: Mapping[str, Array]) -> dict[str, float]:
        if not any(map(_scale, self._computed())):
            return {}
        dequantised = {op[2][0]: op[1][0] for op in self._ops if op[0] == _OPS.DEQUANTIZE}
        steps = {}
        for name, array in outputs.items():
            if (tensor := self._outputs.get(name)) is None:
                continue
            if not is_float(array.dtype):
                steps[name] = 1.0 if _scale(tensor) else 0.0
            else:
                before = self._tensors[dequantised.get(tensor["index"], tensor["index"])]
                steps[name] = _scale(before) or eight_bit_step(array)
        return steps


def _operators(data: bytes) -> list[tuple[int, list[int], list[int], int]]:
    """Each one's code, inputs, outputs and axis."""
    model = schema_py_generated.ModelT.InitFromPackedBuf(data, 0)
    codes = [max(c.builtinCode, c.deprecatedBuiltinCode) for c in model.operatorCodes or ()]
    return [
        (
            codes[op.opcodeIndex],
            [int(at) for at in (() if op.inputs is None else op.inputs)],
            [int(at) for at in (() if op.outputs is None else op.outputs)],
            getattr(op.builtinOptions, "axis", 0),
        )
        for op in model.subgraphs[0].operators or ()
    ]
