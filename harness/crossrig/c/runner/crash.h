/* Tells the host why the runner died. */
#ifndef CROSSRIG_CRASH_H
#define CROSSRIG_CRASH_H

#include "call.h"

void crossrig_catch_crashes(void);

/* The call that the subject is running, or NULL while the runner's own code is. */
void crossrig_blame(crossrig_call *call);

/* Ends the runner with SIGTRAP. `what` is one line, and `caller` a return address. */
__attribute__((noreturn)) void crossrig_trap_undefined(const char *what, void *caller);

/* For a subject whose code is not the artifact's: writes where it was, for crashes.py. */
extern void (*crossrig_locate_crash)(char *text, size_t room);

int crossrig_end_of_subject(void);
int crossrig_end_of_cold_subject(void);

#endif
