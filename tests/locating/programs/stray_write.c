/* With a signed char, the index is negative and the write lands on the field before the table. */
#include <stdint.h>

struct counts {
  uint8_t guard[128], seen[256];
};

static void note(struct counts *counts, char letter) { counts->seen[letter] = 1; /* fault */ }

int main(void) {
  static struct counts counts;
  note(&counts, (char)0x80);
  return counts.guard[0];
}
