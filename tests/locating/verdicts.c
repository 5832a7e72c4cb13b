/* Each function has a failure that one experiment explains. A comment marks the line to name. */
#include <stdint.h>
#include <stdlib.h>

#define APART __attribute__((noinline, noipa))

/* GCC fuses this on aarch64. The square has more bits than a float, so the two then differ. */
int fused(const uint8_t *byte) {
  float near_one = 1 + (float)(2 * byte[0] + 1) / 8192;
  volatile double exact = (double)near_one * near_one;
  float rounded = (float)exact;
  float error = near_one * near_one - rounded; /* fused */
  return error != 0;
}

uint32_t wide_shift(const uint8_t *byte) {
  volatile uint32_t one = 1, by = 32 + byte[0] % 8;
  return one << by; /* wide_shift */
}

uint8_t float_cast(const uint8_t *byte) {
  float below_zero = -1.0f - byte[0] % 8;
  return (uint8_t)below_zero; /* float_cast */
}

int turns_negative(const uint8_t *byte) {
  uint32_t large = 0x80000000u + byte[0];
  long kept = (long)large; /* turns_negative */
  long copy = kept;
  return copy < 0;
}

APART void add_one(uint32_t *restrict to, const uint32_t *restrict from) { /* vectorised */
  for (int i = 0; i < 64; i++) to[i] = from[i] + 1;
}

uint32_t vectorised(const uint8_t *byte) {
  uint32_t numbers[65] = {byte[0]};
  add_one(numbers + 1, numbers);
  return numbers[64];
}

APART int has_a_successor(int number) { return number + 1 > number; /* overflows */ }

int overflows(const uint8_t *byte) { return has_a_successor(INT32_MAX) + byte[0]; }

APART void set_eighth(uint32_t *block) { block[8] = 7; }

APART uint32_t eighth(const uint32_t *block) { return block[8]; /* unset_heap */ }

uint32_t unset_heap(const uint8_t *byte) {
  uint32_t *block = malloc(64);
  set_eighth(block);
  free(block);
  block = malloc(64);
  uint32_t sum = eighth(block) + byte[0];
  free(block);
  return sum;
}

APART static int next(int *count) { return ++*count; }
APART static int first_of(int first, int second) { return second ? first : 0; }

/* C leaves the order of the two calls open. GCC makes the last one first on x86. */
int evaluation_order(const uint8_t *byte) {
  int count = byte[0];
  return first_of(next(&count), next(&count));
}

/* This stands for a fault in one compiler's optimiser. */
int one_optimiser(const uint8_t *byte) { /* one_optimiser */
  int wrong_by = 0;
#ifndef __clang__
  wrong_by = __builtin_constant_p(wrong_by);
#endif
  return byte[0] + wrong_by;
}
