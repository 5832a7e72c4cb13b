/* A comment marks each line that a finding must name. */
#include "library.h"

#include <assert.h>
#include <stdarg.h>
#include <string.h>

#define HOST_LITTLE_ENDIAN (__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__)

int jumps_by_a_table(int shift) {
  static const void *const ways[] = {&&small, &&large};
  unsigned long size = 0x10000000;
  int answer;
  size *= shift; /* jumps_by_a_table */
  goto *ways[size != 0];
small:
  answer = shift + 1;
  return answer;
large:
  answer = shift + 2;
  return answer;
}

#define NEXT(type) (type) va_arg(list, int)

long argument_in_a_macro(int count, ...) {
  va_list list;
  va_start(list, count);
  long number = NEXT(char); /* argument_in_a_macro */
  va_end(list);
  return number;
}

struct slope field_of_a_result(int rise) {
  struct slope slope = {0};
  slope.steps[2] = (char)(rise * 2);
  return slope;
}

void byte_of_a_buffer(char *to, int rise) { *to = (char)(rise * 2); }

static void swap_word(uint32_t *word) {
#ifdef HOST_LITTLE_ENDIAN /* idle_swap_after */ /* idle_swap_before */
  (void)word;
#else
  *word = __builtin_bswap32(*word);
#endif
}

uint32_t idle_swap_after(const uint8_t *file) {
  uint32_t count;
  memcpy(&count, file, 4);
  swap_word(&count);
  return count;
}

void idle_swap_before(uint8_t *file, uint32_t number) {
  swap_word(&number);
  memcpy(file, &number, 4);
}

static uint32_t swapped(uint32_t word) {
#ifndef HOST_LITTLE_ENDIAN /* idle_swap_of_a_value */
  word = __builtin_bswap32(word);
#endif
  return word;
}

uint32_t idle_swap_of_a_value(const uint8_t *file) {
  uint32_t count;
  memcpy(&count, file, 4);
  return swapped(count);
}

#ifdef HOST_LITTLE_ENDIAN /* idle_macro */
#define SWAP_WORD(word)
#else
#define SWAP_WORD(word) ((word) = __builtin_bswap32(word))
#endif

uint32_t idle_macro(const uint8_t *file) {
  uint32_t count;
  memcpy(&count, file, 4);
  SWAP_WORD(count);
  return count;
}

static void swap_later(uint32_t *word) { (void)word; }

uint32_t empty_swap(const uint8_t *file) {
  uint32_t count;
  memcpy(&count, file, 4);
  swap_later(&count);
  return count;
}

uint32_t swap_of_another(const uint8_t *file) {
  uint32_t count, other = 0;
  memcpy(&count, file, 4); /* swap_of_another */
  swap_word(&other);
  return count + other;
}

int test_in_a_macro(const char *text) {
  if (IS_CONTROL(0) || text[0] == '<') return 1; /* test_in_a_macro */
  return 0;
}

int member_in_a_macro(uint64_t number) {
  struct cell cell = {1, {0}};
  cell.as.wide = number;
  if (IS_SET(cell)) return 1;
  return 0;
}

static struct cell cell_of(uint64_t number) {
  struct cell cell;
  cell.kind = 1;
  cell.as.wide = number;
  return cell;
}

int member_of_a_result(uint64_t number) {
  struct label label = {0};
  struct cell cells[1];
  cells[label.as] = cell_of(number);
  return cells[0].as.narrow; /* member_of_a_result */
}

void other_width(void *to, uint64_t number, int size) {
  memcpy(to, &number, size); /* other_width */
}

uint32_t own_code(uint32_t number) {
#if HOST_LITTLE_ENDIAN
  number += 2;
#else
  number += 3; /* own_code */
#endif
  return number;
}

int own_assertion(int width) {
#if !HOST_LITTLE_ENDIAN
  assert(width == 2);
#endif
  return width;
}
