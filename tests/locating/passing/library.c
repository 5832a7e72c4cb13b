/* A comment marks each line that a finding must name. */
#include <assert.h>
#include <stdint.h>
#include <string.h>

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

/* A copy of any length still knows the type of its own variable, or of its own table. */

static uint32_t last_bytes(const char *text, size_t size) {
  uint32_t word = 0;
  memcpy(&word, text, size); /* short_tail */
  return word + 1;
}

uint32_t short_tail(const char *text) { return last_bytes(text, 3); }

void from_a_table(char *text, int at) {
  static const uint16_t pairs[2] = {0x3030, 0x3130};
  memcpy(text, &pairs[at], 2); /* from_a_table */
}

/* What a function does shows that it is a swap, and whether it is a sound one. */

static uint32_t turned(uint32_t word) { return word << 16 | word >> 16; /* unnamed_swap */ }

static uint16_t turned_half(uint16_t half) { return (uint16_t)(half << 8 | half >> 8); }

uint32_t unnamed_swap(const char *file) {
  uint32_t word;
  memcpy(&word, file, 4);
#if __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__
  word = turned(word);
#endif
  return word;
}

uint32_t narrow_swap(const char *file) {
  uint32_t word;
  memcpy(&word, file, 4);
#if __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__
  word = turned_half((uint16_t)word); /* narrow_swap */
#endif
  return word;
}

/* An assertion is right, and its caller is not. */

static void check_width(int bits) { assert(bits == 16 || bits == 32); }

int wrong_unit(int bits) {
#if __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__
  check_width(bits / 8); /* wrong_unit */
#endif
  return bits;
}

/* Each CPU passes these in a way of its own, which is no fault. */

typedef union {
  int64_t whole;
  int32_t small;
} number;

static int32_t small_of(number given) { return given.small; /* union_argument */ }

int32_t union_argument(int64_t whole) {
  number made;
  made.whole = whole;
  return small_of(made);
}

static number number_of(int64_t whole) {
  number made;
  made.whole = whole;
  return made;
}

int32_t union_result(int64_t whole) {
  number made = number_of(whole);
  return made.small; /* union_result */
}

typedef struct {
  uint8_t red, green, blue, alpha;
} pixel;

static uint32_t packed(pixel given) {
  union {
    pixel parts;
    uint32_t whole;
  } both;
  both.parts = given;
  return both.whole; /* struct_argument */
}

uint32_t struct_argument(uint8_t red) {
  pixel made = {red, 2, 3, 4};
  return packed(made);
}

/* A field needs a sign that its type does not promise. */

typedef struct {
  char step; /* field_of_char */
  int start;
} move;

static int end_of(const move *given) { return given->start + given->step; }

int field_of_char(uint8_t step) {
  move made = {(char)step, 16};
  return end_of(&made);
}
