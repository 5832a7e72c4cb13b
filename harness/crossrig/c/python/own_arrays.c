#include "own_arrays.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "crash.h"

enum { SET_HANDLER = 304 }; /* The place of PyDataMem_SetHandler in NumPy's table. */
enum { BEFORE = 16, AFTER = 64 };
static const uint64_t CANARY = 0xC5B9D7A3E1F38D9Bu;

/* NumPy's PyDataMem_Handler. */
typedef struct {
  char name[127];
  uint8_t version;
  void *context;
  void *(*allocate)(void *context, size_t size);
  void *(*allocate_zeros)(void *context, size_t count, size_t size);
  void *(*resize)(void *context, void *data, size_t size);
  void (*release)(void *context, void *data, size_t size);
} handler;

/* A block has the size, a word of canary, the data, and more canary. */
static void *with_canaries(uint8_t *block, size_t size) {
  if (!block) return NULL;
  memcpy(block, &size, sizeof size);
  memcpy(block + BEFORE - sizeof CANARY, &CANARY, sizeof CANARY);
  for (size_t at = 0; at < AFTER; at += sizeof CANARY) {
    memcpy(block + BEFORE + size + at, &CANARY, sizeof CANARY);
  }
  return block + BEFORE;
}

static bool is_canary(const uint8_t *bytes) {
  uint64_t word;
  memcpy(&word, bytes, sizeof word);
  return word == CANARY;
}

static uint8_t *checked_block(uint8_t *data) {
  if (!data) return NULL;
  size_t size;
  memcpy(&size, data - BEFORE, sizeof size);
  if (!is_canary(data - sizeof CANARY)) {
    crossrig_trap_undefined("write before the start of an array\t\tseen when that was freed", NULL);
  }
  for (size_t at = 0; at < AFTER; at += sizeof CANARY) {
    if (is_canary(data + size + at)) continue;
    crossrig_trap_undefined("write past the end of an array\t\tseen when that was freed", NULL);
  }
  return data - BEFORE;
}

static bool fits(size_t size) { return size <= SIZE_MAX - BEFORE - AFTER; }

static void *allocate(void *context, size_t size) {
  (void)context;
  return fits(size) ? with_canaries(malloc(BEFORE + size + AFTER), size) : NULL;
}

static void *allocate_zeros(void *context, size_t count, size_t each) {
  size_t size;
  (void)context;
  if (__builtin_mul_overflow(count, each, &size) || !fits(size)) return NULL;
  return with_canaries(calloc(1, BEFORE + size + AFTER), size);
}

static void *resize(void *context, void *data, size_t size) {
  (void)context;
  if (!fits(size)) return NULL;
  return with_canaries(realloc(checked_block(data), BEFORE + size + AFTER), size);
}

static void release(void *context, void *data, size_t size) {
  (void)context, (void)size;
  free(checked_block(data));
}

bool crossrig_guard_own_arrays(PyObject *array_api) {
  static handler own = {"crossrig", 1, NULL, allocate, allocate_zeros, resize, release};
  PyObject *(*const *table)(PyObject *) = PyCapsule_GetPointer(array_api, NULL);
  PyObject *capsule = table ? PyCapsule_New(&own, "mem_handler", NULL) : NULL;
  return capsule && table[SET_HANDLER](capsule); /* Both handlers last as long as the process. */
}
