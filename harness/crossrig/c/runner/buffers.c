/* A buffer lies at the very end of a mapping, between two pages that fault:
 *
 *   guard page | unused | canary | data | canary, up to the alignment | guard page
 *
 * so a long overrun, read or write, cannot reach the runner's own memory. Mappings are kept
 * between calls, because making one costs more than a small call. */
#define _GNU_SOURCE
#include "buffers.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
  ALIGNMENT = 64,
  CANARY_BYTES = 64,
  /* The kernel limits mappings, so buffers beyond these get canaries alone. */
  REGIONS = 64,
  KEPT_BYTES = 1 << 20
};

typedef struct {
  uint8_t *start;
  size_t capacity;
  size_t needed; /* By the current call. */
} region;

static region regions[REGIONS];
static size_t regions_used, regions_touched;

static size_t page_size(void) {
  static size_t size;
  if (!size) size = (size_t)sysconf(_SC_PAGESIZE);
  return size;
}

static size_t round_up(size_t size, size_t unit) { return (size + unit - 1) / unit * unit; }

static void unmap(region *r) {
  if (r->start) munmap(r->start - page_size(), r->capacity + 2 * page_size());
  r->start = NULL;
  r->capacity = 0;
}

static bool reserve(region *r, size_t size) {
  r->needed = size;
  if (size <= r->capacity) return true;
  unmap(r);
  size_t page = page_size(), capacity = round_up(size, 16 * page);
  uint8_t *base = mmap(NULL, capacity + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (base == MAP_FAILED) return false;
  r->start = base + page;
  r->capacity = capacity;
  if (mprotect(r->start, capacity, PROT_READ | PROT_WRITE) != 0) {
    unmap(r);
    return false;
  }
#ifdef MADV_HUGEPAGE
  if (capacity > 4 * KEPT_BYTES) madvise(r->start, capacity, MADV_HUGEPAGE);
#endif
  return true;
}

/* Under an emulator, a call of memset costs more than these few stores. */
static inline void lay_canary(uint8_t *start, uint8_t canary) {
  size_t word = SIZE_MAX / 0xFF * canary;
#pragma GCC unroll 16
  for (size_t at = 0; at < CANARY_BYTES; at += sizeof word) memcpy(start + at, &word, sizeof word);
}

bool crossrig_buffer_make(crossrig_buffer *buffer, size_t size, bool odd, uint8_t canary) {
  if (size > (size_t)PTRDIFF_MAX - KEPT_BYTES) return false;
  size_t span = odd ? size | 1 : round_up(size, ALIGNMENT);
  if (regions_used < REGIONS) {
    region *r = &regions[regions_used];
    if (!reserve(r, CANARY_BYTES + span)) {
      /* Mappings kept from earlier calls may be using up the memory. */
      for (region *idle = r; idle < regions + regions_touched; idle++) unmap(idle);
      if (!reserve(r, CANARY_BYTES + span)) return false;
    }
    if (++regions_used > regions_touched) regions_touched = regions_used;
    buffer->heap = NULL;
    buffer->end = r->start + r->capacity;
  } else {
    span += CANARY_BYTES;
    size_t total = round_up(CANARY_BYTES + span, ALIGNMENT);
    if (posix_memalign(&buffer->heap, ALIGNMENT, total) != 0) return false;
    buffer->end = (uint8_t *)buffer->heap + total;
  }
  buffer->data = buffer->end - span;
  buffer->size = size;
  buffer->canary = canary;
  /* The last of these may reach back into the data, which is yet to be written. */
  lay_canary(buffer->data - CANARY_BYTES, canary);
  if (buffer->heap) memset(buffer->data + size, canary, span - size);
  lay_canary(buffer->end - CANARY_BYTES, canary);
  return true;
}

static inline size_t word_at(const uint8_t *bytes, size_t index) {
  size_t word;
  memcpy(&word, bytes + index * sizeof word, sizeof word);
  return word;
}

static inline bool all_are(const uint8_t *bytes, size_t count, uint8_t value) {
  size_t expected = SIZE_MAX / 0xFF * value, differences = 0;
  for (; count % sizeof expected; count--) differences |= *bytes++ ^ value;
#pragma GCC unroll 16
  for (size_t at = 0; at < count / sizeof expected; at++)
    differences |= word_at(bytes, at) ^ expected;
  return differences == 0;
}

static const char BEFORE[] = "before the start of", PAST[] = "past the end of";

const char *crossrig_buffer_overrun(const crossrig_buffer *buffer) {
  const uint8_t *after = buffer->data + buffer->size;
  if (!all_are(after, (size_t)(buffer->end - after), buffer->canary)) return PAST;
  return all_are(buffer->data - CANARY_BYTES, CANARY_BYTES, buffer->canary) ? NULL : BEFORE;
}

const char *crossrig_buffer_guards(const crossrig_buffer *buffer, const void *address) {
  for (const region *r = regions; r < regions + regions_used; r++) {
    if (r->start + r->capacity != buffer->end) continue;
    if ((uintptr_t)address - (uintptr_t)buffer->end < page_size()) return PAST;
    if ((uintptr_t)r->start - 1 - (uintptr_t)address < page_size()) return BEFORE;
  }
  return NULL;
}

/* One-to-one in `word`, so a single changed word always shows. */
static size_t mix(size_t sum, size_t word) {
  sum = (sum + word) * (size_t)0x9E3779B97F4A7C15ull;
  return sum ^ (sum >> 15);
}

size_t crossrig_buffer_checksum(const crossrig_buffer *buffer) {
  size_t a = 1, b = 2, c = 3, d = 4, at = 0;
#pragma GCC unroll 4
  for (; buffer->size - at >= 4 * sizeof a; at += 4 * sizeof a) {
    a = mix(a, word_at(buffer->data + at, 0));
    b = mix(b, word_at(buffer->data + at, 1));
    c = mix(c, word_at(buffer->data + at, 2));
    d = mix(d, word_at(buffer->data + at, 3));
  }
  for (; buffer->size - at >= sizeof a; at += sizeof a) a = mix(a, word_at(buffer->data + at, 0));
  for (; at < buffer->size; at++) a = mix(a, buffer->data[at]);
  return mix(mix(mix(mix(0, a), b), c), d);
}

void crossrig_buffer_free(crossrig_buffer *buffer) {
  if (buffer->heap) free(buffer->heap);
  const region *last = regions_used ? &regions[regions_used - 1] : NULL;
  if (last && last->start + last->capacity == buffer->end) regions_used--;
}

/* A sixteenth of the device's memory, or of its addresses. */
static size_t spare_bytes(void) {
  static size_t spare;
  if (!spare) {
    long pages = sysconf(_SC_PHYS_PAGES);
    size_t most = SIZE_MAX / page_size();
    spare = (pages < 1 ? 1 : (size_t)pages < most ? (size_t)pages : most) * page_size() / 16;
  }
  return spare;
}

/* New pages cost more than a copy. So a large mapping stays while calls go on filling it, and
 * across small calls in between if the device can spare it. */
void crossrig_buffers_recycle(void) {
  size_t needed = 0, large = 0;
  for (const region *r = regions; r < regions + regions_touched; r++) {
    needed += r->needed;
    if (r->capacity > KEPT_BYTES) large += r->capacity;
  }
  bool trim = large && (needed > KEPT_BYTES || large > spare_bytes());
  for (region *r = regions; r < regions + regions_touched; r++) {
    if (trim && r->capacity > KEPT_BYTES && r->needed < r->capacity / 2) unmap(r);
    r->needed = 0;
  }
  regions_used = 0;
}
