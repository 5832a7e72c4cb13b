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
  uint8_t low : 3, high : 5; /* bit_fields */
};

int bit_fields(const uint8_t *byte) {
  const struct flags *flags = (const struct flags *)byte;
  int low = flags->low;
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

/* The hash differs between byte orders, and that is harmless. The count is not. */
uint32_t past_a_harmless_hash(const uint8_t *file) {
  uint8_t table[8] = {0};
  uint32_t hash;
  uint16_t count;
  memcpy(&hash, file, 4);
  memcpy(&count, file + 4, 2); /* past_a_harmless_hash */
  table[hash % 8] = (uint8_t)count;
  return table[hash % 8];
}

/* To mend either read alone is not enough. */
uint32_t two_faults(const uint8_t *file) {
  static const uint8_t header[4] = {1, 2, 3, 4};
  uint16_t width, height;
  memcpy(&width, header, 2); /* two_faults */
  memcpy(&height, header + 2, 2);
  return (uint32_t)width * height + file[0];
}

static void read_bytes(void *to, const uint8_t *from, size_t size) { memcpy(to, from, size); }

struct header {
  uint16_t count;
};

static void read_header(struct header *header, const uint8_t *file) {
  read_bytes(&header->count, file, 2); /* through_a_helper */
}

uint32_t through_a_helper(const uint8_t *file) {
  struct header header;
  read_header(&header, file);
  return header.count;
}

/* The flag is meant to differ, and either run fails with the other's. The fault is the shift. */
static uint16_t swapped_if(uint16_t word, int must_swap) {
  return must_swap ? (uint16_t)(word >> 8 | word << 7) : word; /* behind_a_switch */
}

uint32_t behind_a_switch(const uint8_t *file) {
  static const uint8_t header[3] = {0, 1, 2};
  int must_swap = header[file == NULL] != (__BYTE_ORDER__ == __ORDER_BIG_ENDIAN__);
  uint16_t word;
  memcpy(&word, header + 1, 2);
  return swapped_if(word, must_swap) + file[0];
}

/* The fault is a constant, which no statement makes. */
uint32_t only_a_switch(const uint8_t *file) {
  static const uint8_t surplus[1] = {__BYTE_ORDER__ == __ORDER_BIG_ENDIAN__};
  static const uint8_t header[3] = {0, 1, 2};
  int must_swap = header[file == NULL] != (__BYTE_ORDER__ == __ORDER_BIG_ENDIAN__);
  return header[must_swap] + surplus[0] + file[0];
}
