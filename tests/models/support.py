"""What the tests of models share."""

import contextlib

import numpy as np
import onnx
from onnx import numpy_helper, parser

import crossrig


def graph_of(compute, **inputs):
    """`compute` gets the graph and an input for each (shape, dtype), and returns output "y"."""
    graph = crossrig.Graph()
    graph.output("y", compute(graph, *(graph.input(name, *spec) for name, spec in inputs.items())))
    return graph


@contextlib.contextmanager
def loaded(lab, target, models, **options):
    with lab.lease(target) as device:
        yield device.load(crossrig.build(models=models, target=target, **options))


def prepared(lib, model, *backends):
    session = lib.session(model)
    session.set_backends(*backends or ["cpu"])
    session.prepare()
    return session


def onnx_model(text, opset=18, **initializers):
    model = parser.parse_model(f'<ir_version: 9, opset_import: ["": {opset}]>\n{text}')
    model.graph.initializer.extend(numpy_helper.from_array(a, n) for n, a in initializers.items())
    return model


def write_layout(folder, model, data_sets):
    """Writes ONNX's test layout, from (inputs, outputs) pairs."""
    folder.mkdir(parents=True)
    onnx.save(model, folder / "model.onnx")
    for number, (inputs, outputs) in enumerate(data_sets):
        data = folder / f"test_data_set_{number}"
        data.mkdir()
        for role, tensors in (("input", inputs), ("output", outputs)):
            for index, tensor in enumerate(tensors):
                if not isinstance(tensor, onnx.TensorProto):
                    tensor = numpy_helper.from_array(np.asarray(tensor))
                onnx.save_tensor(tensor, data / f"{role}_{index}.pb")
    return folder
