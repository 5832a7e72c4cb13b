/* GGUF's quantised blocks. Only their float16 scales have a byte order.
 *
 * Every product here is exact in float32, so FMA and x87 precision cannot change a result. */
#include <string.h>

#include "parsing.h"

static float scale_at(const uint8_t *bytes, bool big_endian) {
  cursor in = {.at = bytes, .left = 2, .big_endian = big_endian};
  uint32_t half = (uint32_t)take_uint(&in, 2), exponent = half >> 10 & 31, fraction = half & 1023;
  float magnitude = (float)fraction * 0x1p-24f;
  if (exponent) {
    uint32_t bits = (exponent == 31 ? 255 : exponent + 112) << 23 | fraction << 13;
    memcpy(&magnitude, &bits, sizeof magnitude);
  }
  return half >> 15 ? -magnitude : magnitude;
}

/* An emulator converts an integer in software, which costs far more than looking it up. */
#define FOUR(n) n, n + 1, n + 2, n + 3
#define SIXTEEN(n) FOUR(n), FOUR(n + 4), FOUR(n + 8), FOUR(n + 12)
#define SIXTY_FOUR(n) SIXTEEN(n), SIXTEEN(n + 16), SIXTEEN(n + 32), SIXTEEN(n + 48)
static const float WHOLE[] = {SIXTY_FOUR(-128), SIXTY_FOUR(-64), SIXTY_FOUR(0), SIXTY_FOUR(64)};

static float as_float(int small) { return WHOLE[small + 128]; }
static float signed_byte(uint8_t byte) { return as_float((byte ^ 0x80) - 0x80); }

/* A scale, then 16 bytes: their low nibbles are values 0 to 15, and their high ones the rest. */
static void q4_0(const uint8_t *block, bool big_endian, float *out) {
  float scale = scale_at(block, big_endian);
  for (int i = 0; i < 32; i++) {
    out[i] = scale * as_float((block[2 + i % 16] >> i / 16 * 4 & 15) - 8);
  }
}

static void q8_0(const uint8_t *block, bool big_endian, float *out) {
  float scale = scale_at(block, big_endian);
  for (int i = 0; i < 32; i++) out[i] = scale * signed_byte(block[2 + i]);
}

/* Eight 6-bit numbers lie in four bytes of their own and one nibble of each of four shared ones. */
static float six_bits(const uint8_t *own, const uint8_t *shared, int shift, int index) {
  if (index < 4) return as_float(own[index] & 63);
  return as_float(own[index - 4] >> 6 << 4 | (shared[index - 4] >> shift & 15));
}

/* Two scales, 12 bytes with a step and a floor for each group of 32 values, then the nibbles. */
static void q4_k(const uint8_t *block, bool big_endian, float *out) {
  float step_scale = scale_at(block, big_endian), floor_scale = scale_at(block + 2, big_endian);
  for (int group = 0; group < 8; group++) {
    float step = step_scale * six_bits(block + 4, block + 12, 0, group);
    float floor = floor_scale * six_bits(block + 8, block + 12, 4, group);
    const uint8_t *nibbles = block + 16 + group / 2 * 32;
    float levels[16]; /* Half the arithmetic, which an emulator does in software. */
    for (int level = 0; level < 16; level++) levels[level] = step * as_float(level) - floor;
    for (int i = 0; i < 32; i++) *out++ = levels[nibbles[i] >> group % 2 * 4 & 15];
  }
}

/* The values' low four bits, their high two, a step for each 16 values, then the scale. */
static void q6_k(const uint8_t *block, bool big_endian, float *out) {
  float scale = scale_at(block + 208, big_endian);
  float step = 0;
  for (int i = 0; i < 256; i++) {
    int half = i / 128, within = i % 128;
    if (i % 16 == 0) step = scale * signed_byte(block[192 + i / 16]);
    int low = block[half * 64 + within % 64] >> within / 64 * 4 & 15;
    int high = block[128 + half * 32 + within % 32] >> within / 32 * 2 & 3;
    out[i] = step * as_float((high << 4 | low) - 32);
  }
}

const crossrig_quant crossrig_q4_0 = {32, 18, q4_0};
const crossrig_quant crossrig_q8_0 = {32, 34, q8_0};
const crossrig_quant crossrig_q4_k = {256, 144, q4_k};
const crossrig_quant crossrig_q6_k = {256, 210, q6_k};
