/* What the parsers share. A length from a file stays 64 bits wide until it is known to fit. */
#ifndef CROSSRIG_PARAMS_PARSING_H
#define CROSSRIG_PARAMS_PARSING_H

#include "params.h"

struct crossrig_quant {
  uint32_t values, bytes; /* in one block */
  void (*dequantise)(const uint8_t *block, bool big_endian, float *out);
};

extern const crossrig_quant crossrig_q4_0, crossrig_q8_0, crossrig_q4_k, crossrig_q6_k;

/* Reads past the end give NULL or 0 and set `cut`, so that one check can follow several reads. */
typedef struct {
  const uint8_t *at;
  size_t left;
  bool big_endian, cut;
} cursor;

static inline const uint8_t *take(cursor *in, uint64_t size) {
  const uint8_t *start = in->at;
  if (in->cut || size > in->left) {
    in->cut = true;
    return NULL;
  }
  in->at += size;
  in->left -= (size_t)size;
  return start;
}

static inline uint64_t take_uint(cursor *in, unsigned width) {
  const uint8_t *bytes = take(in, width);
  uint64_t value = 0;
  for (unsigned i = 0; bytes && i < width; i++) {
    value = value << 8 | bytes[in->big_endian ? i : width - 1 - i];
  }
  return value;
}

static inline bool cpu_is_big_endian(void) {
  const uint16_t one = 1;
  return *(const uint8_t *)&one == 0;
}

/* Each of these that returns false or NULL has recorded why in `params`. */

__attribute__((format(printf, 3, 4))) bool crossrig_params_fail(crossrig_params *params,
                                                                crossrig_status status,
                                                                const char *format, ...);
#define DAMAGED(params, ...) crossrig_params_fail(params, CROSSRIG_ERROR, __VA_ARGS__)
#define UNSUPPORTED(params, ...) crossrig_params_fail(params, CROSSRIG_UNSUPPORTED, __VA_ARGS__)

/* The pointer lasts until the next tensor is added. */
crossrig_param *crossrig_params_add(crossrig_params *params, const uint8_t *name, size_t length);

/* Sets the dtype, shape and size. A dimension with its top bit set is negative. */
bool crossrig_params_describe(crossrig_params *params, crossrig_param *param, crossrig_dtype dtype,
                              const uint64_t *shape, uint32_t ndim);

/* Runs `parse` on an empty list, then makes the checks that every format needs. */
crossrig_status crossrig_params_parse(crossrig_params *params, const void *file, size_t size,
                                      bool (*parse)(crossrig_params *, cursor *));

/* Copies values, reversing the bytes of each if `swap`. Either side may be unaligned. */
void crossrig_copy_values(void *to, const void *from, size_t size, crossrig_dtype dtype, bool swap);

#endif
