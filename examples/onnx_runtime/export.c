/* The glue: run_model_onnx is all that crossrig needs. keep_model_onnx is optional. */
#include <crossrig.h>
#include <string.h>

#include "tiny.h"

static const crossrig_dtype DTYPES[] = {
    [F16] = {CROSSRIG_FLOAT, 16, 1}, [F32] = {CROSSRIG_FLOAT, 32, 1},
    [F64] = {CROSSRIG_FLOAT, 64, 1}, [I8] = {CROSSRIG_INT, 8, 1},
    [I32] = {CROSSRIG_INT, 32, 1},   [I64] = {CROSSRIG_INT, 64, 1},
    [U8] = {CROSSRIG_UINT, 8, 1},    [BOOL] = {CROSSRIG_BOOL, 8, 1},
};

static arena scratch, kept_memory;
static model *kept;

static span bytes_of(const crossrig_tensor *file) {
  return (span){file->data, (const uint8_t *)file->data + file->shape[0]};
}

static crossrig_status keep_model(crossrig_call *call, const crossrig_tensor *in, int32_t count) {
  kept = NULL;
  release(&kept_memory);
  require(count == 1, "it takes the model alone");
  kept = load_model(&kept_memory, bytes_of(in));
  (void)call;
  return CROSSRIG_OK;
}

static crossrig_status run_model(crossrig_call *call, const crossrig_tensor *in, int32_t count) {
  tensor *values = NULL;
  require(count > 0 && (in->shape[0] || kept), "there is no model");
  const model *loaded = in->shape[0] ? load_model(&scratch, bytes_of(in)) : kept;
  for (int32_t i = 1; i < count; i++) {
    int type = F64;
    while (memcmp(&DTYPES[type], &in[i].dtype, sizeof *DTYPES) != 0) offered(--type > 0);
    tensor *t = new_tensor(&scratch, type, in[i].ndim, in[i].shape);
    memcpy(t->data, in[i].data, t->count * type_size(type));
    t->name = crossrig_input_name(call, i), t->next = values, values = t;
  }
  values = run(&scratch, loaded, values);
  for (const tensor *wanted = loaded->outputs; wanted; wanted = wanted->next) {
    const tensor *t = find(values, wanted->name);
    if (!t) t = find(loaded->weights, wanted->name);
    require(t != NULL, "nothing defines an output");
    void *out = crossrig_output(call, t->name, DTYPES[t->type], t->dims, t->rank);
    require(out != NULL, "there is no room for an output");
    memcpy(out, t->data, t->count * type_size(t->type));
  }
  return CROSSRIG_OK;
}

static crossrig_status guarded(crossrig_function body, crossrig_call *call,
                               const crossrig_tensor *in, int32_t count) {
  release(&scratch);
  switch (setjmp(tiny_escape)) {
    case TINY_INVALID:
      return crossrig_error(call, "%s", tiny_reason);
    case TINY_UNSUPPORTED:
      return CROSSRIG_UNSUPPORTED;
    default:
      return body(call, in, count);
  }
}

static crossrig_status run_onnx(crossrig_call *call, const crossrig_tensor *in, int32_t count) {
  return guarded(run_model, call, in, count);
}

static crossrig_status keep_onnx(crossrig_call *call, const crossrig_tensor *in, int32_t count) {
  return guarded(keep_model, call, in, count);
}

CROSSRIG_EXPORT("run_model_onnx", run_onnx)
CROSSRIG_EXPORT("keep_model_onnx", keep_onnx)
