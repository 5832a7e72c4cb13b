/* Lets the host ask whether a second thread has run any of the subject's code. */
#include <stddef.h>
#include <stdint.h>

#include "../races.h"
#include "crossrig.h"

/* The answer is of the time since it was last called. */
static crossrig_status other_threads(crossrig_call *call, const crossrig_tensor *inputs,
                                     int32_t count) {
  (void)inputs, (void)count;
  int64_t one = 1;
  uint8_t *output = crossrig_output(call, NULL, (crossrig_dtype){CROSSRIG_UINT, 8, 1}, &one, 1);
  if (!output) return crossrig_error(call, "no memory for the answer");
  *output = crossrig_other_thread_has_run;
  crossrig_other_thread_has_run = 0;
  return CROSSRIG_OK;
}
CROSSRIG_EXPORT("crossrig.other_threads", other_threads)
