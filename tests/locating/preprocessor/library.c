/* A comment marks each line that a finding must name. */
#include "bytes.h"

/* The macro is the fault. */

int two_definitions(const uint8_t *file) {
  int count = LOAD16(file);
  return count + 1;
}

void two_writers(uint8_t *file, uint16_t number) { STORE16(file, number); }

uint32_t broken_swap(const uint8_t *file) {
  uint32_t word;
  memcpy(&word, file, 4);
  return FROM_LE32(word);
}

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
