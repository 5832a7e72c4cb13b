/* Copies of the runner's buffers that Python may keep, with the same guards.
 *
 * A copy lies in a bytearray, with its canaries, and against a page of it that is made to fault. It
 * goes back with those canaries, so the runner's own checks see an extension's overrun. */
#ifndef CROSSRIG_COPIES_H
#define CROSSRIG_COPIES_H

#include "call.h"
#include "stable_abi.h"

/* A new reference to the bytearray that holds input `index`, whose data starts at `*offset`.
 * NULL if that input can have no guards. */
PyObject *crossrig_guarded_copy(int32_t index, const crossrig_buffer *buffer, ptrdiff_t *offset);

/* Puts the copy, or only its canaries, back into its buffer. False if that input has none. */
bool crossrig_copy_back(int32_t index, bool with_data);

/* Call it once the call's own references are gone. What Python has kept loses its guard. */
void crossrig_release_copies(void);

/* As `crossrig_call_hit_guard`. */
bool crossrig_hit_guard_of_copy(crossrig_call *call, const void *address);

#endif
