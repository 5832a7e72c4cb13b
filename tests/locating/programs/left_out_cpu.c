#include <stdint.h>

#if defined(__x86_64__) || defined(__i386__) /* fault */
#define HOST_LITTLE_ENDIAN
#endif

#ifdef HOST_LITTLE_ENDIAN
#define HIGH_HALF(number) (((const uint8_t *)&(number))[1])
#else
#define HIGH_HALF(number) (((const uint8_t *)&(number))[0])
#endif

int main(void) {
  uint16_t number = 0x0102;
  return HIGH_HALF(number) != 1;
}
