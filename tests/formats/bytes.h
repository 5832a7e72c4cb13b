/* What the three formats share: a growing file, a checked reader, and the switch for faults. */
#ifndef BYTES_H
#define BYTES_H

#include <crossrig.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

/* Each source exports its format under the name of every fault that it has, and as "correct". So
 * one build serves all tests. */
static const char *fault;
#define FAULT(name) (strcmp(fault, #name) == 0)
#define PAIR(format, name)                                                                     \
  static crossrig_status save_##name(crossrig_call *c, const crossrig_tensor *in, int32_t n) { \
    fault = #name;                                                                             \
    return save(c, in, n);                                                                     \
  }                                                                                            \
  static crossrig_status load_##name(crossrig_call *c, const crossrig_tensor *in, int32_t n) { \
    fault = #name;                                                                             \
    return load(c, in);                                                                        \
  }                                                                                            \
  CROSSRIG_EXPORT("save_params_" #format "_" #name, save_##name)                               \
  CROSSRIG_EXPORT("load_params_" #format "_" #name, load_##name)

#define BIG_ENDIAN_CPU (__BYTE_ORDER__ == __ORDER_BIG_ENDIAN__)

typedef struct {
  uint8_t *data;
  size_t size, capacity;
} writer;

static inline void put(writer *w, const void *data, size_t size) {
  if (w->size + size >= w->capacity)
    w->data = realloc(w->data, w->capacity = 2 * (w->size + size) + 1);
  memcpy(w->data + w->size, data, size);
  w->size += size;
}

static inline void put_number(writer *w, uint64_t value, size_t width, bool big) {
  for (size_t i = 0; i < width; i++) put(w, &(uint8_t){value >> 8 * (big ? width - 1 - i : i)}, 1);
}

/* The output has room for `spare` more bytes at its end, which the caller must fill. */
static inline uint8_t *finish(crossrig_call *call, writer *w, size_t spare) {
  int64_t size = w->size + spare;
  uint8_t *file = crossrig_output(call, NULL, (crossrig_dtype){CROSSRIG_UINT, 8, 1}, &size, 1);
  memcpy(file, w->data, w->size);
  free(w->data);
  return file;
}

typedef struct {
  const uint8_t *at;
  uint64_t left;
  bool failed;
} reader;

static inline const uint8_t *take(reader *r, uint64_t size) {
  if (r->failed || size > r->left) return r->failed = true, NULL;
  r->left -= size;
  return (r->at += size) - size;
}

static inline uint64_t take_number(reader *r, size_t width, bool big) {
  const uint8_t *bytes = take(r, width);
  uint64_t value = 0;
  for (size_t i = 0; bytes && i < width; i++) value = value << 8 | bytes[big ? i : width - 1 - i];
  return value;
}

static inline void copy_values(void *to, const void *from, size_t size, size_t unit, bool swap) {
  memcpy(to, from, size);
  for (uint8_t *value = to; swap && value + unit <= (uint8_t *)to + size; value += unit) {
    for (size_t i = 0; i < unit / 2; i++) {
      uint8_t kept = value[i];
      value[i] = value[unit - 1 - i];
      value[unit - 1 - i] = kept;
    }
  }
}

/* False if the product overflows. */
static inline bool byte_count(const int64_t *shape, int rank, size_t width, uint64_t *size) {
  bool overflowed = false, empty = false;
  *size = width;
  for (int axis = 0; axis < rank; axis++) {
    if (shape[axis] < 0) return false;
    empty |= shape[axis] == 0;
    overflowed |= __builtin_mul_overflow(*size, (uint64_t)shape[axis], size);
  }
  return empty || !overflowed;
}

#endif
