/* Of two macros in one statement, the one that has the same definition in both builds is wrong. */
#include <stdint.h>
#include <string.h>

#define ENDIAN_LITTLE (__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__)

#if ENDIAN_LITTLE
#define LOW_BYTE(number) (((uint8_t *)&(number))[0])
#else
#define LOW_BYTE(number) (((uint8_t *)&(number))[1])
#endif

#ifdef ENDIAN_LITTLE /* fault */
#define TO_BIG(number) __builtin_bswap16(number)
#else
#define TO_BIG(number) (number)
#endif

#define PACK(out, number)              \
  do {                                 \
    uint16_t ordered = TO_BIG(number); \
    memcpy(out, &ordered, 2);          \
    (out)[2] = LOW_BYTE(number);       \
  } while (0)

int main(void) {
  uint16_t number = 0x0102;
  uint8_t out[3];
  PACK(out, number);
  return memcmp(out, "\1\2\2", 3) != 0;
}
