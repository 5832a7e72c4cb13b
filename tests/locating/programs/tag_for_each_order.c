/* A tag is meant to differ by byte order. The fault is the size that follows it. */
#include <stdint.h>
#include <string.h>

#if __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__
#define TAG(bytes) ((bytes)[0] << 8 | (bytes)[1])
#define DATA 0x6461
#else
#define TAG(bytes) ((bytes)[1] << 8 | (bytes)[0])
#define DATA 0x6164
#endif

int main(void) {
  const uint8_t chunk[4] = {'d', 'a', 4, 0};
  uint16_t tag = TAG(chunk), size;
  memcpy(&size, chunk + 2, 2); /* fault */
  int sum = tag + size;
  return sum != DATA + 4;
}
