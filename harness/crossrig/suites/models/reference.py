"""What a model computes according to ONNX Runtime."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx

from crossrig.core.dtypes import Array
from crossrig.core.errors import InputError
from crossrig.models.onnx_import import all_nodes
from crossrig.suites.models.trial import JudgeRefusal

_QUIET = 4
# Newer versions add only types that models here cannot have, and ONNX Runtime lags behind them.
_NEWEST_IR = 10
# Since this one, the ops that models here can use have only come to accept more.
_SETTLED_OPSET = 21


def _reason(error: Exception) -> str:
    return " ".join(str(error).split())[:400]


def _with_outputs(model: onnx.ModelProto, tensors: Sequence[str]) -> onnx.ModelProto:
    changed = onnx.ModelProto()
    changed.CopyFrom(model)
    changed.ir_version = min(model.ir_version, _NEWEST_IR)
    del changed.opset_import[:], changed.graph.output[:]
    used = {"", "ai.onnx", *(node.domain for node in all_nodes(model))}
    changed.opset_import.extend(o for o in model.opset_import if o.domain in used)
    changed.graph.output.extend(onnx.ValueInfoProto(name=name) for name in tensors)
    return changed


def _runtime_session(model: onnx.ModelProto) -> Any:
    """Lowers the model's opset if ONNX Runtime has yet to catch up with it."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    # Fused ops compute differently, and have none of the tensors in between.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = _QUIET
    providers = ["CPUExecutionProvider"]
    try:  # Its exceptions have no common base.
        return onnxruntime.InferenceSession(model.SerializeToString(), options, providers)
    except Exception:
        ahead = [opset for opset in model.opset_import if opset.version > _SETTLED_OPSET]
        if not ahead:
            raise
    for opset in ahead:
        opset.version = _SETTLED_OPSET
    return _runtime_session(model)


class Reference:
    """Where ONNX Runtime lacks a kernel, the onnx package's evaluator stands in."""

    def __init__(self, model: onnx.ModelProto, tensors: Sequence[str]) -> None:
        """`tensors` are the names of those to compute, which need not be outputs."""
        self._tensors = list(tensors)
        self.name = "ONNX Runtime"
        if any(map(_is_bfloat16, (*model.graph.input, *model.graph.output))):
            obstacle = "it exchanges no bfloat16 with NumPy"
        else:
            try:
                self._session = _runtime_session(_with_outputs(model, tensors))
                return
            except ImportError:
                raise InputError("judging a model needs: pip install 'crossrig[onnx]'") from None
            except Exception as error:
                obstacle = _reason(error)
        from onnx.reference import ReferenceEvaluator

        self.name = f"onnx's reference evaluator (not ONNX Runtime: {obstacle})"
        try:
            self._session = ReferenceEvaluator(_with_outputs(model, tensors))
        except Exception:
            raise JudgeRefusal(obstacle) from None

    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        try:
            with np.errstate(all="ignore"):
                arrays = self._session.run(self._tensors, dict(inputs))
        except Exception as error:
            raise JudgeRefusal(_reason(error)) from None
        found = zip(self._tensors, arrays, strict=True)
        # A sequence or a map comes as a list, and is left out.
        return {name: np.asarray(x) for name, x in found if isinstance(x, np.ndarray | np.generic)}


def _is_bfloat16(declared: onnx.ValueInfoProto) -> bool:
    return declared.type.tensor_type.elem_type == onnx.TensorProto.BFLOAT16
