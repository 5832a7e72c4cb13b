/* float16 and bfloat16, held as their bit patterns. No target needs hardware for either. */
#ifndef CROSSRIG_HALF_H
#define CROSSRIG_HALF_H

#include <stdint.h>

/* Widening is exact. Narrowing rounds to nearest, ties to even, and keeps a NaN a NaN. */
float crossrig_from_float16(uint16_t half);
uint16_t crossrig_to_float16(float value);
float crossrig_from_bfloat16(uint16_t half);
uint16_t crossrig_to_bfloat16(float value);

#endif
