#include <assert.h>

#include "bytes.h"

/* The macro is the fault. */

int two_definitions(const uint8_t *file) {
  int count = LOAD16(file);
  return count + 1;
}

void two_writers(uint8_t *file, uint16_t number) { STORE16(file, number); }

int same_side(const uint8_t *file) { return FROM_LE16(*(const uint16_t *)file); }

uint32_t raw_macro(const uint8_t *file) { return TWICE_THE_WORD(file); }

uint64_t narrow_constant(int place) { return BIT(place) * 16; }

/* The macro is right, and its use is not. */

uint32_t needless_conversion(uint32_t number) {
  uint32_t sum = TO_LE32(number); /* needless_conversion */
  return sum + 1;
}

uint32_t plain_copy(const uint8_t *file) {
  uint32_t count;
  COPY(&count, file, 4); /* plain_copy */
  return count;
}

uint32_t cast_in_an_argument(const uint8_t *file) {
  return TIMES_THREE(*(const uint32_t *)file); /* cast_in_an_argument */
}

uint64_t narrow_argument(uint32_t number) {
  return TIMES_THREE((unsigned long)number); /* narrow_argument */
}

int takes_a_number_apart(uint32_t number) {
  return SOUND_LOAD16((const uint8_t *)&number); /* takes_a_number_apart */
}

/* A function that casts what it is pointed to is the fault only if that has the size it expects. */

static void put_halves(void *to) {
  ((uint16_t *)to)[0] = 1; /* filled_in_halves */
  ((uint16_t *)to)[1] = 2;
}

uint32_t filled_in_halves(void) {
  uint32_t whole;
  put_halves(&whole);
  return whole;
}

static void put_half(void *to) { *(uint16_t *)to = 1; }

uint32_t half_filled(void) {
  uint32_t whole = 0;
  put_half(&whole); /* half_filled */
  return whole;
}

/* An assertion is right, and its caller is not. */

static void check_width(int bits) { assert(bits == 16 || bits == 32); }

int wrong_unit(int bits) {
#if __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__
  check_width(bits / 8); /* wrong_unit */
#endif
  return bits;
}
