#define _POSIX_C_SOURCE 200809L
#include "copies.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { COPIES = 64, CANARY_BYTES = 64, KEPT_BYTES = 1 << 20 };

typedef struct {
  PyObject *array;
  uint8_t *start, *guard;
  crossrig_buffer of; /* With NULL data while no call uses it. */
} copy;

/* They last from call to call, since a guard costs more than a small call. */
static copy copies[COPIES];
static int32_t copies_used;

static size_t page_size(void) {
  static size_t size;
  if (!size) size = (size_t)sysconf(_SC_PAGESIZE);
  return size;
}

static size_t span_of(const crossrig_buffer *buffer) {
  return CANARY_BYTES + (size_t)(buffer->end - buffer->data);
}

static void discard(copy *c) {
  if (!c->array) return;
  mprotect(c->guard, page_size(), PROT_READ | PROT_WRITE);
  Py_DecRef(c->array);
  *c = (copy){0};
}

static bool make_room(copy *c, size_t span) {
  if (c->array && span <= (size_t)(c->guard - c->start)) return true;
  discard(c);
  size_t page = page_size();
  if (!(c->array = PyByteArray_FromStringAndSize(NULL, (ptrdiff_t)(span + 2 * page)))) {
    PyErr_Clear();
    return false;
  }
  c->start = (uint8_t *)PyByteArray_AsString(c->array);
  c->guard = c->start + span + -(uintptr_t)(c->start + span) % page;
  mprotect(c->guard, page, PROT_NONE); /* If that fails, it still has its canaries. */
  return true;
}

PyObject *crossrig_guarded_copy(int32_t index, const crossrig_buffer *buffer, ptrdiff_t *offset) {
  size_t span = span_of(buffer);
  if (index >= COPIES || !make_room(&copies[index], span)) return NULL;
  copy *c = &copies[index];
  if (index >= copies_used) copies_used = index + 1;
  c->of = *buffer;
  memcpy(c->guard - span, buffer->end - span, span);
  *offset = c->guard - span + CANARY_BYTES - c->start;
  Py_IncRef(c->array);
  return c->array;
}

bool crossrig_copy_back(int32_t index) {
  if (index >= COPIES || !copies[index].of.data) return false;
  const copy *c = &copies[index];
  size_t span = span_of(&c->of);
  memcpy(c->of.end - span, c->guard - span, span);
  return true;
}

void crossrig_release_copies(void) {
  for (copy *c = copies; c < copies + copies_used; c++) {
    c->of.data = NULL;
    if (c->array && (REFERENCES(c->array) > 1 || c->guard - c->start > KEPT_BYTES)) discard(c);
  }
  copies_used = 0;
}

bool crossrig_hit_guard_of_copy(crossrig_call *call, const void *address) {
  for (const copy *c = copies; c < copies + copies_used; c++) {
    if (c->of.data && (uintptr_t)address - (uintptr_t)c->guard < page_size()) {
      return crossrig_call_hit_guard(call, c->of.end);
    }
  }
  return false;
}
