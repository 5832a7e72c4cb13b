"""What a model computes according to ONNX Runtime."""

from collections.abc import Mapping, Sequence

import numpy as np
import onnx

from crossrig.dtypes import Array
from crossrig.errors import InputError

_QUIET = 4
# Newer versions add only types that models here cannot have, and ONNX Runtime lags behind them.
_NEWEST_IR = 10


class Refusal(Exception):
    """The judge cannot run a model, or cannot run it on some inputs."""


def _reason(error: Exception) -> str:
    return " ".join(str(error).split())[:400]


class Reference:
    """Where ONNX Runtime lacks a kernel or an opset, the onnx package's evaluator stands in."""

    def __init__(self, model: onnx.ModelProto, tensors: Sequence[str]) -> None:
        """`tensors` are the names of those to compute, which need not be outputs."""
        try:
            import onnxruntime
        except ImportError:
            raise InputError("judging a model needs: pip install 'crossrig[onnx]'") from None
        self._tensors = list(tensors)
        changed = onnx.ModelProto()
        changed.CopyFrom(model)
        changed.ir_version = min(model.ir_version, _NEWEST_IR)
        del changed.opset_import[:], changed.graph.output[:]
        changed.opset_import.extend(o for o in model.opset_import if o.domain in ("", "ai.onnx"))
        changed.graph.output.extend(onnx.ValueInfoProto(name=name) for name in tensors)

        options = onnxruntime.SessionOptions()
        # Fused ops compute differently, and have none of the tensors in between.
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads = 1
        options.log_severity_level = _QUIET
        self.name = "ONNX Runtime"
        try:  # Its exceptions have no common base.
            if any(_is_bfloat16(each) for each in (*model.graph.input, *model.graph.output)):
                raise TypeError("it exchanges no bfloat16 with NumPy")
            self._session = onnxruntime.InferenceSession(
                changed.SerializeToString(), options, providers=["CPUExecutionProvider"]
            )
        except Exception as error:
            from onnx.reference import ReferenceEvaluator

            self.name = f"onnx's reference evaluator (ONNX Runtime said: {_reason(error)})"
            try:
                self._session = ReferenceEvaluator(changed)
            except Exception:
                raise Refusal(_reason(error)) from None

    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        try:
            with np.errstate(all="ignore"):
                arrays = self._session.run(self._tensors, dict(inputs))
        except Exception as error:
            raise Refusal(_reason(error)) from None
        return dict(zip(self._tensors, map(np.asarray, arrays), strict=True))


def _is_bfloat16(declared: onnx.ValueInfoProto) -> bool:
    return declared.type.tensor_type.elem_type == onnx.TensorProto.BFLOAT16
