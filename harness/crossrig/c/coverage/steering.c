/* Records the blocks that a subject enters and the values that it compares, for steering inputs.
 *
 * The compiler calls these hooks under -fsanitize-coverage=trace-pc,trace-cmp, and the linker sends
 * memcmp and its like here. reach/steering.py and reach/comparisons.py read what the export gives.
 */
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "crossrig.h"

enum { SLOTS = 1 << 16, MOST_COMPARISONS = 4096, OPERAND_BYTES = 48, EXACT_COUNTS = 16 };
enum { VARIABLES, CONSTANT, BYTES, FLOATS };

/* Of each kind, so many are kept from one place. A loop over a table of names makes many. */
static const uint8_t MOST_AT_ONE_PLACE[] = {
    [VARIABLES] = 8, [CONSTANT] = 4, [BYTES] = 64, [FLOATS] = 4};

typedef struct {
  uint32_t place;
  uint8_t kind, first_size, second_size;
  uint8_t first[OPERAND_BYTES], second[OPERAND_BYTES]; /* Numbers are little-endian. */
} __attribute__((packed)) comparison;

static uint8_t entered[SLOTS], compared[SLOTS];
static uint64_t steps;
static comparison comparisons[MOST_COMPARISONS];
static unsigned comparison_count;

/* The same in every run, wherever the program is loaded. */
#define PLACE ((uint32_t)((uintptr_t)__builtin_return_address(0) - (uintptr_t)entered))

static unsigned slot_of(uint32_t place) { return place * 2654435761u >> 16; }

void __sanitizer_cov_trace_pc(void) {
  uint8_t *times = &entered[slot_of(PLACE)];
  if (*times < UINT8_MAX) ++*times;
  steps++;
}

/* A match counts as a block of its own, since code may use it without a branch. */
static void mark_match(uint32_t place) { entered[slot_of(place)] = 1; }

static int is_wanted(uint32_t place, int kind) {
  uint8_t *times = &compared[slot_of(place)];
  return *times < MOST_AT_ONE_PLACE[kind] && ++*times;
}

static void add(uint32_t place, int kind, const void *first, size_t first_size, const void *second,
                size_t second_size) {
  if (comparison_count >= MOST_COMPARISONS) return;
  unsigned at = __sync_fetch_and_add(&comparison_count, 1);
  if (at >= MOST_COMPARISONS) return;
  comparison *entry = &comparisons[at];
  entry->place = place;
  entry->kind = (uint8_t)kind;
  entry->first_size = first_size < OPERAND_BYTES ? (uint8_t)first_size : OPERAND_BYTES;
  entry->second_size = second_size < OPERAND_BYTES ? (uint8_t)second_size : OPERAND_BYTES;
  memcpy(entry->first, first, entry->first_size);
  memcpy(entry->second, second, entry->second_size);
}

static void add_numbers(uint32_t place, int kind, size_t size, uint64_t first, uint64_t second) {
  uint8_t bytes[2][8];
  for (size_t i = 0; i < size; i++) {
    bytes[0][i] = (uint8_t)(first >> 8 * i);
    bytes[1][i] = (uint8_t)(second >> 8 * i);
  }
  add(place, kind, bytes[0], size, bytes[1], size);
}

static void compare_numbers(uint32_t place, int kind, size_t size, uint64_t first,
                            uint64_t second) {
  if (first == second && kind != VARIABLES && first > UINT8_MAX) mark_match(place);
  /* In a loop that checks a signature, what matters is the first byte that is wrong. */
  if (first == second && kind != CONSTANT) return;
  if (is_wanted(place, kind)) add_numbers(place, kind, size, first, second);
}

#define HOOKS(size, type)                                             \
  void __sanitizer_cov_trace_cmp##size(type a, type b) {              \
    compare_numbers(PLACE, VARIABLES, size, a, b);                    \
  }                                                                   \
  void __sanitizer_cov_trace_const_cmp##size(type constant, type b) { \
    compare_numbers(PLACE, CONSTANT, size, constant, b);              \
  }
HOOKS(1, uint8_t)
HOOKS(2, uint16_t)
HOOKS(4, uint32_t)
HOOKS(8, uint64_t)

void __sanitizer_cov_trace_cmpf(float a, float b) {
  uint32_t bits[2];
  memcpy(&bits[0], &a, sizeof a);
  memcpy(&bits[1], &b, sizeof b);
  compare_numbers(PLACE, FLOATS, sizeof a, bits[0], bits[1]);
}

void __sanitizer_cov_trace_cmpd(double a, double b) {
  uint64_t bits[2];
  memcpy(&bits[0], &a, sizeof a);
  memcpy(&bits[1], &b, sizeof b);
  compare_numbers(PLACE, FLOATS, sizeof a, bits[0], bits[1]);
}

/* `cases` has their number, their width in bits, and then their values. */
void __sanitizer_cov_trace_switch(uint64_t value, const uint64_t *cases) {
  if (!is_wanted(PLACE, CONSTANT) || cases[1] > 64) return;
  for (uint64_t i = 0; i < cases[0]; i++) {
    add_numbers(PLACE, CONSTANT, (size_t)cases[1] / 8, cases[2 + i], value);
  }
}

int __real_memcmp(const void *a, const void *b, size_t size);
int __real_strncmp(const char *a, const char *b, size_t size);
int __real_strcmp(const char *a, const char *b);
char *__real_strstr(const char *text, const char *part);
void *__real_memmem(const void *data, size_t size, const void *part, size_t part_size);
int __real_strcasecmp(const char *a, const char *b);
int __real_strncasecmp(const char *a, const char *b, size_t size);

static void compare_bytes(uint32_t place, int match, const void *a, size_t a_size, const void *b,
                          size_t b_size) {
  if (match) {
    mark_match(place);
  } else if (is_wanted(place, BYTES)) {
    add(place, BYTES, a, a_size, b, b_size);
  }
}

static size_t length_of(const char *text, size_t most) {
  size_t length = 0;
  while (length < most && length < OPERAND_BYTES && text[length]) length++;
  return length;
}

int __wrap_memcmp(const void *a, const void *b, size_t size) {
  int order = __real_memcmp(a, b, size);
  compare_bytes(PLACE, !order, a, size, b, size);
  return order;
}

int __wrap_strncmp(const char *a, const char *b, size_t size) {
  int order = __real_strncmp(a, b, size);
  compare_bytes(PLACE, !order, a, length_of(a, size), b, length_of(b, size));
  return order;
}

int __wrap_strcmp(const char *a, const char *b) {
  int order = __real_strcmp(a, b);
  compare_bytes(PLACE, !order, a, length_of(a, SIZE_MAX), b, length_of(b, SIZE_MAX));
  return order;
}

char *__wrap_strstr(const char *text, const char *part) {
  char *found = __real_strstr(text, part);
  compare_bytes(PLACE, !!found, text, length_of(text, SIZE_MAX), part, length_of(part, SIZE_MAX));
  return found;
}

void *__wrap_memmem(const void *data, size_t size, const void *part, size_t part_size) {
  void *found = __real_memmem(data, size, part, part_size);
  if (size >= part_size) compare_bytes(PLACE, !!found, data, part_size, part, part_size);
  return found;
}

int __wrap_strcasecmp(const char *a, const char *b) {
  int order = __real_strcasecmp(a, b);
  compare_bytes(PLACE, !order, a, length_of(a, SIZE_MAX), b, length_of(b, SIZE_MAX));
  return order;
}

int __wrap_strncasecmp(const char *a, const char *b, size_t size) {
  int order = __real_strncasecmp(a, b, size);
  compare_bytes(PLACE, !order, a, length_of(a, size), b, length_of(b, size));
  return order;
}

/* One more turn of a short loop is progress, as where it checks a signature byte by byte. */
static uint32_t roughly(uint32_t times) {
  return times <= EXACT_COUNTS ? times : EXACT_COUNTS + 1 + (times >= 64);
}

/* Gives the marks of the blocks, the number of steps, and with any input the comparisons. All are
 * of the calls since it was last called. */
static crossrig_status trace(crossrig_call *call, const crossrig_tensor *inputs, int32_t count) {
  static uint32_t marks[SLOTS];
  (void)inputs;
  int64_t used = 0, one = 1;
  for (uint32_t slot = 0; slot < SLOTS; slot++) {
    if (entered[slot]) marks[used++] = slot << 8 | roughly(entered[slot]);
  }
  int64_t kept = comparison_count < MOST_COMPARISONS ? comparison_count : MOST_COMPARISONS;
  int64_t size = count ? kept * (int64_t)sizeof *comparisons : 0;
  void *blocks = crossrig_output(call, NULL, (crossrig_dtype){CROSSRIG_UINT, 32, 1}, &used, 1);
  void *total = crossrig_output(call, NULL, (crossrig_dtype){CROSSRIG_UINT, 64, 1}, &one, 1);
  void *values = crossrig_output(call, NULL, (crossrig_dtype){CROSSRIG_UINT, 8, 1}, &size, 1);
  if (!blocks || !total || !values) return crossrig_error(call, "no memory for the trace");
  memcpy(blocks, marks, (size_t)used * sizeof *marks);
  memcpy(total, &steps, sizeof steps);
  memcpy(values, comparisons, (size_t)size);
  memset(entered, 0, sizeof entered);
  memset(compared, 0, sizeof compared);
  steps = comparison_count = 0;
  return CROSSRIG_OK;
}
CROSSRIG_EXPORT("crossrig.trace", trace)
