/* What handlers.c calls in a project's own programs, which have no runner. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../runner/crash.h"

/* Tabs part the kind, the details and the place. */
void crossrig_trap_undefined(const char *text, void *caller) {
  const char *details = strchr(text, '\t') + 1, *place = strrchr(text, '\t') + 1;
  int details_size = (int)(place - details - 1);
  (void)caller;
  fflush(stdout);
  fprintf(stderr, "%s: runtime error: %.*s%s%.*s\n", place, (int)(details - text - 1), text,
          details_size ? ": " : "", details_size, details);
  abort();
}
