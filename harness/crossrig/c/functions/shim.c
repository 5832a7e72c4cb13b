/* Calls plain functions as a table from the host says. suites/functions/calling.py writes it:
 *
 *   fill, then four lists, each after its length:
 *   regions  size, whether it lies at the end of its mapping, bytes between it and that guard
 *   loads    region, offset, length, offset in the data, whether it must stay unchanged
 *   steps    thunk, count of pointers, then a region (-1 for NULL) and an offset for each
 *   reads    region, offset, length
 *
 * Each region has a mapping of its own between two guards that fault. It can touch only one of
 * them, so the host tries both, and a canary covers the other side. The answer is the bytes that
 * were read, and one more that says whether a float overflowed or underflowed.
 *
 * A third input, of warm-up calls and samples, asks for the last step to be timed instead. */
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

typedef struct {
  uint8_t *start, *data;
  size_t capacity, size, before, after;
} region;

static region regions[REGIONS];
static int regions_used;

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
  return pair[0] < 0 ? NULL : regions[pair[0]].data + pair[1];
}

long long crossrig_place_of(const volatile void *pointer) {
  if (!pointer) return -1;
  for (int i = 1; i < regions_used; i++) { /* Region 0 holds the scalars. */
    uintptr_t offset = (uintptr_t)pointer - (uintptr_t)regions[i].data;
    if (offset <= regions[i].size) return (long long)i << 32 | (long long)offset;
  }
  return -2;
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
    if (load[4] && memcmp(address_of(load), data + load[3], (size_t)load[2]) != 0) {
      return crossrig_error(call, "changed its read-only region %d", (int)load[0]);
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
  for (const int64_t *read = reads + 1; read < end; read += 3) length += read[2];
  uint8_t *output = bytes_output(call, length);
  if (!output) return CROSSRIG_UNSUPPORTED;
  for (const int64_t *read = reads + 1; read < end; read += 3) {
    memcpy(output, address_of(read), (size_t)read[2]);
    output += read[2];
  }
  *output = out_of_range;
  return CROSSRIG_OK;
}

typedef struct {
  int64_t thunk;
  void *pointers[POINTERS];
  uint8_t *inputs[REGIONS]; /* For timing: a copy of each region that it works on in place. */
} step;

/* A function that works in place gets its inputs back before each call, off the clock. */
static crossrig_status repeat(crossrig_call *call, void *last, int64_t calls, int64_t *ns) {
  step *s = last;
  int64_t in_a_row = calls;
  (void)call;
  for (int i = 0; i < regions_used; i++) in_a_row = s->inputs[i] ? 1 : in_a_row;
  for (*ns = 0; calls > 0; calls -= in_a_row) {
    for (int i = 0; i < regions_used; i++) {
      if (s->inputs[i]) memcpy(regions[i].data, s->inputs[i], regions[i].size);
    }
    int64_t start = crossrig_now_ns();
    for (int64_t left = in_a_row; left > 0; left--) crossrig_thunks[s->thunk](s->pointers);
    *ns += crossrig_now_ns() - start;
  }
  return CROSSRIG_OK;
}

/* It works in place on a region that holds more than the fill, and that one call changes. */
static crossrig_status time_step(crossrig_call *call, step *s, uint8_t fill,
                                 const int64_t *counts) {
  bool has_memory = true;
  for (int i = 1; i < regions_used && has_memory; i++) { /* Region 0 holds the scalars. */
    if (all_are(regions[i].data, regions[i].size, fill)) continue;
    has_memory = (s->inputs[i] = malloc(regions[i].size)) != NULL;
    if (has_memory) memcpy(s->inputs[i], regions[i].data, regions[i].size);
  }
  crossrig_thunks[s->thunk](s->pointers);
  for (int i = 1; i < regions_used; i++) {
    if (!s->inputs[i] || memcmp(s->inputs[i], regions[i].data, regions[i].size) != 0) continue;
    free(s->inputs[i]);
    s->inputs[i] = NULL;
  }
  crossrig_status status = has_memory ? crossrig_sample(call, counts, repeat, s)
                                      : crossrig_error(call, "no memory to copy its inputs");
  for (int i = 1; i < regions_used; i++) free(s->inputs[i]);
  return status;
}

static crossrig_status call_functions(crossrig_call *call, const crossrig_tensor *inputs,
                                      int32_t count) {
  if (count != 2 && count != 3) return crossrig_error(call, "it takes a table and data");
  const int64_t *next = inputs[0].data;
  const uint8_t *data = inputs[1].data;
  uint8_t fill = (uint8_t)*next++;
  if (*next > REGIONS) return crossrig_error(call, "there are over %d buffers", REGIONS - 1);
  crossrig_other_guards = hit_guard;
  regions_used = (int)*next++;
  for (int i = 0; i < regions_used; i++, next += 3) {
    if (!place(&regions[i], (size_t)next[0], next[1], (size_t)next[2], fill)) {
      return CROSSRIG_UNSUPPORTED;
    }
  }
  const int64_t *loads = next++;
  for (; next < loads + 1 + 5 * loads[0]; next += 5) {
    memcpy(address_of(next), data + next[3], (size_t)next[2]);
  }
  step s = {0};
  feclearexcept(OUT_OF_RANGE);
  for (int64_t left = *next++; left > 0; left--) {
    s.thunk = *next++;
    int64_t pointer_count = *next++;
    if (s.thunk >= crossrig_thunk_count || pointer_count > POINTERS) {
      return crossrig_error(call, "the table does not fit this build");
    }
    for (int64_t i = 0; i < pointer_count; i++, next += 2) s.pointers[i] = address_of(next);
    if (count == 3 && left == 1) return time_step(call, &s, fill, inputs[2].data);
    crossrig_thunks[s.thunk](s.pointers);
  }
  bool out_of_range = fetestexcept(OUT_OF_RANGE) != 0;
  crossrig_status status = check_memory(call, loads, data);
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
