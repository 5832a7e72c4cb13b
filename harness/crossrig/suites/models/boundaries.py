"""Tells a wrong output from a right one whose float fell on the other side of a boundary.

ArgMax, Floor, a comparison and their like turn a difference in the last bit into one of any size.
So the runtime is asked for the floats that go into such nodes, and ONNX Runtime runs the model
again with those nodes reading the runtime's floats. The runtime is right if its floats are within
the tolerance, and its outputs are the ones that follow from them.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace

import onnx

from crossrig.calls.wire import Reply
from crossrig.cases.compare import is_float
from crossrig.core.dtypes import Array
from crossrig.suites.models.cuts import with_outputs
from crossrig.suites.models.model import Model
from crossrig.suites.models.onenode import declare
from crossrig.suites.models.onnx_model import OnnxModel
from crossrig.suites.models.reference import Reference
from crossrig.suites.models.trial import (
    JudgeRefusal,
    ModelTrial,
    named_outputs,
    output_names,
    reply_with,
)

_JUMPS = (
    *("ArgMax", "ArgMin", "TopK", "Hardmax", "NonMaxSuppression", "NonZero"),
    *("Floor", "Ceil", "Round", "Sign", "Mod", "Shrink", "ThresholdedRelu"),
    *("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"),
)
_THEIRS = "crossrig/runtime's "


def _has_floats(model: OnnxModel, name: str) -> bool:
    return (dtype := model.dtype(name)) is not None and is_float(dtype)


def _jumps(model: OnnxModel, node: onnx.NodeProto) -> bool:
    if node.op_type == "Cast":
        return not _has_floats(model, node.output[0])
    return node.op_type in _JUMPS


def _reading(model: OnnxModel, theirs: Mapping[str, Array]) -> onnx.ModelProto:
    changed = onnx.ModelProto()
    changed.CopyFrom(model.proto)
    changed.graph.input.extend(declare(_THEIRS + name, x) for name, x in theirs.items())
    for node in changed.graph.node:
        if _jumps(model, node):
            node.input[:] = [_THEIRS + name if name in theirs else name for name in node.input]
    return changed


def only_a_boundary(
    model: Model, trial: ModelTrial, reply: Reply, run: Callable[[bytes], Reply], keeps_rank: bool
) -> bool:
    """For a reply that failed. `run` gives the runtime another file, with the trial's inputs."""
    if not isinstance(model, OnnxModel) or reply.error:
        return False

    def agrees(expected: Mapping[str, Array], actual: Mapping[str, Array]) -> bool:
        expect = replace(
            model.expectation(replace(trial, expected=expected)), keeps_rank=keeps_rank
        )
        return not expect.check(reply_with(actual))

    nodes, outputs = model.proto.graph.node, model.output_names
    computed = {name for node in nodes if node.op_type != "Constant" for name in node.output}
    read = dict.fromkeys(name for node in nodes if _jumps(model, node) for name in node.input)
    floats = [name for name in read if name in computed and _has_floats(model, name)]
    if not floats or sorted(output_names(reply)) != sorted(outputs):
        return False
    traced = run(with_outputs(model, floats))
    given = named_outputs(traced)
    if not given.keys() >= set(floats):
        return False
    theirs = {name: given[name] for name in floats}
    try:
        # Saved outputs, or another device's, may differ from ONNX Runtime's for another reason.
        if not agrees(trial.expected, Reference(model.proto, outputs).run(trial.inputs)):
            return False
        inputs = {**trial.inputs, **{_THEIRS + name: x for name, x in theirs.items()}}
        wanted = list(dict.fromkeys([*floats, *outputs]))
        follows = Reference(_reading(model, theirs), wanted).run(inputs)
    except JudgeRefusal:
        return False
    answer = named_outputs(reply)
    return all(agrees({name: follows[name] for name in each}, each) for each in (theirs, answer))
