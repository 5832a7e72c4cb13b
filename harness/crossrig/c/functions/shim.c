/* Calls plain functions as a table from the host says. suites/functions/table.py writes it:
 *
 *   fill, rows, then four lists, each after its length:
 *   regions  size, whether it lies at the end of its mapping, bytes between it and that guard,
 * stride loads    region, offset, length, offset in the data, whether it must stay unchanged steps
 * thunk or built-in step, count of pairs, then the pairs reads    region, offset, length
 *
 * A pair is a region and an offset, or has one of the codes below in place of the region. The steps
 * run once for each row, which lies a stride further into each region. Loads and reads cover every
 * row. So one call can try a function on all 65,536 values of an argument.
 *
 * Each region has a mapping of its own between two guards that fault. It can touch only one of
 * them, so the host tries both, and a canary covers the other side. The answer is the bytes that
 * were read, and one more that says whether a float overflowed or underflowed.
 *
 * A third input asks for timing instead. It has the warm-up calls, the samples, the first step that
 * is timed, and whether the steps change what region 0 holds for them. */
#define _GNU_SOURCE
#include "shim.h"

#include <crossrig.h>
#include <fenv.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "benchmark.h"
#include "call.h"

#if defined(FE_OVERFLOW) && defined(FE_UNDERFLOW)
#define OUT_OF_RANGE (FE_OVERFLOW | FE_UNDERFLOW)
#else
#define OUT_OF_RANGE 0
#endif

enum { REGIONS = 128, POINTERS = 128, GUARD = 1 << 16, CANARY = 256 };
/* Codes in a pair: NULL, and the pointer that is stored at that offset of region 0. */
enum { NOWHERE = -1, STORED = -2 };
/* Built-in steps. Those that write take where to, and then where from. */
enum {
  COPY = -1,    /* Then the length. */
  ADDRESS = -2, /* It stores the second pointer itself. */
  CONVERT = -3, /* Then both sizes, the second negative if signed; then a factor and a term. */
  REQUIRE = -4  /* It ends the call if its pointer is NULL. Then the number to report. */
};

typedef struct {
  uint8_t *start, *data;
  size_t capacity, size, before, after, stride;
} region;

static region regions[REGIONS];
static int regions_used;
static size_t row, rows;

/* Says which guard was touched. */
static bool hit_guard(crossrig_call *call, const void *touched) {
  uintptr_t address = (uintptr_t)touched;
  for (int i = 0; i < regions_used; i++) {
    bool past = address - (uintptr_t)(regions[i].start + regions[i].capacity) < GUARD;
    if (!past && (uintptr_t)regions[i].start - 1 - address >= GUARD) continue;
    snprintf(call->message, sizeof call->message, "read or wrote %s region %d",
             past ? "past the end of" : "before the start of", i);
    return true;
  }
  return false;
}

/* Each region has its own, so that an overrun which copies another's canary still shows. */
static uint8_t canary_of(const region *r) { return (uint8_t)(0xC1 + (r - regions) % 32); }

static bool place(region *r, size_t size, bool at_end, size_t gap, uint8_t fill) {
  size_t needed = (size + gap + CANARY + GUARD - 1) / GUARD * GUARD;
  if (needed > r->capacity) {
    if (r->start) munmap(r->start - GUARD, r->capacity + 2 * GUARD);
    *r = (region){0};
    uint8_t *base = mmap(NULL, needed + 2 * GUARD, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (base == MAP_FAILED || mprotect(base + GUARD, needed, PROT_READ | PROT_WRITE)) return false;
    r->start = base + GUARD;
    r->capacity = needed;
  }
  r->data = at_end ? r->start + r->capacity - gap - size : r->start + gap;
  r->size = size;
  r->before = at_end ? CANARY : gap;
  r->after = at_end ? gap : CANARY;
  memset(r->data - r->before, canary_of(r), r->before);
  memset(r->data, fill, size);
  memset(r->data + size, canary_of(r), r->after);
  return true;
}

static bool all_are(const uint8_t *bytes, size_t count, uint8_t value) {
  return count == 0 || (bytes[0] == value && memcmp(bytes, bytes + 1, count - 1) == 0);
}

static uint8_t *address_of(const int64_t *pair) {
  if (pair[0] == NOWHERE) return NULL;
  const region *r = &regions[pair[0] == STORED ? 0 : pair[0]];
  uint8_t *address = r->data + row * r->stride + pair[1];
  if (pair[0] == STORED) memcpy(&address, address, sizeof address);
  return address;
}

/* Its first four bytes, under 30 bits of its FNV-1a hash. */
static long long number_of_text(const volatile uint8_t *text) {
  uint32_t start = 0, hash = 2166136261u;
  for (size_t at = 0; text[at]; at++) {
    if (at < 4) start |= (uint32_t)text[at] << 8 * at;
    hash = (hash ^ text[at]) * 16777619u;
  }
  return (long long)(hash >> 2) << 32 | start;
}

/* A code such as (char *)-1, or a pointer that has strayed from its buffer. */
static bool is_unreadable(uintptr_t address) {
  for (int i = 0; i < regions_used; i++) {
    uintptr_t offset = address - ((uintptr_t)regions[i].start - GUARD);
    if (offset < regions[i].capacity + 2 * GUARD) return true;
  }
  return address + 4096 < 8192;
}

long long crossrig_place_of(const volatile void *pointer, int is_text) {
  if (!pointer) return -1;
  for (int i = 1; i < regions_used; i++) { /* Region 0 holds the scalars. */
    uintptr_t offset = (uintptr_t)pointer - (uintptr_t)regions[i].data;
    if (offset <= regions[i].size) {
      return (long long)i << 32 | (long long)(offset - row * regions[i].stride);
    }
  }
  if (is_unreadable((uintptr_t)pointer)) return -2;
  return is_text ? -4 - number_of_text(pointer) : -3;
}

static crossrig_status check_memory(crossrig_call *call, const int64_t *loads,
                                    const uint8_t *data) {
  for (int i = 0; i < regions_used; i++) {
    const region *r = &regions[i];
    if (!all_are(r->data + r->size, r->after, canary_of(r))) {
      return crossrig_error(call, "wrote past the end of region %d", i);
    }
    if (!all_are(r->data - r->before, r->before, canary_of(r))) {
      return crossrig_error(call, "wrote before the start of region %d", i);
    }
  }
  for (const int64_t *load = loads + 1; load < loads + 1 + 5 * loads[0]; load += 5) {
    size_t length = (size_t)load[2];
    for (row = 0; load[4] && row < rows; row++) {
      if (memcmp(address_of(load), data + load[3] + row * length, length) != 0) {
        return crossrig_error(call, "changed its read-only region %d", (int)load[0]);
      }
    }
  }
  return CROSSRIG_OK;
}

static uint8_t *bytes_output(crossrig_call *call, int64_t length) {
  return crossrig_output(call, NULL, (crossrig_dtype){CROSSRIG_UINT, 8, 1}, &length, 1);
}

static crossrig_status answer(crossrig_call *call, const int64_t *reads, bool out_of_range) {
  const int64_t *end = reads + 1 + 3 * reads[0];
  int64_t length = 1;
  for (const int64_t *read = reads + 1; read < end; read += 3) length += read[2] * (int64_t)rows;
  uint8_t *output = bytes_output(call, length);
  if (!output) return CROSSRIG_UNSUPPORTED;
  for (const int64_t *read = reads + 1; read < end; read += 3) {
    for (row = 0; row < rows; row++, output += read[2]) {
      memcpy(output, address_of(read), (size_t)read[2]);
    }
  }
  *output = out_of_range;
  return CROSSRIG_OK;
}

typedef union {
  uint8_t u8;
  uint16_t u16;
  uint32_t u32;
  uint64_t u64;
} whole;

static void convert(const int64_t *pairs) {
  size_t to_size = (size_t)pairs[4], from_size = (size_t)llabs(pairs[5]);
  whole w;
  memcpy(&w, address_of(pairs + 2), from_size);
  uint64_t value = from_size == 1 ? w.u8 : from_size == 2 ? w.u16 : from_size == 4 ? w.u32 : w.u64;
  uint64_t sign = pairs[5] < 0 ? (uint64_t)1 << (8 * from_size - 1) : 0;
  value = ((value ^ sign) - sign) * (uint64_t)pairs[6] + (uint64_t)pairs[7];
  if (to_size == 1) w.u8 = (uint8_t)value;
  if (to_size == 2) w.u16 = (uint16_t)value;
  if (to_size == 4) w.u32 = (uint32_t)value;
  if (to_size == 8) w.u64 = value;
  memcpy(address_of(pairs), &w, to_size);
}

static const int64_t *step_after(const int64_t *step) { return step + 2 + 2 * step[1]; }

static void find_pointers(const int64_t *step, void **pointers) {
  for (int64_t i = 0; i < step[1]; i++) pointers[i] = address_of(step + 2 + 2 * i);
}

static crossrig_status run_steps(crossrig_call *call, const int64_t *step, const int64_t *end) {
  for (; step < end; step = step_after(step)) {
    const int64_t *pairs = step + 2;
    void *pointers[POINTERS];
    if (step[0] >= 0) {
      find_pointers(step, pointers);
      crossrig_thunks[step[0]](pointers);
    } else if (step[0] == COPY) {
      memcpy(address_of(pairs), address_of(pairs + 2), (size_t)pairs[4]);
    } else if (step[0] == ADDRESS) {
      pointers[0] = address_of(pairs + 2);
      memcpy(address_of(pairs), pointers, sizeof *pointers);
    } else if (step[0] == CONVERT) {
      convert(pairs);
    } else if (!address_of(pairs)) {
      return crossrig_error(call, "handle %d is NULL", (int)pairs[2]);
    }
  }
  return CROSSRIG_OK;
}

typedef struct {
  const int64_t *first, *end;
  uint8_t *inputs[REGIONS]; /* A copy of each region that the steps work on in place. */
} timed;

/* A function that works in place gets its inputs back before each call, off the clock. */
static crossrig_status repeat(crossrig_call *call, void *what, int64_t calls, int64_t *ns) {
  timed *t = what;
  int64_t in_a_row = calls, thunk = t->first[0];
  bool is_alone = thunk >= 0 && step_after(t->first) == t->end;
  void *pointers[POINTERS];
  if (is_alone) find_pointers(t->first, pointers);
  for (int i = 0; i < regions_used; i++) in_a_row = t->inputs[i] ? 1 : in_a_row;
  for (*ns = 0; calls > 0; calls -= in_a_row) {
    for (int i = 0; i < regions_used; i++) {
      if (t->inputs[i]) memcpy(regions[i].data, t->inputs[i], regions[i].size);
    }
    int64_t start = crossrig_now_ns();
    if (is_alone) {
      for (int64_t left = in_a_row; left > 0; left--) crossrig_thunks[thunk](pointers);
    } else {
      for (int64_t left = in_a_row; left > 0; left--) {
        if (run_steps(call, t->first, t->end) != CROSSRIG_OK) return CROSSRIG_ERROR;
      }
    }
    *ns += crossrig_now_ns() - start;
  }
  return CROSSRIG_OK;
}

/* The steps work in place on a region that holds more than the fill, and that they change. */
static crossrig_status time_steps(crossrig_call *call, const int64_t *steps, const int64_t *end,
                                  uint8_t fill, const int64_t *counts) {
  timed t = {steps, end, {0}};
  for (int64_t i = 0; i < counts[2]; i++) t.first = step_after(t.first);
  crossrig_status status = run_steps(call, steps, t.first);
  for (int i = counts[3] ? 0 : 1; i < regions_used && status == CROSSRIG_OK; i++) {
    if (all_are(regions[i].data, regions[i].size, fill)) continue;
    if ((t.inputs[i] = malloc(regions[i].size))) {
      memcpy(t.inputs[i], regions[i].data, regions[i].size);
    } else {
      status = crossrig_error(call, "no memory to copy its inputs");
    }
  }
  if (status == CROSSRIG_OK) status = run_steps(call, t.first, end);
  for (int i = 0; i < regions_used; i++) {
    if (!t.inputs[i] || memcmp(t.inputs[i], regions[i].data, regions[i].size) != 0) continue;
    free(t.inputs[i]);
    t.inputs[i] = NULL;
  }
  if (status == CROSSRIG_OK) status = crossrig_sample(call, counts, repeat, &t);
  for (int i = 0; i < regions_used; i++) free(t.inputs[i]);
  return status;
}

static crossrig_status call_functions(crossrig_call *call, const crossrig_tensor *inputs,
                                      int32_t count) {
  if (count != 2 && count != 3) return crossrig_error(call, "it takes a table and data");
  const int64_t *next = inputs[0].data;
  const uint8_t *data = inputs[1].data;
  uint8_t fill = (uint8_t)*next++;
  rows = (size_t)*next++;
  if (*next > REGIONS) return crossrig_error(call, "there are over %d buffers", REGIONS - 1);
  crossrig_other_guards = hit_guard;
  regions_used = (int)*next++;
  for (int i = 0; i < regions_used; i++, next += 4) {
    if (!place(&regions[i], (size_t)next[0], next[1], (size_t)next[2], fill)) {
      return CROSSRIG_UNSUPPORTED;
    }
    regions[i].stride = (size_t)next[3];
  }
  const int64_t *loads = next++;
  for (; next < loads + 1 + 5 * loads[0]; next += 5) {
    size_t length = (size_t)next[2];
    for (row = 0; row < rows; row++)
      memcpy(address_of(next), data + next[3] + row * length, length);
  }
  int64_t step_count = *next++;
  const int64_t *steps = next;
  for (; step_count > 0; step_count--, next = step_after(next)) {
    if (next[0] >= crossrig_thunk_count || next[1] > POINTERS) {
      return crossrig_error(call, "the table does not fit this build");
    }
  }
  row = 0;
  if (count == 3) return time_steps(call, steps, next, fill, inputs[2].data);
  crossrig_status status = CROSSRIG_OK;
  feclearexcept(OUT_OF_RANGE);
  for (; row < rows && status == CROSSRIG_OK; row++) status = run_steps(call, steps, next);
  bool out_of_range = fetestexcept(OUT_OF_RANGE) != 0;
  if (status == CROSSRIG_OK) status = check_memory(call, loads, data);
  return status == CROSSRIG_OK ? answer(call, next, out_of_range) : status;
}

static crossrig_status signatures(crossrig_call *call, const crossrig_tensor *inputs,
                                  int32_t count) {
  (void)inputs, (void)count;
  size_t length = strlen(crossrig_signatures);
  uint8_t *output = bytes_output(call, (int64_t)length);
  if (!output) return CROSSRIG_UNSUPPORTED;
  memcpy(output, crossrig_signatures, length);
  return CROSSRIG_OK;
}

CROSSRIG_EXPORT("crossrig.function", call_functions)
CROSSRIG_EXPORT("crossrig.signatures", signatures)
