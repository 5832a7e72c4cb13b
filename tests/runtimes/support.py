"""The example ONNX runtime, ways to break it, and a small CNN for it to run."""

from pathlib import Path

import numpy as np
import onnx

from crossrig.cases.suite import Job
from tests.checking import check_parts
from tests.models.support import onnx_model

EXAMPLE = Path(__file__).parents[2] / "examples/onnx_runtime"
SOURCES = tuple(sorted(map(str, EXAMPLE.glob("*.c"))))

CNN = """
cnn (float[batch, 3, 12, 11] x) => (float[batch, 5] y) {
    [stem] a = Conv <pads = [1, 1, 1, 1]> (x, w1, b1)
    [norm] b = BatchNormalization <epsilon = 0.01> (a, scale, shift, mean, variance)
    [pool] c = MaxPool <kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]> (b)
    [relu] d = Relu(c)
    [wide] e = Conv <dilations = [2, 2], pads = [2, 2, 2, 2]> (d, w2)
    [skip] f = Add(e, d)
    [split] g = Conv <group = 2, pads = [0, 1, 1, 0]> (f, w3, b3)
    [mean] h = GlobalAveragePool(g)
    [flat] i = Flatten(h)
    [head] j = Gemm <transB = 1> (i, w4, b4)
    [soft] y = Softmax(j)
}"""
_WEIGHTS = {
    "w1": (4, 3, 3, 3), "b1": 4, "scale": 4, "shift": 4, "mean": 4, "variance": 4,
    "w2": (4, 4, 3, 3), "w3": (6, 2, 2, 2), "b3": 6, "w4": (5, 6), "b4": 5,
}  # fmt: skip


def cnn(path, **options):
    rng = np.random.default_rng(0)
    weights = {n: rng.uniform(-0.5, 0.5, shape).astype("f4") for n, shape in _WEIGHTS.items()}
    weights["variance"] += 0.6
    onnx.save(onnx_model(CNN, **weights), path, **options)
    return path


def saved(path, text, **weights):
    onnx.save(onnx_model(text, **weights), path)
    return path


def planted(folder, *edits):
    """The runtime's sources, with each (text, replacement) made in the one file that has it."""
    texts = {Path(each): Path(each).read_text() for each in SOURCES}
    for at, instead in edits:
        (file,) = (file for file, text in texts.items() for _ in range(text.count(at)))
        texts[file] = texts[file].replace(at, instead)
    sources = []
    for file, text in texts.items():
        sources.append(file if text == file.read_text() else folder / file.name)
        if sources[-1] != file:
            sources[-1].write_text(text.replace('"tiny.h"', f'"{EXAMPLE}/tiny.h"'))
    return tuple(map(str, sources))


def check_models(lab, sources, *models, devices="x86_64", **options):
    job = Job(subjects=tuple(map(str, sources)), models=tuple(map(str, models)), **options)
    return check_parts(lab, devices, job, "models")


def ops_of(findings):
    return {kernel.partition(":")[2] for each in findings for kernel in each.functions}
