/* A loader for TVM params that passes every test on x86 and ARM. fixed.c mends to_native(). */
#include <crossrig.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_RANK = 8 };

typedef struct {
  const uint8_t *at;
  uint64_t left;
  int cut_short;
} reader;

static const uint8_t *take(reader *r, uint64_t size) {
  if (size > r->left) r->cut_short = 1;
  if (r->cut_short) return NULL;
  r->at += size;
  r->left -= size;
  return r->at - size;
}

static uint64_t number(reader *r, int width) {
  const uint8_t *bytes = take(r, width);
  uint64_t value = 0;
  while (bytes && width--) value = value << 8 | bytes[width];
  return value;
}

/* The file is little-endian. */
static void to_native(uint8_t *data, size_t size, crossrig_dtype dtype) {
  if (__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__) return;
  size_t unit = dtype.bits / 8;
  if (unit < 4) return;
  for (size_t at = 0; at < size; at += unit) {
    for (uint8_t *low = data + at, *high = low + unit - 1; low < high; low++, high--) {
      uint8_t byte = *low;
      *low = *high;
      *high = byte;
    }
  }
}

static crossrig_status load_tensor(crossrig_call *call, reader *r, const char *name) {
  if (number(r, 8) != 0xDD5E40F096B4A13F) return crossrig_error(call, "%s: bad magic", name);
  take(r, 16); /* A reserved word, and the device. */
  uint64_t rank = number(r, 4);
  crossrig_dtype dtype;
  dtype.code = (uint8_t)number(r, 1);
  dtype.bits = (uint8_t)number(r, 1);
  dtype.lanes = (uint16_t)number(r, 2);
  if (r->cut_short || rank > r->left / 8) return crossrig_error(call, "%s: cut short", name);
  if (rank > MAX_RANK || dtype.bits % 8 || dtype.lanes != 1) return CROSSRIG_UNSUPPORTED;

  int64_t shape[MAX_RANK];
  uint64_t size = dtype.bits / 8;
  for (uint64_t axis = 0; axis < rank; axis++) {
    shape[axis] = (int64_t)number(r, 8);
    if (shape[axis] < 0) return crossrig_error(call, "%s: negative dimension", name);
    if (__builtin_mul_overflow(size, (uint64_t)shape[axis], &size)) size = UINT64_MAX;
  }
  if (number(r, 8) != size) return crossrig_error(call, "%s: size and shape disagree", name);
  const uint8_t *stored = take(r, size);
  uint8_t *data = stored ? crossrig_output(call, name, dtype, shape, (int32_t)rank) : NULL;
  if (!data) return crossrig_error(call, "%s: cut short, or too large", name);
  to_native(memcpy(data, stored, size), size, dtype);
  return CROSSRIG_OK;
}

static crossrig_status load(crossrig_call *call, const crossrig_tensor *inputs, int32_t count) {
  if (count != 1 || inputs[0].ndim != 1) return crossrig_error(call, "expected one file");
  reader r = {inputs[0].data, (uint64_t)inputs[0].shape[0], 0};
  if (number(&r, 8) != 0xF7E58D4F05049CB7) return crossrig_error(call, "not a params file");
  take(&r, 8);
  uint64_t tensors = number(&r, 8);
  reader names = r;
  for (uint64_t i = 0; i < tensors && !r.cut_short; i++) take(&r, number(&r, 8));
  if (number(&r, 8) != tensors || r.cut_short) return crossrig_error(call, "damaged names");

  crossrig_status status = CROSSRIG_OK;
  for (uint64_t i = 0; i < tensors && status == CROSSRIG_OK; i++) {
    size_t length = (size_t)number(&names, 8);
    char *name = calloc(length + 1, 1);
    if (!name) return crossrig_error(call, "out of memory");
    status = load_tensor(call, &r, memcpy(name, take(&names, length), length));
    free(name);
  }
  return status;
}

CROSSRIG_EXPORT("load_params_tvm", load)
