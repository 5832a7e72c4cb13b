/* A weights file of one's own: a 32-bit count, and then that many floats, all little-endian.
 *
 * Built with -DHOST_ORDER, it copies the floats as the CPU holds them. Every CPU then still reads
 * its own files, so no test on one machine can see the bug. */
#include "weights.h"

#include <string.h>

static void put_u32(uint8_t *to, uint32_t value) {
  for (int i = 0; i < 4; i++) to[i] = (uint8_t)(value >> 8 * i);
}

static uint32_t get_u32(const uint8_t *from) {
  uint32_t value = 0;
  for (int i = 0; i < 4; i++) value |= (uint32_t)from[i] << 8 * i;
  return value;
}

static void copy_floats(void *to, const void *from, int64_t count) {
#ifdef HOST_ORDER
  memcpy(to, from, 4 * (size_t)count);
#else
  /* This swaps on a big-endian CPU alone, and so serves in both directions. */
  for (int64_t i = 0; i < count; i++) {
    uint32_t word = get_u32((const uint8_t *)from + 4 * i);
    memcpy((uint8_t *)to + 4 * i, &word, 4);
  }
#endif
}

int64_t weights_file_size(int64_t count) { return 4 + 4 * count; }

void weights_write(uint8_t *file, const float *values, int64_t count) {
  put_u32(file, (uint32_t)count);
  copy_floats(file + 4, values, count);
}

int64_t weights_count(const uint8_t *file, int64_t size) {
  return size >= 4 && size == weights_file_size(get_u32(file)) ? (int64_t)get_u32(file) : -1;
}

void weights_read(const uint8_t *file, float *values) {
  copy_floats(values, file + 4, get_u32(file));
}
