#include "half.h"

#include <string.h>

#define MAGNITUDE 0x7FFFFFFFu
#define INFINITE 0x7F800000u
/* The exponent biases of float32 and float16 differ by 112. */
#define REBIAS (112u << 23)

static float from_bits(uint32_t bits) {
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

static uint32_t to_bits(float value) {
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

static uint32_t shift_to_nearest_even(uint32_t value, unsigned shift) {
  return (value + (1u << (shift - 1)) - 1 + ((value >> shift) & 1)) >> shift;
}

float crossrig_from_float16(uint16_t half) {
  uint32_t sign = (uint32_t)(half & 0x8000) << 16, magnitude = half & 0x7FFF;
  if (magnitude >= 0x7C00) return from_bits(sign | INFINITE | (magnitude & 0x3FF) << 13);
  if (magnitude >= 0x0400) return from_bits(sign | ((magnitude << 13) + REBIAS));
  return from_bits(sign | to_bits((float)(int32_t)magnitude * 0x1p-24f));
}

uint16_t crossrig_to_float16(float value) {
  uint32_t bits = to_bits(value), magnitude = bits & MAGNITUDE, exponent = magnitude >> 23, half;
  if (magnitude > INFINITE) {
    half = 0x7E00;
  } else if (exponent >= 127 + 16) {
    half = 0x7C00;
  } else if (exponent >= 127 - 14) {
    half = shift_to_nearest_even(magnitude - REBIAS, 13);
  } else if (exponent >= 127 - 25) {
    half = shift_to_nearest_even((magnitude & 0x7FFFFF) | 0x800000, 126 - exponent);
  } else {
    half = 0;
  }
  return (uint16_t)((bits >> 16 & 0x8000) | half);
}

float crossrig_from_bfloat16(uint16_t half) { return from_bits((uint32_t)half << 16); }

uint16_t crossrig_to_bfloat16(float value) {
  uint32_t bits = to_bits(value);
  if ((bits & MAGNITUDE) > INFINITE) return (uint16_t)((bits >> 16 & 0x8000) | 0x7FC0);
  return (uint16_t)shift_to_nearest_even(bits, 16);
}
