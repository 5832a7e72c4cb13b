/* What the runner's own files share. Subjects use crossrig.h alone.
 *
 * A file in this folder can add a built-in: an export whose name starts with "crossrig.".
 * Every artifact has those, and they do not count among the subject's exports. */
#ifndef CROSSRIG_RUNNER_H
#define CROSSRIG_RUNNER_H

#include <stddef.h>

#include "crossrig.h"

/* The function exported under a name that need not end in NUL, or NULL. */
crossrig_function crossrig_find(const char *name, size_t length);

/* The outputs that have been added so far, for a built-in that wraps another export. */
int32_t crossrig_output_count(const crossrig_call *call);
const crossrig_tensor *crossrig_output_at(const crossrig_call *call, int32_t index);
const char *crossrig_output_name(const crossrig_call *call, int32_t index); /* or NULL */

/* Leaves the first `count` outputs out of the reply. They stay readable and guarded. */
void crossrig_hide_outputs(crossrig_call *call, int32_t count);

/* Calls `function` with the inputs from `first` on, under their own keywords. */
crossrig_status crossrig_forward(crossrig_call *call, crossrig_function function, int32_t first);

#endif
