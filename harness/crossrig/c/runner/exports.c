#include "exports.h"

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
  char *name;
  size_t length;
  crossrig_function function;
} entry;

static entry *entries;
static size_t count;

/* The index of the first entry that does not sort before the name. */
static size_t position(const char *name, size_t length) {
  size_t low = 0, high = count;
  while (low < high) {
    size_t middle = low + (high - low) / 2;
    const entry *e = &entries[middle];
    int order = memcmp(e->name, name, e->length < length ? e->length : length);
    if (order < 0 || (order == 0 && e->length < length)) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

static bool is_at(size_t at, const char *name, size_t length) {
  return at < count && entries[at].length == length && memcmp(entries[at].name, name, length) == 0;
}

crossrig_function crossrig_find(const char *name, size_t length) {
  static size_t latest; /* Most calls are of the same export as the one before. */
  if (is_at(latest, name, length)) return entries[latest].function;
  latest = position(name, length);
  return is_at(latest, name, length) ? entries[latest].function : NULL;
}

void crossrig_register(const char *name, crossrig_function function) {
  size_t length = strlen(name);
  size_t at = position(name, length);
  if (is_at(at, name, length) && entries[at].function == function) return;
  char *copy = malloc(length + 1);
  entries = realloc(entries, (count + 1) * sizeof *entries);
  if (!copy || !entries) abort();
  memmove(entries + at + 1, entries + at, (count++ - at) * sizeof *entries);
  entries[at] = (entry){memcpy(copy, name, length + 1), length, function};
}

size_t crossrig_export_count(void) { return count; }

const char *crossrig_export_name(size_t index) { return entries[index].name; }
