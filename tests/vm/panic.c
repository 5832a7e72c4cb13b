/* Linked with --wrap=crossrig_output, it crashes the kernel at a runner's 8th output, if the file
 * /tmp/armed is there. A reset removes that file. It does nothing outside a virtual machine. */
#define _POSIX_C_SOURCE 200809L
#include <fcntl.h>
#include <string.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "crossrig.h"

static int in_the_guest(void) {
  struct utsname system;
  /* qemu-user shows a foreign machine too, but the host's name and files. */
  return uname(&system) == 0 && strcmp(system.machine, HOST_MACHINE) != 0 &&
         strcmp(system.nodename, "crossrig-vm") == 0 && access("/etc/crossrig-vm", F_OK) == 0;
}

void *__real_crossrig_output(crossrig_call *, const char *, crossrig_dtype, const int64_t *,
                             int32_t);

__attribute__((weak)) void *__wrap_crossrig_output(crossrig_call *call, const char *name,
                                                   crossrig_dtype dtype, const int64_t *shape,
                                                   int32_t ndim) {
  static int outputs;
  if (++outputs == 8 && in_the_guest() && access("/tmp/armed", F_OK) == 0) {
    if (write(open("/proc/sysrq-trigger", O_WRONLY), "c", 1) != 1) _exit(1);
  }
  return __real_crossrig_output(call, name, dtype, shape, ndim);
}
