"""Runs a real sentence encoder on other CPUs, and compares it with ONNX Runtime.

    pip install 'crossrig[onnx]' huggingface-hub
    python examples/models/minilm.py [DEVICE ...]

It downloads 90 MB on first use. The devices are powerpc64 and aarch64 unless you name others.
"""

import argparse
import sys

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download

import crossrig

TOLERANCE = 1e-4
# Token ids between [CLS] (101) and [SEP] (102), padded with 0. The two batches differ in both
# of the model's dynamic dimensions.
BATCHES = (
    [[101, 7592, 2088, 102]],
    [[101, 1996, 4937, 2938, 2091, 1012, 102], [101, 2502, 2203, 102, 0, 0, 0]],
)


def as_inputs(tokens):
    ids = np.array(tokens, np.int64)
    mask = (ids != 0).astype(np.int64)
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}


def main(names):
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    judge = onnxruntime.InferenceSession(path)
    agreed = True
    with crossrig.Lab.open() as lab:
        for name in names:
            with lab.lease(name) as device:
                lib = device.load(crossrig.build(models={"minilm": path}, target=device.target))
                session = lib.options(timeout=900).session("minilm")
                session.set_backends("simd", "cpu")
                session.prepare()
                split = ", ".join(f"{len(ops)} on {key}" for key, ops in session.contexts.items())
                print(f"{name}{' (emulated)' if device.emulated else ''}, with ops: {split}")
                for inputs in map(as_inputs, BATCHES):
                    actual = session.run(inputs)["last_hidden_state"]
                    (expected,) = judge.run(["last_hidden_state"], inputs)
                    error = np.abs(actual - expected).max()
                    agreed &= actual.shape == expected.shape and bool(error <= TOLERANCE)
                    print(f"  {actual.shape}: differs from ONNX Runtime by at most {error:.1e}")
    print("PASS" if agreed else f"FAIL: the tolerance is {TOLERANCE}")
    return 0 if agreed else 1


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("devices", nargs="*", default=["powerpc64", "aarch64"], metavar="DEVICE")
    try:
        sys.exit(main(parser.parse_args().devices))
    except crossrig.Error as error:
        sys.exit(str(error))
