/* Each function differs between CPUs or builds. A comment marks the line that a finding must name.
 */
#include <stddef.h>
#include <stdint.h>
#include <string.h>

static int is_big_endian(void) {
  uint16_t one = 1;
  return *(uint8_t *)&one == 0;
}

static uint32_t little_endian_word(const uint8_t *bytes) {
  uint32_t word;
  memcpy(&word, bytes, 4);
  return is_big_endian() ? __builtin_bswap32(word) : word;
}

/* The correct swap differs first, and then agrees. */
uint32_t after_a_correct_swap(const uint8_t *file) {
  uint32_t total = little_endian_word(file);
  uint16_t count;
  memcpy(&count, file + 4, 2); /* after_a_correct_swap */
  return total + count;
}

uint32_t plain_char(const char *text, size_t n) {
  uint32_t hash = 7;
  for (size_t i = 0; i < n; i++) {
    hash *= 31;
    hash += (uint32_t)text[i]; /* plain_char */
  }
  return hash ^ hash >> 5;
}

int64_t narrow_long(int64_t size) {
  size_t harmless = sizeof(void *) * 3;
  long kept = (long)(size / 2); /* narrow_long */
  return harmless ? kept : 0;
}

struct flags {
  uint8_t low : 3, high : 5;
};

int bit_fields(const uint8_t *byte) {
  const struct flags *flags = (const struct flags *)byte;
  int low = flags->low; /* bit_fields */
  return low + 1;
}

/* A loop runs longer, so the wrong value has no partner in the other run. */
uint32_t through_a_branch(const uint8_t *file) {
  uint32_t turns = 0;
  uint16_t count;
  memcpy(&count, file, 2); /* through_a_branch */
  for (unsigned i = 0; i < count % 7u; i++) turns++;
  return turns;
}

uint32_t own_code(const uint8_t *file) {
  uint32_t word = little_endian_word(file);
#if __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__
  word = word >> 1; /* own_code */
#endif
  return word;
}

void save(const float *x, uint8_t *file) { memcpy(file, x, 4); }
void load(const uint8_t *file, float *y) { memcpy(y, file, 4); /* load */ }

uint8_t float_cast(const uint8_t *byte) {
  float below_zero = -1.0f - byte[0];
  return (uint8_t)below_zero; /* float_cast */
}
