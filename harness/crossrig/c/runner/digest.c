/* Built-ins that call an export and send back less than its outputs, for checking large files.
 *
 * They hash the bytes as they lie in memory, so a value in the wrong order gives a wrong digest. */
#include <string.h>

#include "call.h"

/* suites/params/digests.py has the same. */
enum { BLOCK_BYTES = 1 << 16, HEAD_FIELDS = 4 };

static uint32_t crc_table[8][256];

static void fill_crc_table(void) {
  for (uint32_t byte = 0; byte < 256; byte++) {
    uint32_t crc = byte;
    for (int bit = 0; bit < 64; bit++) {
      crc = crc >> 1 ^ (crc & 1 ? 0xEDB88320u : 0);
      if (bit % 8 == 7) crc_table[bit / 8][byte] = crc;
    }
  }
}

/* zlib's CRC-32. It loads single bytes, so it has no byte order of its own. */
static uint32_t crc32_of(const uint8_t *at, size_t size) {
  uint32_t crc = 0xFFFFFFFFu;
  for (; size >= 8; size -= 8, at += 8) {
    crc = crc_table[7][at[0] ^ (crc & 255)] ^ crc_table[6][at[1] ^ (crc >> 8 & 255)] ^
          crc_table[5][at[2] ^ (crc >> 16 & 255)] ^ crc_table[4][at[3] ^ crc >> 24] ^
          crc_table[3][at[4]] ^ crc_table[2][at[5]] ^ crc_table[1][at[6]] ^ crc_table[0][at[7]];
  }
  while (size--) crc = crc >> 8 ^ crc_table[0][*at++ ^ (crc & 255)];
  return ~crc;
}

static size_t byte_count(const crossrig_tensor *tensor) {
  size_t size = 0;
  crossrig_byte_count(tensor->dtype, tensor->shape, tensor->ndim, &size);
  return size;
}

static size_t block_count(size_t size) { return size / BLOCK_BYTES + (size % BLOCK_BYTES != 0); }

static size_t block_size(size_t size, size_t block) {
  size_t left = size - block * BLOCK_BYTES;
  return left < BLOCK_BYTES ? left : BLOCK_BYTES;
}

/* Calls the export that input 0 names, with the inputs from `first` on, and hides its outputs. */
static crossrig_status call_hidden(crossrig_call *call, const crossrig_tensor *inputs,
                                   int32_t count, int32_t first) {
  crossrig_function function =
      count < first ? NULL : crossrig_find(inputs[0].data, byte_count(&inputs[0]));
  if (!function) return crossrig_error(call, "the first input must name an export");
  crossrig_status status = crossrig_forward(call, function, first);
  crossrig_hide_outputs(call, crossrig_output_count(call));
  return status == CROSSRIG_OK && call->refused ? CROSSRIG_ERROR : status;
}

/* (export, arguments...) -> for each of the export's outputs, under the same name, int64s: its
 * dtype's code, bits and lanes, its rank, its shape, and the CRC of each block. */
static crossrig_status digest(crossrig_call *call, const crossrig_tensor *inputs, int32_t count) {
  crossrig_status status = call_hidden(call, inputs, count, 1);
  if (status != CROSSRIG_OK) return status;
  fill_crc_table();
  for (int32_t i = 0, outputs = crossrig_output_count(call); i < outputs; i++) {
    crossrig_tensor tensor = *crossrig_output_at(call, i); /* Adding an output may move it. */
    size_t size = byte_count(&tensor), blocks = block_count(size);
    int64_t length = HEAD_FIELDS + tensor.ndim + (int64_t)blocks;
    int64_t *out = crossrig_output(call, crossrig_output_name(call, i),
                                   (crossrig_dtype){CROSSRIG_INT, 64, 1}, &length, 1);
    if (!out) return crossrig_error(call, "the device has no memory left for digests");
    *out++ = tensor.dtype.code;
    *out++ = tensor.dtype.bits;
    *out++ = tensor.dtype.lanes;
    *out++ = tensor.ndim;
    for (int32_t axis = 0; axis < tensor.ndim; axis++) *out++ = tensor.shape[axis];
    for (size_t block = 0; block < blocks; block++) {
      *out++ = crc32_of((uint8_t *)tensor.data + block * BLOCK_BYTES, block_size(size, block));
    }
  }
  return CROSSRIG_OK;
}

/* (export, int64 pairs of an output's index and a block's, arguments...) -> each block's bytes. */
static crossrig_status blocks(crossrig_call *call, const crossrig_tensor *inputs, int32_t count) {
  crossrig_status status = call_hidden(call, inputs, count, 2);
  if (status != CROSSRIG_OK) return status;
  int32_t outputs = crossrig_output_count(call);
  int64_t pair[2];
  for (size_t at = 0; at < byte_count(&inputs[1]) / sizeof pair; at++) {
    memcpy(pair, (const uint8_t *)inputs[1].data + at * sizeof pair, sizeof pair);
    const crossrig_tensor *tensor =
        pair[0] >= 0 && pair[0] < outputs ? crossrig_output_at(call, (int32_t)pair[0]) : NULL;
    if (!tensor || (uint64_t)pair[1] >= block_count(byte_count(tensor))) {
      return crossrig_error(call, "the outputs have no such block");
    }
    const uint8_t *block = (const uint8_t *)tensor->data + (size_t)pair[1] * BLOCK_BYTES;
    int64_t length = (int64_t)block_size(byte_count(tensor), (size_t)pair[1]);
    void *out = crossrig_output(call, NULL, (crossrig_dtype){CROSSRIG_UINT, 8, 1}, &length, 1);
    if (!out) return crossrig_error(call, "the device has no memory left for blocks");
    memcpy(out, block, (size_t)length);
  }
  return CROSSRIG_OK;
}

CROSSRIG_EXPORT("crossrig.digest", digest)
CROSSRIG_EXPORT("crossrig.blocks", blocks)
