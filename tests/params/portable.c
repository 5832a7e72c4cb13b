/* Loaders of .npy and .npz files, and a saver of safetensors, for either byte order.
 *
 * They are correct unless -DFAULT names one of the faults below. */
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "crossrig.h"

enum {
  NONE,
  IGNORES_BYTE_ORDER,
  IGNORES_FORTRAN_ORDER,
  ONE_BYTE_OF_LENGTH,
  PRODUCT_WRAPS,
  IGNORES_ZIP64_HIGH_HALF,
  SAVES_A_SIZE_T,
  SAVES_BARE_NAMES
};
#ifndef FAULT
#define FAULT NONE
#endif

enum { RANK = 32, BIG = __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__ };

#define NEED(condition) \
  if (!(condition)) return crossrig_error(call, "a bad file: %s", #condition)

static uint64_t little(const uint8_t *at, int width) {
  uint64_t value = 0;
  while (width--) value = value << 8 | at[width];
  return value;
}

static void copy(uint8_t *to, const uint8_t *from, size_t size, size_t width, bool swap) {
  for (size_t at = 0; at < size; at++) to[at] = from[swap ? at ^ (width - 1) : at];
}

static const char *after(const char *text, const char *key) {
  const char *found = strstr(text, key);
  return found ? found + strlen(key) : NULL;
}

static crossrig_status load_array(crossrig_call *call, const char *name, const uint8_t *file,
                                  uint64_t size) {
  static char header[1 << 16];
  NEED(size >= 12 && memcmp(file, "\x93NUMPY", 6) == 0);
  int field = file[6] == 1 ? 2 : 4;
  uint64_t length = little(file + 8, FAULT == ONE_BYTE_OF_LENGTH ? 1 : field), start = 8 + field;
  NEED(length <= size - start && length < sizeof header);
  memcpy(header, file + start, length);
  header[length] = 0;
  start += length;
  const char *descr = after(header, "'descr': '"), *text = after(header, "'shape': (");
  const char *fortran = after(header, "'fortran_order': ");
  NEED(descr && descr[0] && descr[1] && text && fortran);
  int width = atoi(descr + 2);
  const char *codes = "iuf", *code = strchr(codes, descr[1]);
  if (!code || (width != 1 && width != 2 && width != 4 && width != 8)) return CROSSRIG_UNSUPPORTED;
  int64_t shape[RANK];
  int rank = 0;
  uint64_t bytes = (uint64_t)width;
  bool empty = false, overflows = false;
  for (char *end; *text != ')'; text = end + strspn(end, ", ")) {
    NEED(rank < RANK && (shape[rank] = strtoll(text, &end, 10)) >= 0 && end != text);
    empty |= shape[rank] == 0;
    overflows |= __builtin_mul_overflow(bytes, (uint64_t)shape[rank++], &bytes);
  }
  NEED(empty || !overflows || FAULT == PRODUCT_WRAPS);
  NEED(bytes <= size - start);
  if (*fortran == 'T' && FAULT != IGNORES_FORTRAN_ORDER) return CROSSRIG_UNSUPPORTED;
  crossrig_dtype dtype = {(uint8_t)(code - codes), (uint8_t)(8 * width), 1};
  uint8_t *out = crossrig_output(call, name, dtype, shape, rank);
  NEED(out);
  bool swap = (descr[0] == '>') != BIG && FAULT != IGNORES_BYTE_ORDER;
  copy(out, file + start, (size_t)bytes, (size_t)width, swap);
  return CROSSRIG_OK;
}

static crossrig_status load_npy(crossrig_call *call, const crossrig_tensor *in, int32_t count) {
  return load_array(call, NULL, in[count - 1].data, (uint64_t)in[count - 1].shape[0]);
}

/* It goes by the header before each member, as far as the directory. */
static crossrig_status load_npz(crossrig_call *call, const crossrig_tensor *in, int32_t count) {
  static char name[1 << 16];
  const uint8_t *at = in[count - 1].data, *end = at + in[count - 1].shape[0];
  while (end - at >= 30 && memcmp(at, "PK\3\4", 4) == 0) {
    if (at[8] || at[6] & 8) return CROSSRIG_UNSUPPORTED;
    uint64_t size = little(at + 22, 4), named = little(at + 26, 2), extra = little(at + 28, 2);
    NEED(named >= 4 && 30 + named + extra <= (uint64_t)(end - at));
    memcpy(name, at + 30, named - 4);
    name[named - 4] = 0;
    at += 30 + named;
    if (size == UINT32_MAX && extra >= 12) {
      size = little(at + 4, FAULT == IGNORES_ZIP64_HIGH_HALF ? 4 : 8);
    }
    at += extra;
    NEED(size <= (uint64_t)(end - at));
    crossrig_status status = load_array(call, name, at, size);
    if (status != CROSSRIG_OK) return status;
    at += size;
  }
  NEED(end - at >= 22 && (memcmp(at, "PK\1\2", 4) == 0 || memcmp(at, "PK\5\6", 4) == 0));
  return CROSSRIG_OK;
}

static size_t bytes_of(const crossrig_tensor *tensor) {
  size_t size = tensor->dtype.bits / 8;
  for (int axis = 0; axis < tensor->ndim; axis++) size *= (size_t)tensor->shape[axis];
  return size;
}

static crossrig_status save(crossrig_call *call, const crossrig_tensor *in, int32_t count) {
  static char header[1 << 22];
  char *at = header;
  size_t total = 0;
  *at++ = '{';
  for (int32_t i = 0; i < count; i++) {
    if (in[i].dtype.code > CROSSRIG_FLOAT) return CROSSRIG_UNSUPPORTED;
    at += sprintf(at, "%s\"", i ? "," : "");
    for (const char *name = crossrig_input_name(call, i); *name; name++) {
      bool special = (uint8_t)*name < ' ' || *name == '"' || *name == '\\';
      at += sprintf(at, special && FAULT != SAVES_BARE_NAMES ? "\\u%04x" : "%c", *name);
    }
    at += sprintf(at, "\":{\"dtype\":\"%c%d\",\"shape\":[", "IUF"[in[i].dtype.code],
                  in[i].dtype.bits);
    for (int axis = 0; axis < in[i].ndim; axis++) {
      at += sprintf(at, "%s%lld", axis ? "," : "", (long long)in[i].shape[axis]);
    }
    at += sprintf(at, "],\"data_offsets\":[%zu,%zu]}", total, total + bytes_of(&in[i]));
    total += bytes_of(&in[i]);
  }
  *at++ = '}';
  size_t length = (size_t)(at - header);
  int64_t size = (int64_t)(8 + length + total);
  uint8_t *out = crossrig_output(call, NULL, (crossrig_dtype){CROSSRIG_UINT, 8, 1}, &size, 1);
  NEED(out);
  for (size_t byte = 0; byte < (FAULT == SAVES_A_SIZE_T ? sizeof length : 8); byte++) {
    out[byte] = (uint8_t)((uint64_t)length >> 8 * byte);
  }
  memcpy(out + 8, header, length);
  out += 8 + length;
  for (int32_t i = 0; i < count; out += bytes_of(&in[i++])) {
    copy(out, in[i].data, bytes_of(&in[i]), in[i].dtype.bits / 8, BIG);
  }
  return CROSSRIG_OK;
}

CROSSRIG_EXPORT("load_params_npy", load_npy)
CROSSRIG_EXPORT("load_params_npz", load_npz)
CROSSRIG_EXPORT("save_params_safetensors", save)
