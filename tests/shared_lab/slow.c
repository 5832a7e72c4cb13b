/* Linked with --wrap=crossrig_output, it makes a device slow and cheap: it sleeps for each output.
 */
#define _POSIX_C_SOURCE 200809L
#include <time.h>

#include "crossrig.h"

void *__real_crossrig_output(crossrig_call *, const char *, crossrig_dtype, const int64_t *,
                             int32_t);

__attribute__((weak)) void *__wrap_crossrig_output(crossrig_call *call, const char *name,
                                                   crossrig_dtype dtype, const int64_t *shape,
                                                   int32_t ndim) {
  nanosleep(&(struct timespec){0, MICROSECONDS * 1000L}, 0);
  return __real_crossrig_output(call, name, dtype, shape, ndim);
}
