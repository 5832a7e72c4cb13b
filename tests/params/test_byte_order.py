"""A finding names byte order, whatever symptom the wrong order brings about."""

import numpy as np
import pytest

from crossrig import save_param_dict
from crossrig.calls.wire import Reply
from crossrig.cases.case import judge
from crossrig.diagnosis.fields import ByteField, with_reversed
from crossrig.suites.params.expectations import Saves
from tests.params.running import as_subject, check_params

TENSORS = {"w": np.arange(3, dtype="f4")}
TRUSTING = """
#include <crossrig.h>
#include <stdlib.h>
#include <string.h>
/* It reads the header's length in the CPU's order, and dies on one that is absurd. */
static crossrig_status load(crossrig_call *call, const crossrig_tensor *in, int32_t count) {
  const char *file = in->data;
  uint64_t header;
  if (in->shape[0] < 8) return crossrig_error(call, "cut short");
  memcpy(&header, file, 8);
  if (header >> 56) abort();
  if (header > (uint64_t)in->shape[0] - 8) return crossrig_error(call, "cut short");
  int64_t size = (in->shape[0] - 8 - header) / 4;
  void *out = crossrig_output(call, "w", (crossrig_dtype){CROSSRIG_FLOAT, 32, 1}, &size, 1);
  memcpy(out, file + 8 + header, 4 * size);
  return CROSSRIG_OK;
}
CROSSRIG_EXPORT("load_params_safetensors", load)
"""


def verdict(format, file):
    return judge(Saves(TENSORS, format=format), Reply(None, [np.frombuffer(file, "u1")], [None]))


@pytest.mark.parametrize(
    ("format", "fields"),
    [
        ("npy", [ByteField(8, 2)]),
        ("safetensors", [ByteField(0, 8)]),
        ("gguf", [ByteField(8, 8), ByteField(16, 8)]),
        ("tvm", [ByteField(16, 8), ByteField(24, 8)]),
    ],
)
def test_a_saved_field_in_the_wrong_order_is_no_truncated_download(format, fields):
    file = save_param_dict(TENSORS, format)
    mismatch = verdict(format, with_reversed(file, fields))
    assert mismatch.cause[0] == "saves-header-in-host-order"
    assert f"bytes {fields[0].at} to " in mismatch.message
    cut = verdict(format, file[:30])
    assert "download" not in cut.message
    assert not cut.cause or cut.cause[0] == "invalid-file"


def test_the_field_is_found_in_a_header_that_is_not_as_the_host_writes_it():
    text = b'{"w": {"dtype": "F32", "shape": [3], "data_offsets": [0, 12]}}'
    mismatch = verdict("safetensors", len(text).to_bytes(8, "big") + text + TENSORS["w"].tobytes())
    assert mismatch.message == "the saved file loads only with its bytes 0 to 7 reversed"


def test_a_crash_on_every_foreign_file_is_put_down_to_byte_order(lab, tmp_path):
    (source := tmp_path / "load.c").write_text(TRUSTING)
    (path := tmp_path / "m.safetensors").write_bytes(save_param_dict(TENSORS, "safetensors"))
    job = as_subject([source]) | {"params": (str(path),)}
    first = check_params(lab, "powerpc", "safetensors", **job).findings[0]
    assert (first.cause, "SIGABRT" in first.message) == ("own-order-only", True)
    (finding,) = check_params(lab, "powerpc", "file-0-0", **job).findings
    assert finding.cause == "header-in-host-order"
