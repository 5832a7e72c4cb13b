/* TVM's params format, which is little-endian and has no padding. */
#include <inttypes.h>
#include <string.h>

#include "parsing.h"

#define FILE_MAGIC UINT64_C(0xF7E58D4F05049CB7)
#define TENSOR_MAGIC UINT64_C(0xDD5E40F096B4A13F)

enum { CPU = 1, FIRST_FLOAT8 = 7, LAST_FLOAT8 = 14, LEAST_BYTES_A_TENSOR = 48 };

static bool is_known(crossrig_dtype dtype) {
  unsigned bits = dtype.bits;
  switch (dtype.code) {
    case CROSSRIG_INT:
    case CROSSRIG_UINT:
      return bits == 8 || bits == 16 || bits == 32 || bits == 64;
    case CROSSRIG_FLOAT:
      return bits == 16 || bits == 32 || bits == 64;
    case CROSSRIG_BFLOAT:
      return bits == 16;
    case CROSSRIG_COMPLEX:
      return bits == 64 || bits == 128;
    case CROSSRIG_BOOL:
      return bits == 8;
    default:
      return bits == 8 && dtype.code >= FIRST_FLOAT8 && dtype.code <= LAST_FLOAT8;
  }
}

static bool cut_short(crossrig_params *params, const crossrig_param *param) {
  return DAMAGED(params, "the file is cut short in tensor '%.80s'", param->name);
}

static bool parse_tensor(crossrig_params *params, crossrig_param *param, cursor *in) {
  uint64_t magic = take_uint(in, 8);
  take(in, 8); /* reserved */
  uint64_t device = take_uint(in, 4);
  take(in, 4); /* the device's number */
  uint32_t ndim = (uint32_t)take_uint(in, 4);
  crossrig_dtype dtype = {.lanes = 1};
  dtype.code = (uint8_t)take_uint(in, 1);
  dtype.bits = (uint8_t)take_uint(in, 1);
  uint64_t lanes = take_uint(in, 2);
  if (in->cut) return cut_short(params, param);
  if (magic != TENSOR_MAGIC) {
    return DAMAGED(params, "tensor '%.80s' has the wrong magic number", param->name);
  }
  if (device != CPU) return DAMAGED(params, "tensor '%.80s' is not a CPU tensor", param->name);
  if (lanes == 0) return DAMAGED(params, "tensor '%.80s' has no lanes", param->name);
  if (ndim > in->left / 8) return cut_short(params, param);
  if (ndim + (lanes > 1) > CROSSRIG_PARAMS_MAX_RANK) {
    return UNSUPPORTED(params, "tensor '%.80s' has rank %" PRIu32, param->name, ndim);
  }
  if (dtype.code == CROSSRIG_UINT && dtype.bits == 1) { /* bool, before TVM 0.23 */
    dtype = (crossrig_dtype){CROSSRIG_BOOL, 8, 1};
  }
  if (!is_known(dtype)) {
    return UNSUPPORTED(params, "tensor '%.80s' has an unknown dtype: code %u, %u bits", param->name,
                       dtype.code, dtype.bits);
  }

  uint64_t shape[CROSSRIG_PARAMS_MAX_RANK];
  for (uint32_t axis = 0; axis < ndim; axis++) shape[axis] = take_uint(in, 8);
  if (lanes > 1) shape[ndim++] = lanes;
  param->stored_size = take_uint(in, 8);
  if (in->cut) return cut_short(params, param);
  if (!crossrig_params_describe(params, param, dtype, shape, ndim)) return false;
  if (param->stored_size != param->size) {
    return DAMAGED(params, "tensor '%.80s' has %" PRIu64 " bytes, but its shape needs %" PRIu64,
                   param->name, param->stored_size, param->size);
  }
  param->stored = take(in, param->stored_size);
  return !in->cut || cut_short(params, param);
}

static bool parse(crossrig_params *params, cursor *in) {
  uint64_t magic = take_uint(in, 8);
  if (!in->cut && magic != FILE_MAGIC) {
    return DAMAGED(params, "not a TVM params file: the magic number is wrong");
  }
  take(in, 8); /* reserved */
  uint64_t count = take_uint(in, 8);
  if (count > in->left / LEAST_BYTES_A_TENSOR) {
    return DAMAGED(params, "the file is too short for its %" PRIu64 " tensors", count);
  }
  for (uint64_t i = 0; i < count; i++) {
    uint64_t length = take_uint(in, 8);
    const uint8_t *name = take(in, length);
    if (in->cut) break;
    if (!crossrig_params_add(params, name, (size_t)length)) return false;
  }
  uint64_t tensors = take_uint(in, 8);
  if (in->cut) return DAMAGED(params, "the file is cut short before its first tensor");
  if (tensors != count) {
    return DAMAGED(params, "the file has %" PRIu64 " names but %" PRIu64 " tensors", count,
                   tensors);
  }
  for (size_t i = 0; i < params->count; i++) {
    if (!parse_tensor(params, &params->items[i], in)) return false;
  }
  return in->left == 0 || DAMAGED(params, "%zu bytes follow the last tensor", in->left);
}

crossrig_status crossrig_parse_tvm(crossrig_params *params, const void *file, size_t size) {
  return crossrig_params_parse(params, file, size, parse);
}

typedef struct {
  uint8_t *start; /* NULL while measuring */
  uint64_t size;
} writer;

static void put_uint(writer *out, uint64_t value, unsigned width) {
  for (unsigned i = 0; out->start && i < width; i++) {
    out->start[out->size + i] = (uint8_t)(value >> 8 * i);
  }
  out->size += width;
}

static bool put_tensor(writer *out, const crossrig_tensor *tensor) {
  if (!is_known(tensor->dtype) || tensor->dtype.lanes != 1 || tensor->ndim < 0) return false;
  put_uint(out, TENSOR_MAGIC, 8);
  put_uint(out, 0, 8);
  put_uint(out, CPU, 4);
  put_uint(out, 0, 4);
  put_uint(out, (uint64_t)tensor->ndim, 4);
  put_uint(out, tensor->dtype.code, 1);
  put_uint(out, tensor->dtype.bits, 1);
  put_uint(out, 1, 2);
  uint64_t size = tensor->dtype.bits / 8;
  for (int32_t axis = 0; axis < tensor->ndim; axis++) {
    if (tensor->shape[axis] < 0) return false;
    put_uint(out, (uint64_t)tensor->shape[axis], 8);
    size *= (uint64_t)tensor->shape[axis];
  }
  put_uint(out, size, 8);
  if (out->start) {
    bool swap = cpu_is_big_endian();
    crossrig_copy_values(out->start + out->size, tensor->data, (size_t)size, tensor->dtype, swap);
  }
  out->size += size;
  return true;
}

uint64_t crossrig_write_tvm(const char *const *names, const crossrig_tensor *tensors, size_t count,
                            void *file) {
  writer out = {.start = file};
  put_uint(&out, FILE_MAGIC, 8);
  put_uint(&out, 0, 8);
  put_uint(&out, count, 8);
  for (size_t i = 0; i < count; i++) {
    size_t length = strlen(names[i]);
    put_uint(&out, length, 8);
    if (out.start) memcpy(out.start + out.size, names[i], length);
    out.size += length;
  }
  put_uint(&out, count, 8);
  for (size_t i = 0; i < count; i++) {
    if (!put_tensor(&out, &tensors[i])) return 0;
  }
  return out.size;
}
