/* One row of 32-bit integers, compressed: runs of equal values, in numbers of varying length. */
#include "bytes.h"

enum { LONGEST_RUN = 100 };

static void put_varint(writer *w, uint64_t value) {
  for (; value > 0x7F; value >>= 7) put_number(w, value | 0x80, 1, false);
  put_number(w, value, 1, false);
}

static uint64_t take_varint(reader *r) {
  uint64_t value = 0;
  for (int shift = 0; shift < 64; shift += 7) {
    uint64_t byte = take_number(r, 1, false);
    value |= (byte & 0x7F) << shift;
    if (byte < 0x80) return value;
  }
  r->failed = true;
  return 0;
}

static uint32_t word_at(const void *values, int64_t index) {
  reader r = {(const uint8_t *)values + 4 * index, 4, false};
  return take_number(&r, 4, BIG_ENDIAN_CPU && !FAULT(packs_native_bytes));
}

static crossrig_status save(crossrig_call *call, const crossrig_tensor *in, int32_t count) {
  if (count != 1 || in->ndim != 1 || in->dtype.code != CROSSRIG_INT || in->dtype.bits != 32) {
    return CROSSRIG_UNSUPPORTED;
  }
  writer w = {0};
  put_varint(&w, in->shape[0]);
  for (int64_t at = 0, run; at < in->shape[0]; at += run) {
    uint32_t value = word_at(in->data, at);
    for (run = 1; run < LONGEST_RUN && at + run < in->shape[0]; run++) {
      if (word_at(in->data, at + run) != value) break;
    }
    put_varint(&w, run);
    put_varint(&w, value);
  }
  finish(call, &w, 0);
  return CROSSRIG_OK;
}

static crossrig_status load(crossrig_call *call, const crossrig_tensor *file) {
  reader r = {file->data, file->shape[0], false};
  int64_t length = take_varint(&r);
  if (r.failed || length < 0 || (uint64_t)length > r.left * LONGEST_RUN) {
    return crossrig_error(call, "bad length");
  }
  uint32_t *out = crossrig_output(call, NULL, (crossrig_dtype){CROSSRIG_INT, 32, 1}, &length, 1);
  if (!out) return crossrig_error(call, "too large");
  bool swaps = FAULT(packs_native_bytes) && BIG_ENDIAN_CPU, narrow = FAULT(short_index);
  for (int64_t at = 0; at < length;) {
    uint64_t run = take_varint(&r);
    uint32_t value = take_varint(&r);
    bool too_long = run > (FAULT(unchecked_run) ? LONGEST_RUN : (uint64_t)(length - at));
    if (r.failed || run == 0 || too_long) return crossrig_error(call, "bad run");
    for (; run > 0; run--, at++)
      out[narrow ? (uint16_t)at : at] = swaps ? __builtin_bswap32(value) : value;
  }
  return CROSSRIG_OK;
}

PAIR(runs, correct)
PAIR(runs, packs_native_bytes)
PAIR(runs, short_index)
PAIR(runs, unchecked_run)
