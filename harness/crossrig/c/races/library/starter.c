/* Notes that a program is able to start threads, whether or not it comes to that.
 *
 * This is compiled once for each function that starts one, as a member of a static library. The
 * linker's --wrap takes that member only into a program whose code names the function. None of
 * them has more than four arguments, and all of those travel in integer registers. */
#include "../races.h"

#define JOINED(prefix, name) prefix##name
#define NAMED(prefix, name) JOINED(prefix, name)

long NAMED(__real_, STARTER)(long, long, long, long);

long NAMED(__wrap_, STARTER)(long first, long second, long third, long fourth) {
  return NAMED(__real_, STARTER)(first, second, third, fourth);
}

__attribute__((constructor)) static void note_the_starter(void) {
  crossrig_note(CAN_START_THREADS);
}
