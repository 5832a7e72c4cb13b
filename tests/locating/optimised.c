/* Each is right at -O0, and wrong with GCC at -O2. */
#include <stdint.h>

__attribute__((noinline, noclone)) uint32_t set_both(uint32_t *whole, uint16_t *half) {
  *whole = 0;
  *half = 0x0101;
  return *whole != 0;
}

uint32_t aliased(uint32_t x) {
  uint32_t whole = x;
  uint16_t *half = (uint16_t *)&whole; /* aliased */
  return set_both(&whole, half) + x % 2;
}

__attribute__((noinline)) static int twice(int x) { return (int)(2u * (unsigned)x); }

__attribute__((noinline)) int asks_the_optimiser(int x) { /* only_optimised */
  int three = 3;
  return __builtin_constant_p(three) + x % 2;
}

int only_optimised(int x) { return asks_the_optimiser(x) + twice(x) % 2; }
