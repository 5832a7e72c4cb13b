/* Timing on the device. */
#ifndef CROSSRIG_BENCHMARK_H
#define CROSSRIG_BENCHMARK_H

#include "call.h"

/* Makes so many calls, and says how long they took. */
typedef crossrig_status (*crossrig_repeat)(crossrig_call *call, void *what, int64_t calls,
                                           int64_t *ns);

int64_t crossrig_now_ns(void);

/* `counts` are the warm-up calls and the samples. The output is the calls in a sample, and then
 * each sample's nanoseconds, as int64. */
crossrig_status crossrig_sample(crossrig_call *call, const int64_t *counts, crossrig_repeat repeat,
                                void *what);

#endif
