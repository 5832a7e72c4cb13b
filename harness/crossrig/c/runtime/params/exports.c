/* The reference runtime's answers to the params suite. */
#include <stdlib.h>

#include "params.h"

static crossrig_status add_outputs(crossrig_call *call, const crossrig_params *params) {
  for (size_t i = 0; i < params->count; i++) {
    const crossrig_param *param = &params->items[i];
    void *out = crossrig_output(call, param->name, param->dtype, param->shape, param->ndim);
    if (!out) return crossrig_error(call, "tensor '%.80s' is too large to allocate", param->name);
    crossrig_param_read(param, out);
  }
  return CROSSRIG_OK;
}

static crossrig_status load(crossrig_call *call, const crossrig_tensor *inputs, int32_t count,
                            crossrig_params_parser *parse) {
  if (count != 1 || inputs->ndim != 1 || inputs->dtype.code != CROSSRIG_UINT ||
      inputs->dtype.bits != 8) {
    return crossrig_error(call, "expected one input: the file, as bytes");
  }
  crossrig_params params;
  crossrig_status status = parse(&params, inputs->data, (size_t)inputs->shape[0]);
  if (status != CROSSRIG_OK) {
    crossrig_error(call, "%s", params.error);
    return status;
  }
  status = add_outputs(call, &params);
  crossrig_params_free(&params);
  return status;
}

static crossrig_status load_tvm(crossrig_call *call, const crossrig_tensor *inputs, int32_t count) {
  return load(call, inputs, count, crossrig_parse_tvm);
}

static crossrig_status load_safetensors(crossrig_call *call, const crossrig_tensor *inputs,
                                        int32_t count) {
  return load(call, inputs, count, crossrig_parse_safetensors);
}

static crossrig_status load_gguf(crossrig_call *call, const crossrig_tensor *inputs,
                                 int32_t count) {
  return load(call, inputs, count, crossrig_parse_gguf);
}

static crossrig_status save_named(crossrig_call *call, const char *const *names,
                                  const crossrig_tensor *inputs, size_t count) {
  int64_t size = (int64_t)crossrig_write_tvm(names, inputs, count, NULL);
  if (size == 0) return CROSSRIG_UNSUPPORTED;
  void *file = crossrig_output(call, NULL, (crossrig_dtype){CROSSRIG_UINT, 8, 1}, &size, 1);
  if (!file) return crossrig_error(call, "the file is too large to allocate");
  crossrig_write_tvm(names, inputs, count, file);
  return CROSSRIG_OK;
}

static crossrig_status save_tvm(crossrig_call *call, const crossrig_tensor *inputs, int32_t count) {
  const char **names = calloc((size_t)count + 1, sizeof *names);
  if (!names) return crossrig_error(call, "out of memory for the names");
  int32_t unnamed = 0;
  for (int32_t i = 0; i < count; i++) {
    names[i] = crossrig_input_name(call, i);
    unnamed += names[i][0] == '\0';
  }
  crossrig_status status = unnamed > 1 ? crossrig_error(call, "pass the tensors by name")
                                       : save_named(call, names, inputs, (size_t)count);
  free(names);
  return status;
}

CROSSRIG_EXPORT("load_params_tvm", load_tvm)
CROSSRIG_EXPORT("load_params_safetensors", load_safetensors)
CROSSRIG_EXPORT("load_params_gguf", load_gguf)
CROSSRIG_EXPORT("save_params_tvm", save_tvm)
