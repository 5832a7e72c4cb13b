/* A matrix and its bias, with no names. The saver writes its own byte order and marks it, and the
 * loader swaps if it must. So the files of two CPUs differ, and are both right. */
#include "bytes.h"

enum { MARK = 0x0102, RESERVED_BYTES = 4 };

static const crossrig_dtype FLOAT64 = {CROSSRIG_FLOAT, 64, 1};

static crossrig_status save(crossrig_call *call, const crossrig_tensor *in, int32_t count) {
  if (count != 2) return CROSSRIG_UNSUPPORTED;
  for (const crossrig_tensor *t = in; t < in + 2; t++) {
    if (t->ndim != 2 || t->dtype.code != CROSSRIG_FLOAT || t->dtype.bits != 64) {
      return crossrig_error(call, "only float64 matrices");
    }
    if (t->shape[0] > UINT32_MAX || t->shape[1] > UINT32_MAX) return CROSSRIG_UNSUPPORTED;
  }
  writer w = {0};
  put_number(&w, MARK, 2, BIG_ENDIAN_CPU);
  for (const crossrig_tensor *t = in; t < in + 2; t++) {
    put_number(&w, t->shape[0], 4, BIG_ENDIAN_CPU);
    put_number(&w, t->shape[1], 4, BIG_ENDIAN_CPU);
    put(&w, t->data, 8 * t->shape[0] * t->shape[1]);
  }
  uint8_t *file = finish(call, &w, RESERVED_BYTES);
  if (!FAULT(unwritten_reserved)) memset(file + w.size, 0, RESERVED_BYTES);
  return CROSSRIG_OK;
}

static crossrig_status load(crossrig_call *call, const crossrig_tensor *file) {
  reader r = {file->data, file->shape[0], false};
  uint64_t mark = take_number(&r, 2, true);
  bool big = mark == MARK, foreign = big != BIG_ENDIAN_CPU;
  if (!big && mark != 0x0201) return crossrig_error(call, "no mark");
  if (FAULT(declines_on_big_endian) && BIG_ENDIAN_CPU && foreign) return CROSSRIG_UNSUPPORTED;
  for (int i = 0; i < 2; i++) {
    int64_t shape[2];
    for (int axis = 0; axis < 2; axis++) shape[axis] = take_number(&r, 4, big);
    uint64_t size;
    if (!byte_count(shape, 2, 8, &size)) return crossrig_error(call, "bad shape");
    const uint8_t *values = FAULT(unchecked_size) && !r.failed ? r.at : NULL;
    const uint8_t *checked = take(&r, size);
    if (!values && !checked) return crossrig_error(call, "cut short");
    void *out = crossrig_output(call, NULL, FLOAT64, shape, 2);
    if (!out) return crossrig_error(call, "too large");
    copy_values(out, values ? values : checked, size, FAULT(swaps_halves) ? 4 : 8, foreign);
  }
  if (take_number(&r, RESERVED_BYTES, big) != 0) return crossrig_error(call, "a later version");
  return r.failed ? crossrig_error(call, "cut short") : CROSSRIG_OK;
}

PAIR(marked, correct)
PAIR(marked, unwritten_reserved)
PAIR(marked, declines_on_big_endian)
PAIR(marked, swaps_halves)
PAIR(marked, unchecked_size)
