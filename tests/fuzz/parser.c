/* A libFuzzer target for the parser that -DPARSE names. */
#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "params/params.h"

/* What loads has to survive saving and loading again. */
static void check_round_trip(const crossrig_param *param, void *values) {
  crossrig_tensor tensor = {
      .data = values, .ndim = param->ndim, .dtype = param->dtype, .shape = param->shape};
  const char *name = param->name;
  size_t size = crossrig_write_tvm(&name, &tensor, 1, NULL);
  void *file = malloc(size), *again = malloc(param->size);
  assert(size > 0 && crossrig_write_tvm(&name, &tensor, 1, file) == size);
  crossrig_params saved;
  assert(crossrig_parse_tvm(&saved, file, size) == CROSSRIG_OK);
  assert(saved.count == 1 && saved.items->size == param->size);
  crossrig_param_read(saved.items, again);
  assert(memcmp(values, again, param->size) == 0);
  crossrig_params_free(&saved);
  free(again);
  free(file);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  crossrig_params params;
  if (PARSE(&params, data, size) != CROSSRIG_OK) {
    assert(params.count == 0 && params.error[0] != '\0');
    return 0;
  }
  uint64_t total = 0;
  for (size_t i = 0; i < params.count; i++) {
    const crossrig_param *param = &params.items[i];
    total += param->size;
    assert(total <= 8 * size); /* The densest blocks grow 7.1 times. */
    void *values = malloc(param->size);
    crossrig_param_read(param, values);
    check_round_trip(param, values);
    free(values);
  }
  crossrig_params_free(&params);
  return 0;
}
