/* Memory that Python owns, and so may keep, which ends at a page that faults.
 *
 * A room lasts from call to call, since a guard costs more than a small call. */
#ifndef CROSSRIG_GUARDED_ROOM_H
#define CROSSRIG_GUARDED_ROOM_H

#include <stdbool.h>
#include <stdint.h>

#include "stable_abi.h"

typedef struct {
  PyObject *array; /* A bytearray, which holds the guard page too. */
  uint8_t *start, *guard;
} crossrig_room;

/* Makes sure of `size` bytes before the guard. False if memory ran out. */
bool crossrig_room_reserve(crossrig_room *room, size_t size);

/* Call it after each call. It gives up a large room, and one that something else still holds. */
void crossrig_room_release(crossrig_room *room);

/* True if `address` is in its guard page. */
bool crossrig_room_guards(const crossrig_room *room, const void *address);

#endif
