/* In each fault the runs first differ at a statement that is right. A comment marks the line that a
 * finding must name. */
#include "library.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#define IS_BIG (__BYTE_ORDER__ == __ORDER_BIG_ENDIAN__)

/* These helpers are all correct. */

static uint32_t load32(const void *at) {
  uint32_t word;
  memcpy(&word, at, 4);
  return word;
}

static uint64_t load64(const void *at) {
  uint64_t word;
  memcpy(&word, at, 8);
  return word;
}

static void store32(void *at, uint32_t word) { memcpy(at, &word, 4); }

static uint32_t to_le32(uint32_t word) {
#if IS_BIG
  return __builtin_bswap32(word);
#else
  return word;
#endif
}

static uint32_t load_le32(const void *at) {
  uint32_t word = load32(at);
  return to_le32(word);
}

static void swap_words(uint32_t *words, int count) {
  if (IS_BIG) {
    for (int at = 0; at < count; at++) words[at] = __builtin_bswap32(words[at]);
  }
}

static void copy(void *to, const void *from, size_t size) { memcpy(to, from, size); }

static void put(uint8_t *to, const void *from, size_t size) {
  const uint8_t *bytes = from;
  while (size--) *to++ = *bytes++;
}

static void print(char *text, const char *pattern, ...) {
  va_list values;
  va_start(values, pattern);
  vsnprintf(text, 32, pattern, values);
  va_end(values);
}

/* A caller chooses the wrong helper. */

uint32_t raw_reader(const uint8_t *file) {
  uint32_t first = load_le32(file);
  return first + load32(file + 4); /* raw_reader */
}

void raw_writer(uint8_t *file, uint32_t size) { store32(file, size); /* raw_writer */ }

/* Nothing here reads 64 bits portably, so either function may be the one to mend. */
uint32_t two_widths(const uint8_t *file) { return (uint32_t)load64(file); }

uint32_t needless_conversion(const uint8_t *file) {
  uint32_t word = file[0] | file[1] << 8;
  return to_le32(word); /* needless_conversion */
}

uint32_t needless_swap(const uint8_t *file) {
  uint32_t words[1] = {file[0] | file[1] << 8};
  swap_words(words, 1); /* needless_swap */
  return words[0];
}

void part_of_a_field(uint8_t *file, const header *in) {
  put(file, &in->size, 1); /* part_of_a_field */
}

void format(char *text, int64_t value) { print(text, "%ld", value); /* format */ }

/* Code promises to follow the byte order, and does not. */

static uint32_t swap32(uint32_t word) { return word << 24 | word >> 24; /* broken_swap */ }

uint32_t broken_swap(const uint8_t *file) {
  uint32_t word = load32(file);
  if (IS_BIG) word = swap32(word);
  return word;
}

static uint32_t from_be32(uint32_t word) { return __builtin_bswap32(word); /* always_swaps */ }

uint32_t always_swaps(const uint8_t *file) {
  uint32_t word;
  memcpy(&word, file, 4);
  return from_be32(word);
}

static int host_is_big(void) { return sizeof(int) == 2; /* wrong_probe */ }

uint32_t wrong_probe(const uint8_t *file) {
  uint32_t word;
  memcpy(&word, file, 4);
  return host_is_big() ? __builtin_bswap32(word) : word;
}

uint32_t wrong_macro(const uint8_t *file) {
  uint32_t word;
#ifdef HOST_IS_BIG_ENDIAN /* wrong_macro */
  word = load_le32(file);
#else
  memcpy(&word, file, 4);
#endif
  return word;
}

/* One side leaves a struct, or a field of it, unconverted. */

static void convert_magic(header *both) {
  both->magic = to_le32(both->magic); /* field_not_read */ /* field_not_written */
}

uint32_t field_not_read(const uint8_t *file) {
  header read;
  copy(&read, file, sizeof read);
  convert_magic(&read);
  return read.size;
}

void field_not_written(header *in, uint8_t *file) {
  convert_magic(in);
  copy(file, in, sizeof *in);
}

static void convert_header(header *both) {
  both->magic = to_le32(both->magic);
  both->size = to_le32(both->size);
}

uint32_t struct_round_trip(uint32_t size) {
  uint8_t file[8];
  header written, read;
  written.magic = 1;
  written.size = size;
  copy(file, &written, sizeof written); /* struct_round_trip */
  copy(&read, file, sizeof read);
  convert_header(&read);
  return read.size;
}

/* Only one CPU runs these two, and the traces cannot tell that it is the first which is wrong. */

static uint32_t summed(const uint8_t *file) {
  uint32_t sum = 0;
  for (int at = 0; at < 2; at++) sum += file[at] + 1;
  return sum;
}

static uint32_t finished(uint32_t sum) {
  sum *= 3;
  sum += 1;
  return sum * 2;
}

uint32_t two_functions(const uint8_t *file) {
  return IS_BIG ? finished(summed(file)) : ((file[0] + file[1]) * 3u + 1) * 2;
}

/* Either the copy or the reader of the wide text could convert. */

typedef union {
  uint8_t *narrow;
  uint16_t *wide;
} string;

static void fill(uint8_t *bytes, const uint8_t *file) { memcpy(bytes, file, 4); }

static uint16_t sum_of(const uint16_t *wide) { return (uint16_t)(wide[0] + wide[1]); }

uint16_t read_on_trust(const uint8_t *file) {
  _Alignas(2) uint8_t bytes[4];
  string text = {bytes};
  fill(bytes, file);
  return sum_of(text.wide);
}

/* To force one value in these is not enough. */

uint32_t read_twice(const uint8_t *file) {
#if IS_BIG
  uint32_t word = (uint32_t)file[0] << 24 | file[1]; /* read_twice */
#else
  uint32_t word = file[0] | (uint32_t)file[1] << 24;
#endif
  return (word >> 30) + (word & 0xff);
}

int skips_a_mark(const char *text) {
  char line[8];
  const char *start = strncpy(line, text, 4) ? line : text;
  if (start[0] == -17 && start[1] == -69) start += 2; /* skips_a_mark */
  return *start;
}

/* The test is where these first differ. */

void fills_numbers(const uint8_t *file, void *samples, size_t count) {
  copy(samples, file, count * 2); /* fills_numbers */
}

void fills_bytes(uint8_t *pixels) {
  uint32_t *words = (uint32_t *)pixels;
  words[0] = 0xff000000; /* fills_bytes */
}

void writes_bytes(uint8_t *file, uint32_t size) { store32(file, to_le32(size)); }

void takes_any_bytes(uint8_t *file, const void *data, size_t size) { put(file, data, size); }

void narrow_parameter(int64_t *to, long value) { /* narrow_parameter */ *to = value; }

/* A type does not fit its value. */

item item_of(int64_t whole) {
  item made = {0};
  made.value.whole = whole;
  return made;
}

int32_t union_by_value(item given) { return given.value.small; /* union_by_value */ }

static char value_of(char digit) { /* returns_char */
  if (digit >= '0' && digit <= '9') return (char)(digit - '0');
  return -1;
}

int returns_char(char digit) { return value_of(digit) < 0; }

static const char steps[2] = {1, -1}; /* table_of_char */

int table_of_char(int at) { return steps[at]; }

typedef char int8; /* typedef_of_char */

int typedef_of_char(const uint8_t *file) {
  int8 step = (int8)file[0];
  return step;
}

static int64_t doubled(long value) { /* private_parameter */
  int64_t wide = value;
  return wide * 2;
}

int64_t private_parameter(int64_t value) { return doubled(value); }

int wraps_round(const uint8_t *at, const uint8_t *end, uint32_t length) {
  if (at + length > end) return -1; /* wraps_round */
  return 0;
}
