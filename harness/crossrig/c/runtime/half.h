/* float16 and bfloat16, held as their bit patterns. No target needs hardware for either.
 *
 * Widening is exact. Narrowing rounds to nearest, ties to even, and keeps a NaN a NaN. All are
 * inline, since a call for each element costs an emulator more than the conversion does. */
#ifndef CROSSRIG_HALF_H
#define CROSSRIG_HALF_H

#include <stdint.h>
#include <string.h>

#define CROSSRIG_MAGNITUDE 0x7FFFFFFFu
#define CROSSRIG_INFINITE 0x7F800000u
/* The exponent biases of float32 and float16 differ by 112. */
#define CROSSRIG_REBIAS (112u << 23)

static inline float crossrig_float_of_bits(uint32_t bits) {
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

static inline uint32_t crossrig_bits_of_float(float value) {
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

static inline uint32_t crossrig_shift_to_nearest_even(uint32_t value, unsigned shift) {
  return (value + (1u << (shift - 1)) - 1 + ((value >> shift) & 1)) >> shift;
}

static inline float crossrig_from_float16(uint16_t half) {
  uint32_t sign = (uint32_t)(half & 0x8000) << 16, magnitude = half & 0x7FFF;
  if (magnitude >= 0x7C00)
    return crossrig_float_of_bits(sign | CROSSRIG_INFINITE | (magnitude & 0x3FF) << 13);
  if (magnitude >= 0x0400)
    return crossrig_float_of_bits(sign | ((magnitude << 13) + CROSSRIG_REBIAS));
  return crossrig_float_of_bits(sign |
                                crossrig_bits_of_float((float)(int32_t)magnitude * 0x1p-24f));
}

static inline uint16_t crossrig_to_float16(float value) {
  uint32_t bits = crossrig_bits_of_float(value), magnitude = bits & CROSSRIG_MAGNITUDE,
           exponent = magnitude >> 23, half;
  if (magnitude > CROSSRIG_INFINITE) {
    half = 0x7E00;
  } else if (exponent >= 127 + 16) {
    half = 0x7C00;
  } else if (exponent >= 127 - 14) {
    half = crossrig_shift_to_nearest_even(magnitude - CROSSRIG_REBIAS, 13);
  } else if (exponent >= 127 - 25) {
    half = crossrig_shift_to_nearest_even((magnitude & 0x7FFFFF) | 0x800000, 126 - exponent);
  } else {
    half = 0;
  }
  return (uint16_t)((bits >> 16 & 0x8000) | half);
}

static inline float crossrig_from_bfloat16(uint16_t half) {
  return crossrig_float_of_bits((uint32_t)half << 16);
}

static inline uint16_t crossrig_to_bfloat16(float value) {
  uint32_t bits = crossrig_bits_of_float(value);
  if ((bits & CROSSRIG_MAGNITUDE) > CROSSRIG_INFINITE)
    return (uint16_t)((bits >> 16 & 0x8000) | 0x7FC0);
  return (uint16_t)crossrig_shift_to_nearest_even(bits, 16);
}

#endif
