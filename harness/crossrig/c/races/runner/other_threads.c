/* Tells whether a second thread has run any of the subject's code. If none has, as where threads
 * start only above some size, a clean run under the sanitizer proves nothing. */
#include <stddef.h>
#include <stdint.h>

#include "crossrig.h"

void __real___tsan_func_entry(void *caller);

static __thread int is_runners_thread;
static volatile uint8_t other_has_run;

__attribute__((constructor(101))) static void mark_runners_thread(void) { is_runners_thread = 1; }

/* The linker's --wrap sends the start of each instrumented function here. */
void __wrap___tsan_func_entry(void *caller) {
  if (!is_runners_thread && !other_has_run) other_has_run = 1;
  __real___tsan_func_entry(caller);
}

/* The answer is of the time since it was last called. */
static crossrig_status other_threads(crossrig_call *call, const crossrig_tensor *inputs,
                                     int32_t count) {
  (void)inputs, (void)count;
  int64_t one = 1;
  uint8_t *output = crossrig_output(call, NULL, (crossrig_dtype){CROSSRIG_UINT, 8, 1}, &one, 1);
  if (!output) return crossrig_error(call, "no memory for the answer");
  *output = other_has_run;
  other_has_run = 0;
  return CROSSRIG_OK;
}
CROSSRIG_EXPORT("crossrig.other_threads", other_threads)
