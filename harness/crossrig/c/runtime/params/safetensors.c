/* safetensors: a JSON header, then little-endian data with no holes. */
#include <inttypes.h>
#include <stdlib.h>

#include "json.h"

#define MAX_HEADER_BYTES 100000000

static const struct {
  const char *name;
  uint8_t code, bits;
} DTYPES[] = {
    {"F32", CROSSRIG_FLOAT, 32},
    {"F16", CROSSRIG_FLOAT, 16},
    {"F64", CROSSRIG_FLOAT, 64},
    {"BF16", CROSSRIG_BFLOAT, 16},
    {"C64", CROSSRIG_COMPLEX, 64},
    {"BOOL", CROSSRIG_BOOL, 8},
    {"I8", CROSSRIG_INT, 8},
    {"I16", CROSSRIG_INT, 16},
    {"I32", CROSSRIG_INT, 32},
    {"I64", CROSSRIG_INT, 64},
    {"U8", CROSSRIG_UINT, 8},
    {"U16", CROSSRIG_UINT, 16},
    {"U32", CROSSRIG_UINT, 32},
    {"U64", CROSSRIG_UINT, 64},
    {"F8_E4M3", CROSSRIG_FLOAT8_E4M3FN, 8},
    {"F8_E5M2", CROSSRIG_FLOAT8_E5M2, 8},
    {"F8_E4M3FNUZ", 11, 8},
    {"F8_E5M2FNUZ", 13, 8},
    {"F8_E8M0", 14, 8},
};

typedef struct {
  crossrig_params *params;
  bool has_dtype, has_shape, has_offsets;
  crossrig_dtype dtype;
  uint32_t ndim;
  uint64_t shape[CROSSRIG_PARAMS_MAX_RANK], offsets[2];
} entry;

static bool first_time(bool *seen) {
  bool first = !*seen;
  *seen = true;
  return first;
}

static bool parse_dtype(crossrig_json *json, entry *found) {
  if (!crossrig_json_string(json)) return false;
  for (size_t i = 0; i < sizeof DTYPES / sizeof *DTYPES; i++) {
    if (crossrig_json_is(json, DTYPES[i].name)) {
      found->dtype = (crossrig_dtype){DTYPES[i].code, DTYPES[i].bits, 1};
      return true;
    }
  }
  return UNSUPPORTED(found->params, "unknown dtype '%.*s'",
                     json->length < 40 ? (int)json->length : 40, (const char *)json->text);
}

static bool parse_field(crossrig_json *json, void *context) {
  entry *found = context;
  uint32_t count;
  if (crossrig_json_is(json, "dtype")) {
    return first_time(&found->has_dtype) && parse_dtype(json, found);
  }
  if (crossrig_json_is(json, "shape")) {
    return first_time(&found->has_shape) &&
           crossrig_json_uints(json, found->shape, CROSSRIG_PARAMS_MAX_RANK, &found->ndim);
  }
  if (crossrig_json_is(json, "data_offsets")) {
    return first_time(&found->has_offsets) &&
           crossrig_json_uints(json, found->offsets, 2, &count) && count == 2;
  }
  return crossrig_json_skip(json);
}

static bool skip_text(crossrig_json *json, void *context) {
  (void)context;
  return crossrig_json_string(json);
}

static bool parse_entry(crossrig_json *json, void *context) {
  crossrig_params *params = context;
  if (crossrig_json_is(json, "__metadata__")) {
    return crossrig_json_accept(json, "null") || crossrig_json_object(json, skip_text, NULL);
  }
  crossrig_param *param = crossrig_params_add(params, json->text, json->length);
  entry found = {.params = params};
  if (!param || !crossrig_json_object(json, parse_field, &found)) return false;
  if (!found.has_dtype || !found.has_shape || !found.has_offsets) {
    return DAMAGED(params, "tensor '%.80s' lacks a dtype, a shape or data_offsets", param->name);
  }
  if (!crossrig_params_describe(params, param, found.dtype, found.shape, found.ndim)) return false;
  param->stored_offset = found.offsets[0];
  param->stored_size = found.offsets[1] - found.offsets[0];
  if (found.offsets[1] < found.offsets[0] || param->stored_size != param->size) {
    return DAMAGED(params,
                   "tensor '%.80s' lies from %" PRIu64 " to %" PRIu64
                   ", but its shape needs %" PRIu64 " bytes",
                   param->name, found.offsets[0], found.offsets[1], param->size);
  }
  return true;
}

static bool parse_header(crossrig_params *params, const uint8_t *header, size_t size) {
  crossrig_json json = {.in = {.at = header, .left = size}, .text = malloc(size + 1)};
  if (!json.text) return DAMAGED(params, "out of memory for a header of %zu bytes", size);
  bool parsed = crossrig_json_object(&json, parse_entry, params) && crossrig_json_at_end(&json);
  free(json.text);
  if (parsed || params->status != CROSSRIG_OK) return parsed;
  return DAMAGED(params, "the JSON header is not valid at its byte %zu", size - json.in.left);
}

static int by_place(const void *left, const void *right) {
  const crossrig_param *a = left, *b = right;
  if (a->stored_offset != b->stored_offset) return a->stored_offset < b->stored_offset ? -1 : 1;
  return (a->stored_size > b->stored_size) - (a->stored_size < b->stored_size);
}

static bool parse(crossrig_params *params, cursor *in) {
  uint64_t header_size = take_uint(in, 8);
  if (header_size > MAX_HEADER_BYTES) {
    return DAMAGED(params, "the header claims %" PRIu64 " bytes, and the limit is %d", header_size,
                   MAX_HEADER_BYTES);
  }
  const uint8_t *header = take(in, header_size);
  if (in->cut) return DAMAGED(params, "the file is cut short in its header");
  if (!parse_header(params, header, (size_t)header_size)) return false;

  if (params->count) qsort(params->items, params->count, sizeof *params->items, by_place);
  uint64_t end = 0;
  for (size_t i = 0; i < params->count; i++) {
    crossrig_param *param = &params->items[i];
    if (param->stored_offset != end) {
      return DAMAGED(params, "tensor '%.80s' overlaps another or follows a hole", param->name);
    }
    param->stored = take(in, param->stored_size);
    if (in->cut) return DAMAGED(params, "the file is cut short in tensor '%.80s'", param->name);
    end += param->stored_size;
  }
  return in->left == 0 || DAMAGED(params, "%zu bytes follow the last tensor", in->left);
}

crossrig_status crossrig_parse_safetensors(crossrig_params *params, const void *file, size_t size) {
  return crossrig_params_parse(params, file, size, parse);
}
