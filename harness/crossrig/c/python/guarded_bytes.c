#include "guarded_bytes.h"

#include <stdlib.h>
#include <string.h>

#include "guarded_room.h"

enum { SLOTS = 64, ALIGNMENT = 8, CANARY = 0xB9 };

typedef struct {
  crossrig_room room;
  PyObject *object;
  crossrig_buffer of;
} slot;

/* An object that Python has kept after its call, and the bytearray that it lies in. */
typedef struct kept {
  struct kept *next;
  PyObject *object, *array;
} kept;

static slot slots[SLOTS];
static int slots_used;
static kept *all_kept;
static size_t kept_count, next_sweep;

/* Gives the header of a `bytes` that has one reference and no hash yet. */
static const uint8_t *header_to_copy(size_t *size) {
  static PyObject *model;
  if (!model && !(model = PyBytes_FromStringAndSize(NULL, 2))) {
    PyErr_Clear();
    return NULL;
  }
  *size = (size_t)(PyBytes_AsString(model) - (char *)model);
  return (const uint8_t *)model;
}

PyObject *crossrig_guarded_bytes(const crossrig_buffer *buffer) {
  size_t header_size;
  const uint8_t *header = header_to_copy(&header_size);
  if (!header || slots_used == SLOTS) return NULL;
  size_t span = (header_size + buffer->size + 1 + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
  slot *s = &slots[slots_used];
  if (!crossrig_room_reserve(&s->room, span)) return NULL;
  slots_used++;
  uint8_t *start = s->room.guard - span, *data = start + header_size, *end = data + buffer->size;
  memcpy(start, header, header_size);
  memcpy(data, buffer->data, buffer->size);
  memset(end, CANARY, (size_t)(s->room.guard - end));
  *end = 0;
  ((PyVarObject *)start)->size = (ptrdiff_t)buffer->size;
  s->object = (PyObject *)start;
  s->of = *buffer;
  Py_IncRef(s->object);
  return s->object;
}

bool crossrig_bytes_overrun(const crossrig_buffer *buffer) {
  for (const slot *s = slots; s < slots + slots_used; s++) {
    if (s->of.data != buffer->data) continue;
    const uint8_t *after = (const uint8_t *)PyBytes_AsString(s->object) + buffer->size;
    if (*after++ != 0) return true;
    while (after < s->room.guard) {
      if (*after++ != CANARY) return true;
    }
  }
  return false;
}

/* Frees what Python has let go of. It waits longer the more there is, to take linear time. */
static void sweep(void) {
  if (!all_kept || kept_count < next_sweep) return;
  for (kept **link = &all_kept; *link;) {
    kept *k = *link;
    if (REFERENCES(k->object) > 1) {
      link = &k->next;
      continue;
    }
    *link = k->next;
    Py_DecRef(k->array);
    free(k);
    kept_count--;
  }
  next_sweep = kept_count + kept_count / 8;
}

static void keep(slot *s) {
  Py_IncRef(s->room.array); /* If there is no memory to note that, it is never freed. */
  kept *k = malloc(sizeof *k);
  if (!k) return;
  *k = (kept){all_kept, s->object, s->room.array};
  all_kept = k;
  kept_count++;
}

void crossrig_release_bytes(void) {
  sweep();
  for (slot *s = slots; s < slots + slots_used; s++) {
    if (REFERENCES(s->object) > 1) keep(s);
    crossrig_room_release(&s->room);
  }
  slots_used = 0;
}

bool crossrig_hit_guard_of_bytes(crossrig_call *call, const void *address) {
  for (const slot *s = slots; s < slots + slots_used; s++) {
    if (crossrig_room_guards(&s->room, address)) return crossrig_call_hit_guard(call, s->of.end);
  }
  return false;
}
