/* Real `bytes` objects that end at a page that faults.
 *
 * Python would put such an object wherever its allocator likes. So the object is laid out here,
 * inside a bytearray, and this file holds a reference to it for as long as anything else does.
 * Python therefore never frees it. The NUL that Python promises follows the data, and then at most
 * seven bytes of canary, which keep the object aligned. */
#ifndef CROSSRIG_GUARDED_BYTES_H
#define CROSSRIG_GUARDED_BYTES_H

#include "call.h"
#include "stable_abi.h"

/* A new reference to a copy of an input's buffer. NULL if it can have no guard. */
PyObject *crossrig_guarded_bytes(const crossrig_buffer *buffer);

/* True if something wrote past the end of that buffer's copy. */
bool crossrig_bytes_overrun(const crossrig_buffer *buffer);

/* Call it once the call's own references are gone. What Python has kept loses its guard. */
void crossrig_release_bytes(void);

/* As `crossrig_call_hit_guard`. */
bool crossrig_hit_guard_of_bytes(crossrig_call *call, const void *address);

#endif
