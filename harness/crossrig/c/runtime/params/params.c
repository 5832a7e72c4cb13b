/* The list of tensors that every parser fills, and the one place where their bytes are swapped. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "parsing.h"

bool crossrig_params_fail(crossrig_params *params, crossrig_status status, const char *format,
                          ...) {
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(params->error, sizeof params->error, format, arguments);
  va_end(arguments);
  params->status = status;
  return false;
}

static bool out_of_memory(crossrig_params *params) {
  return DAMAGED(params, "out of memory for the list of tensors");
}

static bool is_utf8(const uint8_t *text, size_t length) {
  static const uint32_t least[] = {0, 0x80, 0x800, 0x10000};
  for (size_t i = 0; i < length;) {
    uint32_t point = text[i++];
    if (point < 0x80) continue;
    if (point < 0xC0 || point > 0xF7) return false;
    unsigned more = point < 0xE0 ? 1 : point < 0xF0 ? 2 : 3;
    point &= 0x3Fu >> more;
    for (unsigned k = 0; k < more; k++) {
      if (i == length || (text[i] & 0xC0) != 0x80) return false;
      point = point << 6 | (text[i++] & 0x3F);
    }
    if (point < least[more] || point > 0x10FFFF || (point >= 0xD800 && point < 0xE000)) {
      return false;
    }
  }
  return true;
}

static bool append(crossrig_params *params, const uint8_t *name, size_t length) {
  if (!is_utf8(name, length)) {
    return DAMAGED(params, "the name of tensor %zu is not UTF-8", params->count);
  }
  if (memchr(name, 0, length)) {
    return UNSUPPORTED(params, "the name of tensor %zu holds a NUL", params->count);
  }
  if (params->count == params->capacity) {
    size_t capacity = params->capacity ? 2 * params->capacity : 8;
    if (capacity > SIZE_MAX / sizeof *params->items) return out_of_memory(params);
    crossrig_param *items = realloc(params->items, capacity * sizeof *items);
    if (!items) return out_of_memory(params);
    params->items = items;
    params->capacity = capacity;
  }
  char *copy = calloc(length + 1, 1);
  if (!copy) return out_of_memory(params);
  params->items[params->count++] = (crossrig_param){.name = memcpy(copy, name, length)};
  return true;
}

crossrig_param *crossrig_params_add(crossrig_params *params, const uint8_t *name, size_t length) {
  return append(params, name, length) ? &params->items[params->count - 1] : NULL;
}

bool crossrig_params_describe(crossrig_params *params, crossrig_param *param, crossrig_dtype dtype,
                              const uint64_t *shape, uint32_t ndim) {
  param->shape = calloc(ndim + 1, sizeof *param->shape);
  if (!param->shape) return out_of_memory(params);
  uint64_t size = dtype.bits / 8;
  bool empty = false;
  for (uint32_t axis = 0; axis < ndim; axis++) {
    if (shape[axis] > INT64_MAX) {
      return DAMAGED(params, "tensor '%.80s' has a negative dimension", param->name);
    }
    if (shape[axis] > INT64_MAX / size) {
      return DAMAGED(params, "the size of tensor '%.80s' overflows 64 bits", param->name);
    }
    param->shape[axis] = (int64_t)shape[axis];
    empty |= shape[axis] == 0;
    if (shape[axis]) size *= shape[axis];
  }
  param->dtype = dtype;
  param->ndim = (int32_t)ndim;
  param->size = empty ? 0 : size;
  return true;
}

static int by_text(const void *a, const void *b) {
  return strcmp(*(char *const *)a, *(char *const *)b);
}

static bool check_names(crossrig_params *params) {
  char **names = calloc(params->count + 1, sizeof *names);
  if (!names) return out_of_memory(params);
  for (size_t i = 0; i < params->count; i++) names[i] = params->items[i].name;
  qsort(names, params->count, sizeof *names, by_text);
  bool unique = true;
  for (size_t i = 1; unique && i < params->count; i++) {
    if (strcmp(names[i - 1], names[i]) == 0) {
      unique = DAMAGED(params, "two tensors are named '%.80s'", names[i]);
    }
  }
  free(names);
  return unique;
}

static bool check_bools(crossrig_params *params) {
  for (size_t i = 0; i < params->count; i++) {
    const crossrig_param *param = &params->items[i];
    for (size_t k = 0; param->dtype.code == CROSSRIG_BOOL && k < param->size; k++) {
      if (param->stored[k] > 1) {
        return DAMAGED(params, "bool tensor '%.80s' holds %u", param->name, param->stored[k]);
      }
    }
  }
  return true;
}

crossrig_status crossrig_params_parse(crossrig_params *params, const void *file, size_t size,
                                      bool (*parse)(crossrig_params *, cursor *)) {
  cursor in = {.at = file, .left = size};
  *params = (crossrig_params){.status = CROSSRIG_OK};
  if (!parse(params, &in) || !check_names(params) || !check_bools(params)) {
    crossrig_params_free(params);
  }
  return params->status;
}

void crossrig_params_free(crossrig_params *params) {
  for (size_t i = 0; i < params->count; i++) {
    free(params->items[i].name);
    free(params->items[i].shape);
  }
  free(params->items);
  params->items = NULL;
  params->count = params->capacity = 0;
}

#define COPY_SWAPPED(bits)                                 \
  for (size_t i = 0; i < size; i += (bits) / 8) {          \
    uint##bits##_t unit;                                   \
    memcpy(&unit, (const uint8_t *)from + i, sizeof unit); \
    unit = __builtin_bswap##bits(unit);                    \
    memcpy((uint8_t *)to + i, &unit, sizeof unit);         \
  }

void crossrig_copy_values(void *to, const void *from, size_t size, crossrig_dtype dtype,
                          bool swap) {
  /* The halves of a complex number keep their places. */
  unsigned unit_bits = dtype.code == CROSSRIG_COMPLEX ? dtype.bits / 2 : dtype.bits;
  if (swap && unit_bits == 16) {
    COPY_SWAPPED(16)
  } else if (swap && unit_bits == 32) {
    COPY_SWAPPED(32)
  } else if (swap && unit_bits == 64) {
    COPY_SWAPPED(64)
  } else if (size) {
    memcpy(to, from, size);
  }
}

void crossrig_param_read(const crossrig_param *param, void *out) {
  const crossrig_quant *quant = param->quant;
  if (!quant) {
    bool swap = param->big_endian != cpu_is_big_endian();
    crossrig_copy_values(out, param->stored, (size_t)param->size, param->dtype, swap);
    return;
  }
  for (size_t block = 0; block < param->stored_size / quant->bytes; block++) {
    quant->dequantise(param->stored + block * quant->bytes, param->big_endian,
                      (float *)out + block * quant->values);
  }
}
