/* crossrig.benchmark(name, [warm-up calls, samples], arguments...) times another export. */
#define _POSIX_C_SOURCE 200809L
#include "benchmark.h"

#include <time.h>

enum { SHORTEST_SAMPLE_NS = 1000000, MOST_CALLS = 1 << 24 };

int64_t crossrig_now_ns(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

crossrig_status crossrig_sample(crossrig_call *call, const int64_t *counts, crossrig_repeat repeat,
                                void *what) {
  int64_t length = counts[1] + 1, calls = 1, ns = 0;
  crossrig_hide_outputs(call, call->outputs.count);
  int64_t *result = crossrig_output(call, NULL, (crossrig_dtype){CROSSRIG_INT, 64, 1}, &length, 1);
  if (!result) return crossrig_error(call, "too many samples");
  call->unpoisoned = true;
  crossrig_status status = repeat(call, what, counts[0], &ns);
  /* Enough calls to a sample that the clock's own cost and grain do not show. */
  while (status == CROSSRIG_OK && (status = repeat(call, what, calls, &ns)) == CROSSRIG_OK &&
         ns < SHORTEST_SAMPLE_NS && calls < MOST_CALLS) {
    calls *= 2;
  }
  result[0] = calls;
  for (int64_t i = 1; i < length && status == CROSSRIG_OK; i++) {
    status = repeat(call, what, calls, &result[i]);
  }
  return status;
}

static crossrig_status repeat_export(crossrig_call *call, void *what, int64_t calls, int64_t *ns) {
  crossrig_function function = *(crossrig_function *)what;
  int32_t kept = call->outputs.count;
  int64_t start = crossrig_now_ns();
  for (; calls > 0; calls--) {
    crossrig_status status = crossrig_forward(call, function, 2);
    if (status != CROSSRIG_OK || call->refused) return status;
    crossrig_call_drop_outputs(call, kept);
  }
  *ns = crossrig_now_ns() - start;
  return CROSSRIG_OK;
}

static crossrig_status benchmark(crossrig_call *call, const crossrig_tensor *inputs,
                                 int32_t count) {
  if (count < 2 || call->inputs.slots[1].buffer.size != 2 * sizeof(int64_t)) {
    return crossrig_error(call, "expected a name and two counts");
  }
  crossrig_function function = crossrig_find(inputs[0].data, call->inputs.slots[0].buffer.size);
  if (!function) return crossrig_error(call, "no such export");
  return crossrig_sample(call, inputs[1].data, repeat_export, &function);
}

CROSSRIG_EXPORT("crossrig.benchmark", benchmark)
