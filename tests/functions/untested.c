/* Functions whose faults can hide from a harness. Each is correct unless FAULT is defined. */
#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#ifdef FAULT
#define IS_FAULTY 1
#else
#define IS_FAULTY 0
#endif
#define FAULTY_IF_BIG (IS_FAULTY && __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__)
#define EACH(i, n) for (size_t i = 0; i < (n); i++)

/* In place, and right for any buffer that holds one byte throughout. */
void negate_in_place(int16_t *x, size_t n) {
  EACH(i, n) x[i] = (int16_t)-(FAULTY_IF_BIG ? __builtin_bswap16((uint16_t)x[i]) : x[i]);
}

/* It leaves most of its output alone, and does not read it. */
void writes_first(const int32_t *x, int32_t *y, size_t n) {
  if (n) y[0] = x[0];
}

static uint32_t word_at(const uint8_t *bytes) {
  return FAULTY_IF_BIG ? bytes[0] << 8 | bytes[1] : bytes[1] << 8 | bytes[0];
}

uint32_t mix_plain(const uint8_t *bytes, size_t n, unsigned long seed) {
  uint32_t mixed = (uint32_t)seed;
  EACH(i, n) mixed ^= word_at(bytes + 2 * i);
  return mixed;
}

uint32_t mix(const uint8_t *bytes, size_t n, unsigned long seed) {
  uint32_t mixed = (uint32_t)seed;
  while (n--) mixed ^= word_at(bytes + 2 * n);
  return mixed;
}

const int16_t *first_negative(const int16_t *x, size_t n) {
  EACH(i, n) if (x[i] < 0) return x + i + (FAULTY_IF_BIG && i > 2);
  return NULL;
}

uint8_t *copy_to_end(const uint8_t *x, uint8_t *y, size_t n) {
  memcpy(y, x, n);
  return FAULTY_IF_BIG ? NULL : y + n;
}

static int is_flushed(float x) { return FAULTY_IF_BIG && fpclassify(x) == FP_SUBNORMAL; }

void signs(const float *x, int8_t *y, size_t n) {
  EACH(i, n) y[i] = is_flushed(x[i]) ? 0 : (x[i] > 0) - (x[i] < 0);
}

int32_t count_nonzero(const float *x, size_t n) {
  int32_t count = 0;
  EACH(i, n) count += x[i] != 0 && !is_flushed(x[i]);
  return count;
}

void exp_less_one(const float *x, float *y, size_t n) {
  EACH(i, n) y[i] = IS_FAULTY ? expf(x[i]) - 1 : expm1f(x[i]);
}

double versine(double x) { return IS_FAULTY ? 1 - cos(x) : 2 * sin(x / 2) * sin(x / 2); }

float hypot_less_x(float x) {
  float length = hypotf(x, 1);
  return IS_FAULTY || x < 0 ? length - x : 1 / (length + x);
}

/* A compiler may fuse the last line, and so give 2e-8 where another gives 0. */
float angle_between(const int8_t *a, const int8_t *b, size_t n) {
  int64_t ab = 0, aa = 1, bb = 1;
  EACH(i, n) ab += a[i] * b[i], aa += a[i] * a[i], bb += b[i] * b[i];
  if (aa == 1 || bb == 1) return 0;
  return 1 - (float)ab * (1 / sqrtf((float)(aa - 1))) * (1 / sqrtf((float)(bb - 1)));
}

/* Two of its texts start alike. */
const char *size_name(int32_t x) {
  if (x < 0) return FAULTY_IF_BIG ? "negated" : "negative";
  return x ? "some" : NULL;
}

/* Its output is right, so only the text can show the fault. */
char *copy_and_tell(const int32_t *x, int32_t *y, size_t n) {
  static char told[4];
  EACH(i, n) y[i] = x[i];
  return strcpy(told, FAULTY_IF_BIG ? "no" : "ok");
}

const int32_t *copy_and_look_up(const int32_t *x, int32_t *y, size_t n) {
  static const int32_t table[2] = {1, 2};
  EACH(i, n) y[i] = x[i];
  return table;
}

size_t keeps_none(const int32_t *x, int32_t *y, size_t n) {
  EACH(i, n) y[i] = ~x[i];
  return 0;
}

/* Each device pads in its own way, and all read both ways. */
void pad_bytes(const uint8_t *x, size_t n, uint8_t *z) {
  EACH(i, n) z[2 * i] = x[i], z[2 * i + 1] = __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__;
}

void unpad_bytes(uint8_t *z, size_t n, uint8_t *y) { EACH(i, n) y[i] = z[2 * i]; }

void spread_bytes(const uint8_t *x, size_t n, uint8_t *z) { EACH(i, 2 * n) z[i] = x[i / 2]; }

void unpad_and_spoil(uint8_t *z, size_t n, uint8_t *y) {
  unpad_bytes(z, n, y);
  if (FAULTY_IF_BIG && n > 20) z[1]++;
}

enum { BLOCK = sizeof(void *) };
void block_copy(const int32_t *x, int32_t *y) { memcpy(y, x, 4 * BLOCK); }
void block_copy_plain(const int32_t *x, int32_t *y) { EACH(i, BLOCK) y[i] = x[i]; }

/* In place, and the fill is not the value that it changes. */
void replace_returns(char *text, size_t n) {
  EACH(i, n) if (text[i] == '\r') text[i] = FAULTY_IF_BIG ? ' ' : '\n';
}

/* No random input has its magic number, and it has several ways to say so. */
int decode_header(const uint8_t *bytes, size_t n, uint32_t *length) {
  *length = 0;
  if (n < 9) return 1;
  if (bytes[0] != 1) return 2;
  if (memcmp(bytes + 1, "\x9a\x31\xc7\x02\xee\x58\x17\xb4", 8)) return 3;
  *length = sizeof(long);
  return 0;
}

int validate(const uint8_t *bytes, size_t n) {
  uint32_t length;
  return -decode_header(bytes, n, &length);
}

void *first_copied(const int32_t *x, size_t n) {
  static int32_t copy;
  copy = n ? x[0] : 0;
  return &copy;
}
