/* Tells the host why the runner died. */
#ifndef CROSSRIG_CRASH_H
#define CROSSRIG_CRASH_H

#include "call.h"

void crossrig_catch_crashes(void);

/* The call that the subject is running, or NULL while the runner's own code is. */
void crossrig_blame(crossrig_call *call);

#endif
