"""ResNet-18 with timm's ImageNet weights, from Hugging Face, on the example runtime."""

import huggingface_hub
import onnx
import pytest
from safetensors.numpy import load_file

from crossrig.calls.device import Library
from tests.models.support import onnx_model
from tests.runtimes.support import SOURCES, check_models, planted

pytestmark = [pytest.mark.slow, pytest.mark.exhaustive]


@pytest.fixture(scope="module")
def resnet(tmp_path_factory):
    stored = load_file(
        huggingface_hub.hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
    )
    weights = {name.replace(".", "_"): w for name, w in stored.items() if w.ndim}
    lines = []

    def node(name, op, *inputs):
        lines.append(f"[{name}] {name}_out = {op} ({', '.join(inputs)})")
        return f"{name}_out"

    def conv(x, name, norm, stride):
        pads = [weights[f"{name}_weight"].shape[-1] // 2] * 4
        x = node(name, f"Conv <strides = {[stride] * 2}, pads = {pads}>", x, f"{name}_weight")
        roles = "weight", "bias", "running_mean", "running_var"
        return node(norm, "BatchNormalization", x, *(f"{norm}_{role}" for role in roles))

    x = node("relu", "Relu", conv("image", "conv1", "bn1", 2))
    x = node("pool", "MaxPool <kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]>", x)
    for block in (f"layer{layer}_{at}" for layer in (1, 2, 3, 4) for at in (0, 1)):
        shrinks = f"{block}_downsample_0_weight" in weights
        y = node(f"{block}_relu1", "Relu", conv(x, f"{block}_conv1", f"{block}_bn1", 1 + shrinks))
        y = conv(y, f"{block}_conv2", f"{block}_bn2", 1)
        x = conv(x, f"{block}_downsample_0", f"{block}_downsample_1", 2) if shrinks else x
        x = node(f"{block}_relu2", "Relu", node(f"{block}_add", "Add", y, x))
    x = node("flat", "Flatten", node("mean", "GlobalAveragePool", x))
    node("fc", "Gemm <transB = 1>", x, "fc_weight", "fc_bias")
    head = "resnet18 (float[1, 3, 224, 224] image) => (float[1, 1000] fc_out)"
    model = onnx_model(f"{head} {{ {' '.join(lines)} }}", **weights)
    assert len(model.graph.node) == 69
    path = tmp_path_factory.mktemp("resnet") / "resnet18.onnx"
    onnx.save(model, path)
    return path


@pytest.mark.parametrize("device", ["x86_64", "powerpc64"])
def test_it_agrees_with_onnx_runtime(lab, resnet, device):
    results = check_models(lab, SOURCES, resnet, devices=device)
    assert (results.findings, results.verdict) == ([], "pass")
    assert any("against ONNX Runtime," in note for note in results.devices[device].notes)


@pytest.mark.parametrize("name", ["conv1", "layer3_0_downsample_0", "layer4_1_bn2"])
def test_one_wrong_node_is_named_in_15_runs(lab, resnet, tmp_path, monkeypatch, name):
    runs, replies = [], Library.replies

    def counting(lib, calls):
        calls = list(calls)
        runs.extend(function for function, _ in calls if function == "run_model_onnx")
        return replies(lib, calls)

    monkeypatch.setattr(Library, "replies", counting)
    at = "tensor *y = OPS[op].compute(&c);"
    fault = f"""if (!strcmp(n->output, "{name}_out"))
      for (size_t i = 0; i < y->count; i += 7) ((float *)y->data)[i] *= 1.05f;"""
    results = check_models(lab, planted(tmp_path, (at, at + fault)), resnet)
    assert [each.node for each in results.findings] == [name]
    print(f"{name}: {len(runs)} runs")
    assert 1 < len(runs) <= 15
