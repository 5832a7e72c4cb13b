/* A little-endian list of named tensors, each with its dtype and shape, and then a checksum. */
#include "bytes.h"

enum { MOST_RANK = 3, MOST_NAME = 255 };

static bool is_known(crossrig_dtype t) {
  return (t.code == CROSSRIG_FLOAT && t.bits == 32) || (t.code == CROSSRIG_INT && t.bits == 16) ||
         (t.code == CROSSRIG_COMPLEX && t.bits == 64);
}

static size_t swap_unit(crossrig_dtype t) { return t.bits / (t.code == CROSSRIG_COMPLEX ? 16 : 8); }

static size_t dimension_width(void) { return FAULT(long_dimensions) ? sizeof(long) : 8; }

static size_t padding_after(size_t offset) {
  struct aligned {
    char first;
    double second;
  };
  size_t alignment = FAULT(struct_padding) ? sizeof(struct aligned) - sizeof(double) : 8;
  return -offset % alignment;
}

static uint32_t checksum(const uint8_t *bytes, size_t size) {
  uint32_t sum = 1;
  bool plain_char = FAULT(char_checksum);
  for (size_t i = 0; i < size; i++) sum = 31 * sum + (plain_char ? (char)bytes[i] : bytes[i]);
  return sum;
}

static crossrig_status save(crossrig_call *call, const crossrig_tensor *in, int32_t count) {
  for (int32_t i = 0; i < count; i++) {
    if (!is_known(in[i].dtype) || in[i].ndim > MOST_RANK) return CROSSRIG_UNSUPPORTED;
    if (strlen(crossrig_input_name(call, i)) > MOST_NAME) return crossrig_error(call, "long name");
  }
  writer w = {0};
  put(&w, "RECS", 4);
  bool native = FAULT(native_header) || FAULT(saver_native_count);
  put_number(&w, count, FAULT(size_t_count) ? sizeof(size_t) : 4, native && BIG_ENDIAN_CPU);
  for (const crossrig_tensor *t = in; t < in + count; t++) {
    const char *name = crossrig_input_name(call, t - in);
    size_t length = FAULT(short_names) ? strnlen(name, 31) : strlen(name);
    put(&w, (uint8_t[]){t->dtype.code, t->dtype.bits, t->ndim, length}, 4);
    put(&w, name, length);
    put_number(&w, 0, padding_after(w.size), false);
    for (int axis = 0; axis < t->ndim; axis++) {
      put_number(&w, t->shape[axis], dimension_width(), FAULT(native_header) && BIG_ENDIAN_CPU);
    }
    uint64_t size;
    byte_count(t->shape, t->ndim, t->dtype.bits / 8, &size);
    bool forgets = FAULT(native_values) || FAULT(saver_native_values) ||
                   (FAULT(saver_skips_int16) && t->dtype.bits == 16);
    put(&w, t->data, size);
    copy_values(w.data + w.size - size, t->data, size, swap_unit(t->dtype),
                BIG_ENDIAN_CPU && !forgets);
    if (FAULT(saver_swaps_input)) memcpy(t->data, w.data + w.size - size, size);
  }
  put_number(&w, checksum(w.data, w.size), 4, false);
  finish(call, &w, 0);
  return CROSSRIG_OK;
}

static crossrig_status load(crossrig_call *call, const crossrig_tensor *file) {
  reader r = {file->data, file->shape[0], false};
  const uint8_t *magic = take(&r, 4);
  if (!magic || memcmp(magic, "RECS", 4) != 0) return crossrig_error(call, "not records");
  bool native = FAULT(native_header) || FAULT(loader_native_count);
  uint64_t count =
      take_number(&r, FAULT(size_t_count) ? sizeof(size_t) : 4, native && BIG_ENDIAN_CPU);
  for (; count > 0; count--) {
    const uint8_t *head = take(&r, 4);
    if (!head) return crossrig_error(call, "cut short");
    crossrig_dtype dtype = {head[0], head[1], 1};
    int rank = head[2];
    if (!is_known(dtype) || rank > MOST_RANK) return crossrig_error(call, "bad tensor");
    char name[MOST_NAME + 1] = {0};
    const uint8_t *text = FAULT(unchecked_name) ? r.at : NULL, *checked = take(&r, head[3]);
    if (text || checked) memcpy(name, text ? text : checked, head[3]);
    take(&r, padding_after(r.at - (uint8_t *)file->data));
    int64_t shape[MOST_RANK];
    for (int axis = 0; axis < rank; axis++) {
      shape[axis] = take_number(&r, dimension_width(), FAULT(native_header) && BIG_ENDIAN_CPU);
      if (FAULT(short_dimension)) shape[axis] = (uint16_t)shape[axis];
    }
    uint64_t size;
    if (!byte_count(shape, rank, dtype.bits / 8, &size)) return crossrig_error(call, "bad shape");
    const uint8_t *values = take(&r, size);
    if (!values) return crossrig_error(call, "cut short");
    void *out = crossrig_output(call, name, dtype, shape, rank);
    if (!out) return crossrig_error(call, "too large");
    bool forgets = FAULT(native_values) || FAULT(loader_native_values);
    size_t unit = FAULT(loader_complex_whole) ? dtype.bits / 8u : swap_unit(dtype);
    copy_values(out, values, size, unit, BIG_ENDIAN_CPU && !forgets);
  }
  uint32_t sum = checksum(file->data, r.at - (uint8_t *)file->data);
  if (take_number(&r, 4, false) != sum || r.failed) return crossrig_error(call, "bad checksum");
  return CROSSRIG_OK;
}

PAIR(records, correct)
PAIR(records, native_values)
PAIR(records, native_header)
PAIR(records, saver_native_values)
PAIR(records, saver_native_count)
PAIR(records, saver_skips_int16)
PAIR(records, saver_swaps_input)
PAIR(records, loader_native_values)
PAIR(records, loader_native_count)
PAIR(records, loader_complex_whole)
PAIR(records, short_dimension)
PAIR(records, long_dimensions)
PAIR(records, size_t_count)
PAIR(records, struct_padding)
PAIR(records, char_checksum)
PAIR(records, short_names)
PAIR(records, unchecked_name)
