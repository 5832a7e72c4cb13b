#define _POSIX_C_SOURCE 200809L
#include "guarded_room.h"

#include <sys/mman.h>
#include <unistd.h>

enum { KEPT_BYTES = 1 << 20 };

static size_t page_size(void) {
  static size_t size;
  if (!size) size = (size_t)sysconf(_SC_PAGESIZE);
  return size;
}

static void discard(crossrig_room *room) {
  if (!room->array) return;
  mprotect(room->guard, page_size(), PROT_READ | PROT_WRITE);
  Py_DecRef(room->array);
  *room = (crossrig_room){0};
}

bool crossrig_room_reserve(crossrig_room *room, size_t size) {
  if (room->array && size <= (size_t)(room->guard - room->start)) return true;
  discard(room);
  size_t page = page_size();
  if (!(room->array = PyByteArray_FromStringAndSize(NULL, (ptrdiff_t)(size + 2 * page)))) {
    PyErr_Clear();
    return false;
  }
  room->start = (uint8_t *)PyByteArray_AsString(room->array);
  room->guard = room->start + size + -(uintptr_t)(room->start + size) % page;
  mprotect(room->guard, page, PROT_NONE); /* If that fails, there are still the canaries. */
  return true;
}

void crossrig_room_release(crossrig_room *room) {
  if (room->array && (REFERENCES(room->array) > 1 || room->guard - room->start > KEPT_BYTES)) {
    discard(room);
  }
}

bool crossrig_room_guards(const crossrig_room *room, const void *address) {
  return (uintptr_t)address - (uintptr_t)room->guard < page_size();
}
