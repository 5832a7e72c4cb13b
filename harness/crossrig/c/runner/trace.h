/* Where a signal struck, and which calls led there. */
#ifndef CROSSRIG_TRACE_H
#define CROSSRIG_TRACE_H

#include <stdint.h>

enum { CROSSRIG_TRACE_DEPTH = 48 };

/* Return addresses, innermost first. */
typedef struct {
  volatile int count;
  uintptr_t addresses[CROSSRIG_TRACE_DEPTH];
} crossrig_trace;

/* `link` is 0 on a CPU with no link register. */
typedef struct {
  uintptr_t counter, stack, link;
} crossrig_registers;

/* `context` is a signal handler's third argument. */
crossrig_registers crossrig_registers_of(const void *context);

/* Each of these may fault on a damaged stack. What it found until then stays valid. */

/* Exact, but it ends at the first function with no unwind table. */
void crossrig_unwind(crossrig_trace *trace);

/* The words from `stack` to `top` that point into the code below `end`. Some are left-overs. */
void crossrig_scan_stack(crossrig_trace *trace, uintptr_t stack, uintptr_t top, uintptr_t end);

#endif
