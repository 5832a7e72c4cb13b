/* Records the blocks that a subject enters and the values that it compares, for steering inputs.
 *
 * The compiler calls these hooks under -fsanitize-coverage=trace-pc,trace-cmp, and the linker sends
 * memcmp and its like here. suites/functions/steering.py reads what the export gives. */
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "crossrig.h"

enum { SLOTS = 1 << 16, MOST_COMPARISONS = 2048, MOST_AT_ONE_PLACE = 4, OPERAND_BYTES = 32 };
enum { VARIABLES, CONSTANT, BYTES };

typedef struct {
  uint32_t place;
  uint8_t kind, size;
  uint8_t first[OPERAND_BYTES], second[OPERAND_BYTES]; /* Numbers are little-endian. */
} __attribute__((packed)) comparison;

static uint8_t entered[SLOTS], compared[SLOTS];
static comparison comparisons[MOST_COMPARISONS];
static unsigned comparison_count;

/* The same in every run, wherever the program is loaded. */
#define PLACE ((uint32_t)((uintptr_t)__builtin_return_address(0) - (uintptr_t)entered))

static unsigned slot_of(uint32_t place) { return place * 2654435761u >> 16; }

static comparison *next_comparison(uint32_t place, int kind, size_t size) {
  if (comparison_count >= MOST_COMPARISONS) return NULL;
  unsigned at = __sync_fetch_and_add(&comparison_count, 1);
  if (at >= MOST_COMPARISONS) return NULL;
  comparisons[at] = (comparison){.place = place, .kind = (uint8_t)kind, .size = (uint8_t)size};
  return &comparisons[at];
}

static int is_wanted(uint32_t place) {
  uint8_t *times = &compared[slot_of(place)];
  return *times < MOST_AT_ONE_PLACE && ++*times;
}

static void add_numbers(uint32_t place, int kind, size_t size, uint64_t first, uint64_t second) {
  comparison *entry = next_comparison(place, kind, size);
  for (size_t i = 0; entry && i < size; i++) {
    entry->first[i] = (uint8_t)(first >> 8 * i);
    entry->second[i] = (uint8_t)(second >> 8 * i);
  }
}

static void add_bytes(uint32_t place, const void *first, const void *second, size_t size) {
  if (size > OPERAND_BYTES) size = OPERAND_BYTES;
  comparison *entry = size && is_wanted(place) ? next_comparison(place, BYTES, size) : NULL;
  if (!entry) return;
  memcpy(entry->first, first, size);
  memcpy(entry->second, second, size);
}

void __sanitizer_cov_trace_pc(void) { entered[slot_of(PLACE)] = 1; }

#define HOOKS(size, type)                                                  \
  void __sanitizer_cov_trace_cmp##size(type a, type b) {                   \
    if (is_wanted(PLACE)) add_numbers(PLACE, VARIABLES, size, a, b);       \
  }                                                                        \
  void __sanitizer_cov_trace_const_cmp##size(type constant, type b) {      \
    if (is_wanted(PLACE)) add_numbers(PLACE, CONSTANT, size, constant, b); \
  }
HOOKS(1, uint8_t)
HOOKS(2, uint16_t)
HOOKS(4, uint32_t)
HOOKS(8, uint64_t)

void __sanitizer_cov_trace_cmpf(float a, float b) { (void)a, (void)b; }
void __sanitizer_cov_trace_cmpd(double a, double b) { (void)a, (void)b; }

/* `cases` has their number, their width in bits, and then their values. */
void __sanitizer_cov_trace_switch(uint64_t value, const uint64_t *cases) {
  if (!is_wanted(PLACE) || cases[1] > 64) return;
  for (uint64_t i = 0; i < cases[0]; i++) {
    add_numbers(PLACE, CONSTANT, (size_t)cases[1] / 8, cases[2 + i], value);
  }
}

int __real_memcmp(const void *a, const void *b, size_t size);
int __real_strncmp(const char *a, const char *b, size_t size);
int __real_strcmp(const char *a, const char *b);

int __wrap_memcmp(const void *a, const void *b, size_t size) {
  add_bytes(PLACE, a, b, size);
  return __real_memcmp(a, b, size);
}

static size_t shared_length(const char *a, const char *b, size_t most) {
  size_t length = 0;
  while (length < most && length < OPERAND_BYTES && a[length] && b[length]) length++;
  return length;
}

int __wrap_strncmp(const char *a, const char *b, size_t size) {
  add_bytes(PLACE, a, b, shared_length(a, b, size));
  return __real_strncmp(a, b, size);
}

int __wrap_strcmp(const char *a, const char *b) {
  add_bytes(PLACE, a, b, shared_length(a, b, OPERAND_BYTES));
  return __real_strcmp(a, b);
}

/* Gives the slots of the blocks, then the comparisons, of all calls since it was last called. */
static crossrig_status trace(crossrig_call *call, const crossrig_tensor *inputs, int32_t count) {
  static uint16_t slots[SLOTS];
  (void)inputs, (void)count;
  int64_t used = 0,
          kept = comparison_count < MOST_COMPARISONS ? comparison_count : MOST_COMPARISONS;
  for (unsigned slot = 0; slot < SLOTS; slot++) {
    if (entered[slot]) slots[used++] = (uint16_t)slot;
  }
  int64_t size = kept * (int64_t)sizeof *comparisons;
  void *blocks = crossrig_output(call, NULL, (crossrig_dtype){CROSSRIG_UINT, 16, 1}, &used, 1);
  void *values = crossrig_output(call, NULL, (crossrig_dtype){CROSSRIG_UINT, 8, 1}, &size, 1);
  if (!blocks || !values) return crossrig_error(call, "no memory for the trace");
  memcpy(blocks, slots, (size_t)used * sizeof *slots);
  memcpy(values, comparisons, (size_t)size);
  memset(entered, 0, sizeof entered);
  memset(compared, 0, sizeof compared);
  comparison_count = 0;
  return CROSSRIG_OK;
}
CROSSRIG_EXPORT("crossrig.trace", trace)
