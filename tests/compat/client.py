"""A user's program, written against commit 4cacc35. The tests run it with that commit and today's.

    client.py build TARGET FOLDER    writes artifacts
    client.py use LAB_FILE FOLDER    calls them on the lab's one device

Either way, it prints where its crossrig came from.
"""

import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import crossrig

SUBJECT = Path(__file__).with_name("stored") / "subject.c"


def build(target, folder):
    graph = crossrig.Graph()
    x = graph.input("x", (crossrig.Any, 2), "float32")
    graph.output("y", x * graph.param("w", (2,), "float32"))
    artifacts = {
        "reference": crossrig.build(target=target),
        "subject": crossrig.build([SUBJECT], target=target, cflags=["-DLOADER=2"]),
        "model": crossrig.build(models={"scale": graph}, target=target),
    }
    for name, artifact in artifacts.items():
        shutil.copy(artifact.path, folder / name)


def use(lab_file, folder):
    params = {"w": np.float32([2, 3])}
    file = crossrig.save_param_dict(params)
    with crossrig.Lab.open(lab_file) as lab, lab.lease() as device:
        reference = device.load(folder / "reference")
        for argument in (file, crossrig.StoredFile(device.put(file))):
            assert reference.call("load_params_tvm", argument)["w"].tolist() == [2, 3]
        large = np.arange(1_000_000, dtype=np.int32)
        np.testing.assert_array_equal(reference.call("add", large, large), 2 * large, strict=True)

        subject = device.load(folder / "subject")
        cases = [(np.float32([n, 1]), np.float32([1])) for n in range(100)]
        answers = [answer.tolist() for answer in subject.map("subtract", cases)]
        assert answers == [[n - 1, 0] for n in range(100)]
        with pytest.raises(crossrig.CallError, match="do not broadcast"):
            subject.call("subtract", np.zeros(2, "f4"), np.zeros(3, "f4"))
        with pytest.raises(crossrig.Unsupported):
            subject.call("subtract", large[:1], large[:1])
        with pytest.raises(crossrig.Crashed):
            subject.call("load_params_tvm", file)
        assert subject.call("subtract", *cases[5]).tolist() == [4, 0]

        session = device.load(folder / "model").session("scale")
        session.load_params(file)
        session.prepare()
        assert session.run(x=np.ones((3, 2), "f4"))["y"].tolist() == [[2, 3]] * 3


if __name__ == "__main__":
    action, where, folder = sys.argv[1:]
    {"build": build, "use": use}[action](where, Path(folder))
    print(crossrig.__file__)
