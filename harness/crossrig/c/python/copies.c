#include "copies.h"

#include <string.h>

#include "guarded_room.h"

enum { COPIES = 64, CANARY_BYTES = 64 };

typedef struct {
  crossrig_room room;
  crossrig_buffer of; /* With NULL data while no call uses it. */
} copy;

static copy copies[COPIES];
static int32_t copies_used;

static size_t span_of(const crossrig_buffer *buffer) {
  return CANARY_BYTES + (size_t)(buffer->end - buffer->data);
}

PyObject *crossrig_guarded_copy(int32_t index, const crossrig_buffer *buffer, ptrdiff_t *offset) {
  size_t span = span_of(buffer);
  if (index >= COPIES || !crossrig_room_reserve(&copies[index].room, span)) return NULL;
  const crossrig_room *room = &copies[index].room;
  if (index >= copies_used) copies_used = index + 1;
  copies[index].of = *buffer;
  memcpy(room->guard - span, buffer->end - span, span);
  *offset = room->guard - span + CANARY_BYTES - room->start;
  Py_IncRef(room->array);
  return room->array;
}

bool crossrig_copy_back(int32_t index, bool with_data) {
  if (index >= COPIES || !copies[index].of.data) return false;
  const crossrig_buffer *buffer = &copies[index].of;
  const uint8_t *guard = copies[index].room.guard, *start = guard - span_of(buffer);
  size_t after = (size_t)(buffer->end - buffer->data) - buffer->size;
  memcpy(buffer->data - CANARY_BYTES, start, CANARY_BYTES + (with_data ? buffer->size : 0));
  memcpy(buffer->end - after, guard - after, after);
  return true;
}

void crossrig_release_copies(void) {
  for (copy *c = copies; c < copies + copies_used; c++) {
    c->of.data = NULL;
    crossrig_room_release(&c->room);
  }
  copies_used = 0;
}

bool crossrig_hit_guard_of_copy(crossrig_call *call, const void *address) {
  for (const copy *c = copies; c < copies + copies_used; c++) {
    if (c->of.data && crossrig_room_guards(&c->room, address)) {
      return crossrig_call_hit_guard(call, c->of.end);
    }
  }
  return false;
}
