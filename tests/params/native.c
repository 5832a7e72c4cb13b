/* A library that never swaps, as ggml does not: it reads and writes GGUF and TVM files in its own
 * byte order, by path, into fixed structs. It has four dimensions, no empty tensors, and names of
 * up to 63 bytes. It aborts on a valid file that is beyond those limits.
 *
 * It is correct unless -DFAULT names one of the faults below. */
#define _DEFAULT_SOURCE
#define _FILE_OFFSET_BITS 64
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "crossrig.h"

enum {
  NONE,
  SIZE_IN_INT32,
  OFFSET_IN_UINT32,
  PADDING_WRAPS,
  SWAPS_K_SCALES,
  SWAPS_PACKED_BYTES,
  LOW_HALF_FIRST,
  LENGTH_IN_SIZE_T,
  FIXED_ALIGNMENT,
  WRONG_BLOCK_SIZE,
  SAVES_A_SIZE_T,
  PRODUCT_WRAPS,
  UNALIGNED_STATE,
  OFFSET_IN_FLOAT,
  FILLS_A_TMPFS,
  SAVES_NOTHING
};
#ifndef FAULT
#define FAULT NONE
#endif

enum { RANK = 4, NAME = 64, MOST = 2000, BIG = __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__ };

typedef struct {
  uint32_t id;
  uint8_t code;
  uint16_t values, bytes;
} kind;

static const kind KINDS[] = {
    {0, CROSSRIG_FLOAT, 1, 4},     {1, CROSSRIG_FLOAT, 1, 2},
    {24, CROSSRIG_INT, 1, 1},      {27, CROSSRIG_INT, 1, 8},
    {3, CROSSRIG_UINT, 32, 20},    {12, CROSSRIG_UINT, 256, 144},
    {23, CROSSRIG_UINT, 256, 136}, {39, CROSSRIG_UINT, 32, FAULT == WRONG_BLOCK_SIZE ? 16 : 17}};
#define EACH_KIND(k) for (const kind *k = KINDS; k < KINDS + sizeof KINDS / sizeof *KINDS; k++)

typedef struct {
  char name[NAME];
  int64_t shape[RANK];
  const kind *kind;
  uint64_t offset, size;
} tensor;

static tensor tensors[MOST];
static FILE *file;
static uint64_t left;
static bool bad, beyond_limits, lacks_type;

static void take(void *into, uint64_t size) {
  bad |= size > left;
  if (bad) return;
  left -= size;
  bad = into ? fread(into, 1, size, file) != size : fseeko(file, (off_t)size, SEEK_CUR) != 0;
}

static uint32_t u32(void) {
  uint32_t value = 0;
  take(&value, 4);
  return value;
}

static uint64_t u64(void) {
  uint64_t value = 0;
  take(&value, 8);
  return value;
}

static void take_name(char *name) {
  uint64_t length = u64();
  beyond_limits |= length >= NAME;
  memset(name, 0, NAME);
  take(length < NAME ? name : NULL, length);
}

static void skip_value(uint32_t type, int depth) {
  static const uint8_t widths[] = {1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8};
  bad |= type >= sizeof widths || depth > 4;
  if (bad) return;
  if (type != 9) {
    take(NULL, type == 8 ? u64() : widths[type]);
    return;
  }
  uint32_t inner = u32();
  uint64_t count = FAULT == LENGTH_IN_SIZE_T ? (size_t)u64() : u64();
  while (count-- && !bad) skip_value(inner, depth + 1);
}

/* Fills in the size, and makes a quantised tensor's last dimension count bytes. */
static void measure(tensor *t) {
  const kind *k = t->kind;
  bool empty = false, overflows = false;
  bad |= t->shape[RANK - 1] % k->values != 0;
  t->shape[RANK - 1] /= k->values;
  t->size = k->bytes;
  for (int axis = 0; axis < RANK; axis++) {
    bad |= t->shape[axis] < 0;
    empty |= t->shape[axis] == 0;
    overflows |= __builtin_mul_overflow(t->size, (uint64_t)t->shape[axis], &t->size);
  }
  bad |= overflows && !empty && FAULT != PRODUCT_WRAPS;
  beyond_limits |= empty;
  if (!bad && !empty && k->values > 1) t->shape[RANK - 1] *= k->bytes;
}

static void take_shape(tensor *t, uint32_t rank, bool reversed) {
  bad |= rank > RANK;
  for (uint32_t axis = 0; axis < RANK; axis++) t->shape[axis] = 1;
  for (uint32_t axis = 0; axis < rank && !bad; axis++) {
    t->shape[reversed ? RANK - 1 - axis : RANK - rank + axis] = (int64_t)u64();
  }
}

static void swap(uint8_t *pair) {
  uint8_t first = pair[0];
  pair[0] = pair[1];
  pair[1] = first;
}

static void give(crossrig_call *call, const tensor *t) {
  const kind *k = t->kind;
  crossrig_dtype dtype = {k->code, (uint8_t)(k->values > 1 ? 8 : 8 * k->bytes), 1};
  uint8_t *out = crossrig_output(call, t->name, dtype, t->shape, RANK);
  uint64_t offset = FAULT == OFFSET_IN_UINT32 ? (uint32_t)t->offset : t->offset;
  if (FAULT == OFFSET_IN_FLOAT) offset = (uint64_t)(float)offset;
  bad |= !out || fseeko(file, (off_t)offset, SEEK_SET) || fread(out, 1, t->size, file) != t->size;
  for (size_t at = 0; FAULT != NONE && BIG && !bad && at < t->size; at += k->bytes) {
    if (FAULT == SWAPS_K_SCALES && k->values == 256) swap(out + at);
    if (FAULT == SWAPS_PACKED_BYTES && k->id == 3) swap(out + at + 4);
  }
}

static uint64_t padded(uint64_t size, uint64_t alignment) {
  return (size + alignment - 1) & ~(alignment - 1);
}

static uint64_t read_gguf(void) {
  uint64_t whole = left, alignment = 32, end = 0;
  char text[NAME] = "";
  take(text, 4);
  bad |= strcmp(text, "GGUF") != 0 || (u32() | 1) != 3;
  uint64_t count = u64(), keys = u64();
  if (FAULT == LOW_HALF_FIRST && BIG) count >>= 32;
  while (keys-- && !bad) {
    take_name(text);
    uint32_t type = u32();
    if (type == 4 && strcmp(text, "general.alignment") == 0 && FAULT != FIXED_ALIGNMENT) {
      alignment = u32();
    } else {
      skip_value(type, 0);
    }
  }
  bad |= count > MOST || !alignment || (alignment & (alignment - 1));
  beyond_limits = false;
  for (tensor *t = tensors; !bad && t < tensors + count; t++) {
    take_name(t->name);
    take_shape(t, u32(), true);
    uint32_t id = u32();
    t->kind = NULL;
    EACH_KIND(k) if (k->id == id) t->kind = k;
    t->offset = u64();
    lacks_type = !bad && !t->kind;
    if (!(bad |= !t->kind)) measure(t);
  }
  uint64_t start = bad ? 0 : padded(whole - left, alignment);
  uint64_t room = start < whole ? whole - start : 0;
  for (tensor *t = tensors; !bad && t < tensors + count; t++) {
    bool wraps = FAULT == PADDING_WRAPS && !padded(t->size, alignment);
    bad |= t->offset % alignment || t->offset > room || (t->size > room - t->offset && !wraps);
    uint64_t past = t->offset + padded(t->size, alignment);
    if (past > end) end = past;
    t->offset += start;
  }
  bad |= room > end;
  return count;
}

static uint64_t read_tvm(void) {
  uint64_t whole = left;
  bad |= u64() != 0xF7E58D4F05049CB7;
  u64();
  uint64_t count = u64();
  bad |= count > MOST;
  for (tensor *t = tensors; !bad && t < tensors + count; t++) take_name(t->name);
  bad |= u64() != count;
  for (tensor *t = tensors; !bad && t < tensors + count; t++) {
    crossrig_dtype dtype = {0, 0, 0};
    bad |= u64() != 0xDD5E40F096B4A13F;
    take(NULL, 16);
    uint32_t rank = u32();
    take(&dtype, sizeof dtype);
    take_shape(t, rank, false);
    t->kind = NULL;
    EACH_KIND(k) {
      if (k->values == 1 && k->code == dtype.code && k->bytes * 8 == dtype.bits) t->kind = k;
    }
    if (!(bad |= !t->kind || dtype.lanes != 1)) measure(t);
    bad |= u64() != t->size;
    t->offset = whole - left;
    take(NULL, t->size);
  }
  return count;
}

static crossrig_status load(crossrig_call *call, const char *path, uint64_t (*read)(void)) {
  if (!(file = fopen(path, "rb"))) return crossrig_error(call, "cannot open %s", path);
  fseeko(file, 0, SEEK_END);
  left = (uint64_t)ftello(file);
  if (FAULT == SIZE_IN_INT32 && left > INT32_MAX) left = 0;
  rewind(file);
  if (FAULT == UNALIGNED_STATE) *(volatile uint32_t *)(uintptr_t)(tensors->name + 1) = 0;
  bad = beyond_limits = lacks_type = false;
  /* This counts as a file that is mapped from a tmpfs does. */
  size_t held = FAULT == FILLS_A_TMPFS && left < (1 << 27) ? (size_t)left : 0;
  int flags = MAP_SHARED | MAP_ANONYMOUS | MAP_POPULATE;
  void *mapped = held ? mmap(NULL, held, PROT_READ | PROT_WRITE, flags, -1, 0) : NULL;
  uint64_t count = read();
  if (!bad && beyond_limits) abort();
  for (tensor *t = tensors; !bad && t < tensors + count; t++) give(call, t);
  if (held) munmap(mapped, held);
  fclose(file);
  if (lacks_type) return CROSSRIG_UNSUPPORTED;
  return bad ? crossrig_error(call, "a bad file") : CROSSRIG_OK;
}

static crossrig_status load_gguf(crossrig_call *call, const crossrig_tensor *in, int32_t count) {
  return load(call, in[count - 1].data, read_gguf);
}

static crossrig_status load_tvm(crossrig_call *call, const crossrig_tensor *in, int32_t count) {
  return load(call, in[count - 1].data, read_tvm);
}

static void put32(uint32_t value) { fwrite(&value, 4, 1, file); }
static void put64(uint64_t value) { fwrite(&value, 8, 1, file); }

static void pad(void) {
  while (ftello(file) % 32) fputc(0, file);
}

static crossrig_status save_gguf(crossrig_call *call, const crossrig_tensor *in, int32_t count) {
  if (FAULT == SAVES_NOTHING) return CROSSRIG_OK;
  if (!(file = fopen(in[0].data, "wb"))) return crossrig_error(call, "cannot write");
  fputs("GGUF", file);
  put32(3);
  size_t total = (size_t)count - 1;
  if (FAULT == SAVES_A_SIZE_T) fwrite(&total, sizeof total, 1, file);
  if (FAULT != SAVES_A_SIZE_T) put64(total);
  put64(0);
  uint64_t offset = 0;
  for (int32_t i = 1; i < count; i++) {
    const char *name = crossrig_input_name(call, i);
    size_t length = strnlen(name, NAME - 1);
    put64(length);
    fwrite(name, 1, length, file);
    put32(RANK);
    uint64_t *size = &tensors[i - 1].size;
    *size = in[i].dtype.bits / 8;
    for (int axis = in[i].ndim - 1; axis >= in[i].ndim - RANK; axis--) {
      put64(axis < 0 ? 1 : (uint64_t)in[i].shape[axis]);
      *size *= axis < 0 ? 1 : (uint64_t)in[i].shape[axis];
    }
    EACH_KIND(k) {
      if (k->code == in[i].dtype.code && k->bytes * 8 == in[i].dtype.bits) put32(k->id);
    }
    put64(offset);
    offset += padded(*size, 32);
  }
  for (int32_t i = 1; i < count; i++) {
    pad();
    fwrite(in[i].data, 1, tensors[i - 1].size, file);
  }
  pad();
  return fclose(file) ? crossrig_error(call, "cannot write") : CROSSRIG_OK;
}

CROSSRIG_EXPORT("load_params_gguf_path", load_gguf)
CROSSRIG_EXPORT("load_params_tvm_path", load_tvm)
CROSSRIG_EXPORT("save_params_gguf_path", save_gguf)
