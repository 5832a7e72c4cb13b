/* GGUF, versions 2 and 3, in either byte order. */
#include <inttypes.h>
#include <string.h>

#include "parsing.h"

enum { UINT32_VALUE = 4, STRING_VALUE = 8, ARRAY_VALUE = 9 };
enum { DEFAULT_ALIGNMENT = 32, MAX_ARRAY_DEPTH = 16 };
enum { LEAST_BYTES_A_KEY = 13, LEAST_BYTES_A_TENSOR = 24 };

/* By metadata type. For a string or an array, it is the least that one takes. */
static const uint8_t VALUE_BYTES[] = {1, 1, 2, 2, 4, 4, 4, 1, 8, 12, 8, 8, 8};

static const struct {
  uint8_t code, bits;
  const crossrig_quant *quant;
} TYPES[] = {
    [0] = {CROSSRIG_FLOAT, 32, NULL},
    [1] = {CROSSRIG_FLOAT, 16, NULL},
    [2] = {CROSSRIG_FLOAT, 32, &crossrig_q4_0},
    [8] = {CROSSRIG_FLOAT, 32, &crossrig_q8_0},
    [12] = {CROSSRIG_FLOAT, 32, &crossrig_q4_k},
    [14] = {CROSSRIG_FLOAT, 32, &crossrig_q6_k},
    [24] = {CROSSRIG_INT, 8, NULL},
    [25] = {CROSSRIG_INT, 16, NULL},
    [26] = {CROSSRIG_INT, 32, NULL},
    [27] = {CROSSRIG_INT, 64, NULL},
    [28] = {CROSSRIG_FLOAT, 64, NULL},
    [30] = {CROSSRIG_BFLOAT, 16, NULL},
};

static bool cut_short(crossrig_params *params) {
  return DAMAGED(params, "the file is cut short in its header");
}

static bool skip_values(crossrig_params *params, cursor *in, uint64_t type, uint64_t count,
                        int depth) {
  if (type >= sizeof VALUE_BYTES) return DAMAGED(params, "unknown metadata type %" PRIu64, type);
  if (depth > MAX_ARRAY_DEPTH) {
    return DAMAGED(params, "metadata arrays nest more than %d deep", MAX_ARRAY_DEPTH);
  }
  if (count > in->left / VALUE_BYTES[type]) return cut_short(params);
  if (type == STRING_VALUE) {
    while (count-- && !in->cut) take(in, take_uint(in, 8));
  } else if (type == ARRAY_VALUE) {
    while (count--) {
      uint64_t item_type = take_uint(in, 4), items = take_uint(in, 8);
      if (!skip_values(params, in, item_type, items, depth + 1)) return false;
    }
  } else {
    take(in, count * VALUE_BYTES[type]);
  }
  return !in->cut || cut_short(params);
}

static bool parse_key(crossrig_params *params, cursor *in, uint64_t *alignment) {
  static const char alignment_key[] = "general.alignment";
  uint64_t length = take_uint(in, 8);
  const uint8_t *key = take(in, length);
  uint64_t type = take_uint(in, 4);
  if (in->cut) return cut_short(params);
  if (length != sizeof alignment_key - 1 || memcmp(key, alignment_key, (size_t)length) != 0) {
    return skip_values(params, in, type, 1, 0);
  }
  *alignment = take_uint(in, 4);
  if (in->cut) return cut_short(params);
  if (type != UINT32_VALUE || *alignment == 0 || (*alignment & (*alignment - 1))) {
    return DAMAGED(params, "general.alignment is not a uint32 power of two");
  }
  return true;
}

static bool parse_tensor(crossrig_params *params, cursor *in) {
  uint64_t length = take_uint(in, 8);
  const uint8_t *name = take(in, length);
  uint32_t ndim = (uint32_t)take_uint(in, 4);
  if (in->cut || ndim > in->left / 8) return cut_short(params);
  crossrig_param *param = crossrig_params_add(params, name, (size_t)length);
  if (!param) return false;
  if (ndim > CROSSRIG_PARAMS_MAX_RANK) {
    return UNSUPPORTED(params, "tensor '%.80s' has rank %" PRIu32, param->name, ndim);
  }
  uint64_t shape[CROSSRIG_PARAMS_MAX_RANK];
  for (uint32_t axis = ndim; axis--;) shape[axis] = take_uint(in, 8);
  uint64_t type = take_uint(in, 4);
  param->stored_offset = take_uint(in, 8);
  if (in->cut) return cut_short(params);
  if (type >= sizeof TYPES / sizeof *TYPES || !TYPES[type].bits) {
    return UNSUPPORTED(params, "tensor '%.80s' has type %" PRIu64, param->name, type);
  }
  crossrig_dtype dtype = {TYPES[type].code, TYPES[type].bits, 1};
  if (!crossrig_params_describe(params, param, dtype, shape, ndim)) return false;
  const crossrig_quant *quant = param->quant = TYPES[type].quant;
  if (quant && (ndim == 0 || shape[ndim - 1] % quant->values)) {
    return DAMAGED(params, "the rows of tensor '%.80s' are not whole blocks", param->name);
  }
  param->stored_size =
      quant ? param->size / sizeof(float) / quant->values * quant->bytes : param->size;
  param->big_endian = in->big_endian;
  return true;
}

/* Tensors that shared their data could ask for far more memory than the file has bytes. */
static bool find_data(crossrig_params *params, const cursor *data, uint64_t alignment) {
  uint64_t total = 0;
  size_t spare = data->left;
  for (size_t i = 0; i < params->count; i++) {
    crossrig_param *param = &params->items[i];
    if (param->stored_offset % alignment) {
      return DAMAGED(params, "the data of tensor '%.80s' is not aligned", param->name);
    }
    cursor in = *data;
    take(&in, param->stored_offset);
    param->stored = take(&in, param->stored_size);
    if (in.cut) return DAMAGED(params, "the file is cut short in tensor '%.80s'", param->name);
    total += param->stored_size;
    if (total > data->left) return DAMAGED(params, "tensors overlap");
    if (in.left < spare) spare = in.left;
  }
  /* Nothing else shows a count of tensors that is too low. */
  return spare < alignment || DAMAGED(params, "%zu bytes follow the last tensor", spare);
}

static bool parse(crossrig_params *params, cursor *in) {
  size_t file_size = in->left;
  const uint8_t *magic = take(in, 4);
  if (magic && memcmp(magic, "GGUF", 4) != 0) {
    return DAMAGED(params, "not a GGUF file: the magic number is wrong");
  }
  uint32_t version = (uint32_t)take_uint(in, 4);
  in->big_endian = (version & 0xFFFF) == 0;
  if (in->big_endian) version = __builtin_bswap32(version);
  uint64_t tensors = take_uint(in, 8), keys = take_uint(in, 8);
  if (in->cut) return cut_short(params);
  if (version != 2 && version != 3) return UNSUPPORTED(params, "GGUF version %" PRIu32, version);
  if (tensors > in->left / LEAST_BYTES_A_TENSOR || keys > in->left / LEAST_BYTES_A_KEY) {
    return DAMAGED(params, "the file is too short for its %" PRIu64 " tensors and %" PRIu64 " keys",
                   tensors, keys);
  }
  uint64_t alignment = DEFAULT_ALIGNMENT;
  while (keys--) {
    if (!parse_key(params, in, &alignment)) return false;
  }
  while (tensors--) {
    if (!parse_tensor(params, in)) return false;
  }
  take(in, (alignment - (file_size - in->left) % alignment) % alignment);
  return find_data(params, in, alignment);
}

crossrig_status crossrig_parse_gguf(crossrig_params *params, const void *file, size_t size) {
  return crossrig_params_parse(params, file, size, parse);
}
