/* Linked right after the subject, so that the host can tell the subject's code from the runner's
 * and the C library's by address alone. Linkers keep cold code apart, so it has a mark too. */
#include "crash.h"

/* The bodies differ, or a linker could fold them into one. */
int crossrig_end_of_subject(void) { return 1; }

__attribute__((cold, section(".text.unlikely"))) int crossrig_end_of_cold_subject(void) {
  return 2;
}
