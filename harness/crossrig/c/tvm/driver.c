#include "driver.h"

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "backend.h"
#include "races.h"

enum { NONE = 0, INTEGER = 1, BOOLEAN = 2, REAL = 3, TENSOR = 7, ALIGNMENT = 64 };

/* False unless the tensor is one number of a type that TVM passes by value. */
static bool as_scalar(const crossrig_tensor *tensor, crossrig_tvm_value *value) {
  if (tensor->ndim != 0) return false;
#define TAKE(dtype_code, c_type, value_type, field)                                         \
  if (tensor->dtype.code == dtype_code && tensor->dtype.bits == 8 * sizeof(c_type)) {       \
    *value = (crossrig_tvm_value){.type = value_type, .as.field = *(c_type *)tensor->data}; \
    return true;                                                                            \
  }
  TAKE(CROSSRIG_BOOL, uint8_t, BOOLEAN, integer)
  TAKE(CROSSRIG_INT, int8_t, INTEGER, integer)
  TAKE(CROSSRIG_INT, int16_t, INTEGER, integer)
  TAKE(CROSSRIG_INT, int32_t, INTEGER, integer)
  TAKE(CROSSRIG_INT, int64_t, INTEGER, integer)
  TAKE(CROSSRIG_UINT, uint8_t, INTEGER, integer)
  TAKE(CROSSRIG_UINT, uint16_t, INTEGER, integer)
  TAKE(CROSSRIG_UINT, uint32_t, INTEGER, integer)
  TAKE(CROSSRIG_UINT, int64_t, INTEGER, integer)
  TAKE(CROSSRIG_FLOAT, float, REAL, real)
  TAKE(CROSSRIG_FLOAT, double, REAL, real)
  return false;
}

/* A number and a 0-d array arrive alike, and only the kernel knows which it takes. It checks its
 * arguments before it does anything else, so it is safe to try one, and on an error the other. */
static bool retry_as_scalar(const crossrig_tensor *inputs, crossrig_tvm_value *values,
                            int32_t count) {
  long index;
  if (sscanf(crossrig_tvm_error(), "TypeError: Mismatched type on argument #%ld", &index) != 1) {
    return false;
  }
  return index >= 0 && index < count && values[index].type == TENSOR &&
         as_scalar(&inputs[index], &values[index]);
}

static crossrig_status add_result(crossrig_call *call, const crossrig_tvm_value *result) {
  if (result->type == NONE) return CROSSRIG_OK;
  if (result->type > REAL) return crossrig_error(call, "it returned something other than a number");
  static const crossrig_dtype DTYPES[] = {[INTEGER] = {CROSSRIG_INT, 64, 1},
                                          [BOOLEAN] = {CROSSRIG_BOOL, 8, 1},
                                          [REAL] = {CROSSRIG_FLOAT, 64, 1}};
  uint8_t *output = crossrig_output(call, NULL, DTYPES[result->type], NULL, 0);
  if (!output) return crossrig_error(call, "the device has no memory for the result");
  if (result->type == BOOLEAN) {
    *output = result->as.integer != 0;
  } else {
    memcpy(output, &result->as, sizeof result->as);
  }
  return CROSSRIG_OK;
}

crossrig_status crossrig_tvm_signature(crossrig_tvm_kernel *kernel, crossrig_call *call) {
  crossrig_tvm_value result = {0};
  crossrig_tvm_reset();
  kernel(NULL, NULL, -1, &result); /* It refuses that count, and says what it takes. */
  int64_t length = (int64_t)strlen(crossrig_tvm_error());
  void *text = crossrig_output(call, NULL, (crossrig_dtype){CROSSRIG_UINT, 8, 1}, &length, 1);
  if (!text) return crossrig_error(call, "the device has no memory for the signature");
  memcpy(text, crossrig_tvm_error(), (size_t)length);
  return CROSSRIG_OK;
}

/* An input whose keyword is "inout NAME" is replaced by a copy, which is the output NAME. */
static bool copy_if_inout(crossrig_call *call, int32_t index, crossrig_tensor *tensor) {
  static const char PREFIX[] = "inout ";
  const char *keyword = crossrig_input_name(call, index);
  if (strncmp(keyword, PREFIX, strlen(PREFIX)) != 0) return true;
  size_t size = tensor->dtype.bits / 8;
  for (int32_t axis = 0; axis < tensor->ndim; axis++) size *= (size_t)tensor->shape[axis];
  void *copy =
      crossrig_output(call, keyword + strlen(PREFIX), tensor->dtype, tensor->shape, tensor->ndim);
  if (!copy || !crossrig_races_watch(copy, tensor->data, size)) return false;
  tensor->data = memcpy(copy, tensor->data, size);
  return true;
}

static crossrig_status run(crossrig_tvm_kernel *kernel, crossrig_call *call,
                           const crossrig_tensor *tensors, crossrig_tvm_value *values,
                           int32_t count) {
  crossrig_tvm_value result;
  int status;
  do {
    crossrig_tvm_reset();
    memset(&result, 0, sizeof result);
    status = kernel(NULL, values, count, &result);
  } while (status != 0 && retry_as_scalar(tensors, values, count));
  if (status == 0 && crossrig_races_prepare_rerun()) {
    crossrig_tvm_reset();
    status = kernel(NULL, values, count, &result);
    if (status == 0) crossrig_races_compare();
  }
  if (status == 0) return add_result(call, &result);
  if (!*crossrig_tvm_error()) return crossrig_error(call, "it returned status %d", status);
  return crossrig_error(call, "%s", crossrig_tvm_error());
}

crossrig_status crossrig_tvm_call(crossrig_tvm_kernel *kernel, crossrig_call *call,
                                  const crossrig_tensor *inputs, int32_t count) {
  for (int32_t i = 0; i < count; i++) {
    if ((uintptr_t)inputs[i].data % ALIGNMENT) {
      return crossrig_error(call, "argument #%ld is bytes or text. Pass an array.", (long)i);
    }
  }
  crossrig_tvm_value *values = calloc((size_t)count + 1, sizeof *values);
  crossrig_tensor *tensors = calloc((size_t)count + 1, sizeof *tensors);
  bool made = values && tensors;
  for (int32_t i = 0; made && i < count; i++) {
    tensors[i] = inputs[i];
    made = copy_if_inout(call, i, &tensors[i]);
    values[i].type = TENSOR;
    values[i].as.pointer = &tensors[i];
  }
  crossrig_status status = made
                               ? run(kernel, call, tensors, values, count)
                               : crossrig_error(call, "the device has no memory for the arguments");
  crossrig_races_forget();
  free(values);
  free(tensors);
  return status;
}
