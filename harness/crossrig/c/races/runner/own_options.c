/* Starts the runner again without the TSAN_OPTIONS that it inherited, which could hide any race.
 *
 * The sanitizer has read them before any code of the program's runs. */
#define _GNU_SOURCE
#include <stdlib.h>
#include <unistd.h>

__attribute__((constructor(101))) static void drop_inherited_options(int count, char **arguments) {
  (void)count;
  if (!getenv("TSAN_OPTIONS")) return;
  unsetenv("TSAN_OPTIONS");
  execv("/proc/self/exe", arguments);
  abort();
}
