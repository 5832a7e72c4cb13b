/* Linked with --wrap=crossrig_output. The first runner to reach its 100th output makes the file
 * GATE and waits there, so that a test can strike in the middle of a run. */
#define _POSIX_C_SOURCE 200809L
#include <crossrig.h>
#include <fcntl.h>
#include <unistd.h>

void *__real_crossrig_output(crossrig_call *, const char *, crossrig_dtype, const int64_t *,
                             int32_t);

void *__wrap_crossrig_output(crossrig_call *call, const char *name, crossrig_dtype dtype,
                             const int64_t *shape, int32_t ndim) {
  static int outputs;
  if (++outputs == 100 && open(GATE, O_WRONLY | O_CREAT | O_EXCL, 0600) >= 0) pause();
  return __real_crossrig_output(call, name, dtype, shape, ndim);
}
