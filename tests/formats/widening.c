/* Rows of int8, which load as int32. It is right where plain `char` is signed. The loader also
 * takes an .npy file of the usual 128-byte header. */
#include <crossrig.h>
#include <string.h>

static crossrig_status save(crossrig_call *call, const crossrig_tensor *in, int32_t count) {
  if (count != 1 || in->ndim != 1 || in->dtype.code != CROSSRIG_INT || in->dtype.bits != 8) {
    return CROSSRIG_UNSUPPORTED;
  }
  void *file = crossrig_output(call, NULL, (crossrig_dtype){CROSSRIG_UINT, 8, 1}, in->shape, 1);
  memcpy(file, in->data, in->shape[0]);
  return CROSSRIG_OK;
}

static crossrig_status widen(crossrig_call *call, const char *values, int64_t count) {
  int32_t *out = crossrig_output(call, NULL, (crossrig_dtype){CROSSRIG_INT, 32, 1}, &count, 1);
  for (int64_t i = 0; i < count; i++) out[i] = values[i];
  return CROSSRIG_OK;
}

static crossrig_status load(crossrig_call *call, const crossrig_tensor *file, int32_t count) {
  return widen(call, file->data, file->shape[0]);
}

static crossrig_status load_npy(crossrig_call *call, const crossrig_tensor *file, int32_t count) {
  return widen(call, (const char *)file->data + 128, file->shape[0] - 128);
}

CROSSRIG_EXPORT("save_params_bytes", save)
CROSSRIG_EXPORT("load_params_bytes", load)
CROSSRIG_EXPORT("load_params_npy", load_npy)
