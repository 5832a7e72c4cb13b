/* Each comment with a test's name marks the line that its finding must name. */
#include "library.h"

#include <math.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#define IS_BIG (__BYTE_ORDER__ == __ORDER_BIG_ENDIAN__)
#define IS_ONE(number) ((number) == 1)
#define LEADING_ZEROS(bits) __builtin_clzl(bits) /* leading_zeros */

enum { LONG_RUN = 1000000 };

int bit_field(const uint8_t *byte) { return ((const struct flags *)byte)->low; }

int misnamed_type(int count) {
  int64 total = count;
  total = total * 1000 * 1000;
  return total > 0;
}

static const struct filter filters[] = {{{1, -2}}};

int array_in_a_struct(void) {
  const struct filter *filter = &filters[0];
  int sum = filter->taps[0];
  sum += filter->taps[1];
  return sum;
}

int leading_zeros(uint64_t bits) {
  int zeros = LEADING_ZEROS(bits);
  return zeros;
}

int beside_a_macro(int count) { return IS_ONE(count) ? sizeof(long) : 8; /* beside_a_macro */ }

int computed_goto(const char *code) {
  static void *const steps[] = {&&negative, &&positive};
  int step = code[0] > 0; /* computed_goto */
  goto *steps[step];
negative:
  return 1;
positive:
  return 2;
}

static int64_t first_of(int count, ...) {
  va_list rest;
  va_start(rest, count);
  int64_t first = va_arg(rest, int64_t);
  va_end(rest);
  return first;
}

int64_t narrow_argument(int number) {
  return first_of(2, (size_t)number, (size_t)number, (size_t)number); /* narrow_argument */
}

int64_t wide_va_arg(int count, ...) {
  va_list rest;
  va_start(rest, count);
  int64_t first = va_arg(rest, int64_t); /* wide_va_arg */
  va_end(rest);
  return first;
}

static void swap_bytes(void *place) {
  uint8_t *bytes = place, first = bytes[0];
  bytes[0] = bytes[1];
  bytes[1] = first;
}

static void save_pair(FILE *file, uint16_t first, uint16_t second) {
  uint8_t record[400] = {0};
  memcpy(record + 300, &first, 2);
  memcpy(record + 302, &second, 2); /* through_a_file */
  if (IS_BIG) swap_bytes(record + 300);
  fwrite(record, sizeof record, 1, file);
}

int through_a_file(uint16_t first, uint16_t second) {
  uint8_t record[4];
  uint16_t loaded;
  FILE *file = tmpfile();
  save_pair(file, first, second);
  fseek(file, 300, SEEK_SET);
  if (fread(record, sizeof record, 1, file) != 1) return -1;
  fclose(file);
  memcpy(&loaded, record + 2, 2);
  if (IS_BIG) swap_bytes(&loaded);
  return loaded;
}

static void put_pair(uint8_t *out, uint32_t first, uint32_t second) {
#if IS_BIG
  out[0] = first & 0xff;
  out[1] = first & 0xff; /* own_writer_and_reader */
#else
  uint16_t both = (uint16_t)(first | second << 8);
  memcpy(out, &both, 2);
#endif
  (void)second;
}

static uint32_t load_le32(const void *place) {
  uint32_t number;
#if IS_BIG
  const uint8_t *bytes = place;
  number = bytes[0];
  number |= (uint32_t)bytes[1] << 8;
  number |= (uint32_t)bytes[2] << 16;
  number |= (uint32_t)bytes[3] << 24;
#else
  memcpy(&number, place, 4);
#endif
  return number;
}

uint32_t own_writer_and_reader(uint32_t first, uint32_t second) {
  uint8_t bytes[4] = {0};
  put_pair(bytes, first, second);
  return load_le32(bytes);
}

static uint32_t state[1];

static void *set_state(void *number) {
  state[0] = *(uint32_t *)number + 1;
  return NULL;
}

uint32_t written_by_a_thread(uint32_t number) {
  pthread_t thread;
  pthread_create(&thread, NULL, set_state, &number);
  pthread_join(thread, NULL);
  return load_le32(state); /* written_by_a_thread */
}

static void little_endian_to_native(uint8_t *place) {
  uint32_t number = place[0] | place[1] << 8 | place[2] << 16 | (uint32_t)place[3] << 24;
  memcpy(place, &number, 4);
}

static uint32_t size_in(const uint8_t *header) { return header[0] | header[1] << 8; }

uint32_t converted_twice(uint8_t *header) {
  little_endian_to_native(header); /* converted_twice */
  return size_in(header);
}

static void evaluate(void *result) { *(uint32_t *)result = 42; }

static uint64_t global_value;

static void set_global(uint64_t *global) { evaluate(global); /* half_of_a_number */ }

uint32_t half_of_a_number(void) {
  set_global(&global_value);
  return (uint32_t)global_value;
}

static double tagged_nan(int tag) {
  union {
    double number;
    uint8_t bytes[8];
  } value = {NAN};
  value.bytes[5] = (uint8_t)tag;
  return value.number; /* payload_of_a_nan */
}

int payload_of_a_nan(int tag) {
  uint64_t bits;
  double number = tagged_nan(tag);
  memcpy(&bits, &number, 8);
  return bits >> 40 & 0xff;
}

int aligned_text(const char *text) {
  if ((uintptr_t)text % 4) return text[0];
  return *(const uint32_t *)text & 0xff; /* aligned_text */
}

static uint32_t stirred(uint32_t sum) {
  for (int turn = 0; turn < LONG_RUN; turn++) sum = sum * 3 + 1;
  return sum;
}

uint32_t after_a_long_run(const uint8_t *bytes) {
  uint32_t number = stirred(stirred(0)) & 0;
  memcpy(&number, bytes, 4); /* after_a_long_run */
  return number;
}

uint32_t throughout_a_long_run(const uint8_t *bytes) {
  uint32_t first, second;
  memcpy(&first, bytes, 4); /* throughout_a_long_run */
  memcpy(&second, bytes, 4);
  for (int turn = 0; turn < 2 * LONG_RUN; turn++) first = first * 3 + 1;
  return first + second;
}

void copy_cue(struct cue *to, const struct cue *from) {
  uint32_t tag = from->tag;
  to->tag = IS_BIG ? __builtin_bswap32(tag) : tag;
}

void put_slot(uint32_t *slot, int number) { *slot = (uint32_t)number; }

static char kind_of(int count) { /* returned_as_char */
  int kind = count > 9 ? 1 : -1;
  return count > 99 ? 2 : kind;
}

int returned_as_char(int count) {
  int kind = count ? kind_of(count) : -1;
  return kind;
}

#define FIRST_OF(type, bytes) (((const type *)(bytes))[0])

static void write_le16(uint8_t *out, uint16_t number) {
#if IS_BIG
  out[0] = number & 0xff;
  out[1] = number >> 8;
#else
  *(uint16_t *)out = number;
#endif
}

int sound_writer_raw_reader(int number) {
  _Alignas(2) uint8_t bytes[2];
  write_le16(bytes, (uint16_t)number);
  return FIRST_OF(uint16_t, bytes); /* sound_writer_raw_reader */
}
