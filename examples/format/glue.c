#include <crossrig.h>

#include "weights.h" /* Your own format. */

static const crossrig_dtype BYTE = {CROSSRIG_UINT, 8, 1}, FLOAT = {CROSSRIG_FLOAT, 32, 1};

static crossrig_status save(crossrig_call *call, const crossrig_tensor *in, int32_t count) {
  if (count != 1 || in->ndim != 1) return CROSSRIG_UNSUPPORTED;
  if (in->dtype.code != FLOAT.code || in->dtype.bits != 32) return CROSSRIG_UNSUPPORTED;
  int64_t size = weights_file_size(in->shape[0]);
  weights_write(crossrig_output(call, 0, BYTE, &size, 1), in->data, in->shape[0]);
  return CROSSRIG_OK;
}

static crossrig_status load(crossrig_call *call, const crossrig_tensor *file, int32_t count) {
  int64_t length = weights_count(file->data, file->shape[0]);
  if (length < 0) return crossrig_error(call, "the file is damaged");
  weights_read(file->data, crossrig_output(call, 0, FLOAT, &length, 1));
  return CROSSRIG_OK;
}

CROSSRIG_EXPORT("save_params_mine", save)
CROSSRIG_EXPORT("load_params_mine", load)
