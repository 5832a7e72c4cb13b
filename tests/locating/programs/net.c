/* An address is kept in network order, and one use of it lacks ntohl(). */
#include <string.h>

void parse(unsigned *address) {
  const unsigned char parts[4] = {10, 0, 0, 1};
  memcpy(address, parts, 4);
}

void allow(const unsigned *address, int *is_allowed) { *is_allowed = *address >> 24 == 10; }
