/* A loader and a saver for TVM's format. Unlike the reference runtime's, they copy and then swap.
 */
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "crossrig.h"

#define LIST_MAGIC 0xF7E58D4F05049CB7ull
#define TENSOR_MAGIC 0xDD5E40F096B4A13Full
enum { MOST_AXES = 32 };

typedef struct {
  const uint8_t *at;
  uint64_t left;
  bool ran_out;
} cursor;

static bool big_endian(void) {
  uint16_t one = 1;
  return *(uint8_t *)&one == 0;
}

static void reorder(uint8_t *data, size_t size, crossrig_dtype dtype) {
  size_t unit = dtype.bits / (dtype.code == CROSSRIG_COMPLEX ? 16u : 8u);
  if (!big_endian() || unit < 2) return;
  for (size_t start = 0; start + unit <= size; start += unit) {
    for (uint8_t *low = data + start, *high = low + unit - 1; low < high; low++, high--) {
      uint8_t kept = *low;
      *low = *high;
      *high = kept;
    }
  }
}

static const uint8_t *take(cursor *c, uint64_t size) {
  if (c->ran_out || size > c->left) {
    c->ran_out = true;
    return NULL;
  }
  c->at += size;
  c->left -= size;
  return c->at - size;
}

static uint64_t number(cursor *c, int size) {
  const uint8_t *bytes = take(c, (uint64_t)size);
  uint64_t n = 0;
  while (bytes && size--) n = n << 8 | bytes[size];
  return n;
}

static crossrig_status load_tensor(crossrig_call *call, cursor *c, const char *name) {
  if (number(c, 8) != TENSOR_MAGIC) return crossrig_error(call, "not a tensor");
  take(c, 16);
  uint64_t rank = number(c, 4);
  crossrig_dtype dtype;
  dtype.code = (uint8_t)number(c, 1);
  dtype.bits = (uint8_t)number(c, 1);
  dtype.lanes = (uint16_t)number(c, 2);
  if (dtype.code == CROSSRIG_UINT && dtype.bits == 1) dtype = (crossrig_dtype){6, 8, dtype.lanes};
  if (c->ran_out || rank > INT32_MAX || rank > c->left / 8) return crossrig_error(call, "bad rank");
  if (rank > MOST_AXES) return CROSSRIG_UNSUPPORTED;
  if (dtype.lanes != 1 || dtype.bits == 0 || dtype.bits % 8)
    return crossrig_error(call, "bad dtype");
  int64_t shape[MOST_AXES];
  uint64_t wanted = dtype.bits / 8u;
  bool empty = false, overflows = false;
  for (uint64_t axis = 0; axis < rank; axis++) {
    shape[axis] = (int64_t)number(c, 8);
    if (shape[axis] < 0) return crossrig_error(call, "negative dimension");
    empty |= shape[axis] == 0;
    overflows |= __builtin_mul_overflow(wanted, (uint64_t)shape[axis], &wanted);
  }
  uint64_t size = number(c, 8);
  if (size != wanted || (overflows && !empty)) return crossrig_error(call, "wrong size");
  const uint8_t *data = take(c, size);
  if (!data) return crossrig_error(call, "cut short");
  uint8_t *out = crossrig_output(call, name, dtype, shape, (int32_t)rank);
  if (!out) return crossrig_error(call, "too large");
  memcpy(out, data, (size_t)size);
  reorder(out, (size_t)size, dtype);
  return CROSSRIG_OK;
}

static crossrig_status load(crossrig_call *call, const crossrig_tensor *in, int32_t count) {
  if (count != 1) return crossrig_error(call, "one file, please");
  cursor c = {in->data, (uint64_t)in->shape[0], false};
  if (number(&c, 8) != LIST_MAGIC) return crossrig_error(call, "not a params file");
  take(&c, 8);
  uint64_t tensors = number(&c, 8);
  cursor names = c;
  for (uint64_t i = 0; i < tensors && !c.ran_out; i++) take(&c, number(&c, 8));
  if (number(&c, 8) != tensors) return crossrig_error(call, "the counts differ");
  if (c.ran_out) return crossrig_error(call, "cut short");
  for (uint64_t i = 0; i < tensors; i++) {
    size_t length = (size_t)number(&names, 8);
    const uint8_t *text = take(&names, length);
    char *name = calloc(length + 1, 1);
    if (!name) return crossrig_error(call, "out of memory");
    memcpy(name, text, length);
    crossrig_status status = load_tensor(call, &c, name);
    free(name);
    if (status != CROSSRIG_OK) return status;
  }
  return CROSSRIG_OK;
}
CROSSRIG_EXPORT("load_params_tvm", load)

static uint8_t *emit(uint8_t *to, uint64_t n, int size) {
  for (; size--; n >>= 8) *to++ = (uint8_t)n;
  return to;
}

static size_t bytes_of(const crossrig_tensor *tensor) {
  size_t size = tensor->dtype.bits / 8u;
  for (int32_t axis = 0; axis < tensor->ndim; axis++) size *= (size_t)tensor->shape[axis];
  return size;
}

static uint8_t *save_tensor(uint8_t *to, const crossrig_tensor *tensor) {
  size_t size = bytes_of(tensor);
  to = emit(emit(emit(to, TENSOR_MAGIC, 8), 0, 8), 1, 8);
  to = emit(to, (uint64_t)tensor->ndim, 4);
  to = emit(emit(emit(to, tensor->dtype.code, 1), tensor->dtype.bits, 1), 1, 2);
  for (int32_t axis = 0; axis < tensor->ndim; axis++)
    to = emit(to, (uint64_t)tensor->shape[axis], 8);
  to = emit(to, size, 8);
  memcpy(to, tensor->data, size);
  reorder(to, size, tensor->dtype);
  return to + size;
}

static crossrig_status save(crossrig_call *call, const crossrig_tensor *in, int32_t count) {
  int64_t total = 32;
  for (int32_t i = 0; i < count; i++) {
    total +=
        48 + 8 * in[i].ndim + (int64_t)(strlen(crossrig_input_name(call, i)) + bytes_of(&in[i]));
  }
  uint8_t *to = crossrig_output(call, NULL, (crossrig_dtype){CROSSRIG_UINT, 8, 1}, &total, 1);
  if (!to) return crossrig_error(call, "too large");
  to = emit(emit(emit(to, LIST_MAGIC, 8), 0, 8), (uint64_t)count, 8);
  for (int32_t i = 0; i < count; i++) {
    const char *name = crossrig_input_name(call, i);
    to = emit(to, strlen(name), 8);
    while (*name) *to++ = (uint8_t)*name++;
  }
  to = emit(to, (uint64_t)count, 8);
  for (int32_t i = 0; i < count; i++) to = save_tensor(to, &in[i]);
  return CROSSRIG_OK;
}
CROSSRIG_EXPORT("save_params_tvm", save)
