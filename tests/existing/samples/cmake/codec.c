#include <stdint.h>
#include <string.h>

/* The bug: the format is little-endian, and this reads the CPU's own order. */
uint32_t read_length(const unsigned char *header) {
  uint32_t length;
  memcpy(&length, header, sizeof length);
  return length;
}
