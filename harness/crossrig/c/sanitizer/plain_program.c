/* Takes the runner's place for handlers.c, in a program that has its own main. */
#include <stdio.h>
#include <stdlib.h>

#include "../runner/crash.h"

void crossrig_trap_undefined(const char *text, void *caller) {
  (void)caller;
  fprintf(stderr, "undefined behaviour: %s\n", text);
  abort();
}
