#include "array.h"

#include <stdlib.h>
#include <string.h>

size_t crm_item_size(crossrig_type type) { return crossrig_dtype_of(type).bits / 8u; }

const char *crm_type_name(crossrig_type type) {
  return crossrig_dtype_name(crossrig_dtype_of(type));
}

size_t crm_count(const crm_array *array) {
  return crossrig_element_count(array->shape, array->rank);
}

size_t crm_bytes(const crm_array *array) { return crm_count(array) * crm_item_size(array->type); }

bool crm_same_shape(const crm_array *a, const crm_array *b) {
  return a->rank == b->rank && !memcmp(a->shape, b->shape, (size_t)a->rank * sizeof *a->shape);
}

int64_t crm_extent(const crm_array *array, int32_t first, int32_t end) {
  int64_t extent = 1;
  for (int32_t axis = first; axis < end; axis++) extent *= array->shape[axis];
  return extent;
}

crm_array crm_like(const crm_array *array) {
  crm_array like = *array;
  like.data = NULL;
  like.owned = false;
  return like;
}

bool crm_shape_fits(const crm_array *array) {
  int64_t bytes = (int64_t)crm_item_size(array->type);
  bool empty = false;
  for (int32_t axis = 0; axis < array->rank; axis++) {
    int64_t size = array->shape[axis];
    if (size < 0 || size > INT64_MAX / bytes) return false;
    if (size) bytes *= size;
    empty |= size == 0;
  }
  return empty || (uint64_t)bytes <= (uint64_t)PTRDIFF_MAX;
}

bool crm_allocate(crm_array *array, crm_text *error) {
  array->data = crm_shape_fits(array) ? malloc(crm_bytes(array) ? crm_bytes(array) : 1) : NULL;
  array->owned = array->data != NULL;
  return array->owned || crm_say(error, "the device has no room for %s of shape %s",
                                 crm_type_name(array->type), CRM_SHAPE(array));
}

bool crm_own(crm_array *array, crm_text *error) {
  if (array->owned) return true;
  crm_array copy = crm_like(array);
  if (!crm_allocate(&copy, error)) return false;
  memcpy(copy.data, array->data, crm_bytes(array));
  *array = copy;
  return true;
}

void crm_release(crm_array *array) {
  if (array->owned) free(array->data);
  *array = crm_like(array);
}

int64_t crm_index_at(const crm_array *array, size_t index) {
  if (array->type == CROSSRIG_T_INT32) return ((const int32_t *)array->data)[index];
  return ((const int64_t *)array->data)[index];
}

crossrig_tensor crm_as_tensor(const crm_array *array) {
  enum { DLPACK_CPU = 1 };
  return (crossrig_tensor){.data = array->data,
                           .device_type = DLPACK_CPU,
                           .ndim = array->rank,
                           .dtype = crossrig_dtype_of(array->type),
                           .shape = (int64_t *)array->shape};
}

crm_cursor crm_broadcast_cursor(const int64_t *shape, int32_t rank, int32_t to_rank) {
  size_t steps[CRM_MAX_RANK];
  crm_cursor cursor = {0};
  crossrig_broadcast_steps(steps, to_rank, shape, rank);
  for (int32_t axis = 0; axis < to_rank; axis++) cursor.steps[axis] = (ptrdiff_t)steps[axis];
  return cursor;
}

crm_walk crm_walk_start(const int64_t *shape, int32_t rank, crm_cursor *cursors, int32_t count) {
  crm_walk walk = {.length = 1, .cursor_count = count, .cursors = cursors};
  int32_t kept = 0;
  for (int32_t axis = 0; axis < rank; axis++) {
    if (shape[axis] == 1) continue;
    bool merges = kept > 0;
    for (int32_t i = 0; merges && i < count; i++) {
      merges = cursors[i].steps[kept - 1] == cursors[i].steps[axis] * shape[axis];
    }
    if (!merges) walk.shape[kept++] = 1;
    walk.shape[kept - 1] *= (ptrdiff_t)shape[axis];
    for (int32_t i = 0; i < count; i++) cursors[i].steps[kept - 1] = cursors[i].steps[axis];
  }
  for (int32_t i = 0; i < count; i++) cursors[i].step = kept ? cursors[i].steps[kept - 1] : 1;
  if (kept) {
    walk.rank = kept - 1;
    walk.length = (size_t)walk.shape[kept - 1];
  }
  return walk;
}

bool crm_walk_next(crm_walk *walk) {
  for (int32_t axis = walk->rank - 1; axis >= 0; axis--) {
    ptrdiff_t move = walk->index[axis] + 1 < walk->shape[axis] ? 1 : -walk->index[axis];
    walk->index[axis] += move;
    for (int32_t i = 0; i < walk->cursor_count; i++) {
      walk->cursors[i].at += move * walk->cursors[i].steps[axis];
    }
    if (move == 1) return true;
  }
  return false;
}

static inline void copy_each(char *to, const char *from, ptrdiff_t step, size_t length,
                             size_t size) {
  for (size_t i = 0; i < length; i++) {
    memcpy(to + i * size, from + (ptrdiff_t)(i * size) * step, size);
  }
}

void crm_copy_row(void *to, const void *from, ptrdiff_t step, size_t length, size_t size) {
  /* With a constant size, each memcpy compiles to one load and one store. */
  if (step == 1) {
    memcpy(to, from, length * size);
  } else if (size == 1) {
    copy_each(to, from, step, length, 1);
  } else if (size == 2) {
    copy_each(to, from, step, length, 2);
  } else if (size == 4) {
    copy_each(to, from, step, length, 4);
  } else {
    copy_each(to, from, step, length, 8);
  }
}

bool crm_copy_strided(crm_array *to, const crm_array *from, crm_cursor cursor, crm_text *error) {
  if (!crm_allocate(to, error)) return false;
  if (!crm_count(to)) return true;
  size_t size = crm_item_size(to->type);
  char *out = to->data;
  crm_walk walk = crm_walk_start(to->shape, to->rank, &cursor, 1);
  do {
    const char *row = (const char *)from->data + (size_t)cursor.at * size;
    crm_copy_row(out, row, cursor.step, walk.length, size);
    out += walk.length * size;
  } while (crm_walk_next(&walk));
  return true;
}

bool crm_permute(crm_array *to, const crm_array *from, const int32_t *order, crm_text *error) {
  crm_cursor plain = crm_broadcast_cursor(from->shape, from->rank, from->rank), cursor = {0};
  *to = crm_like(from);
  for (int32_t axis = 0; axis < from->rank; axis++) {
    to->shape[axis] = from->shape[order[axis]];
    cursor.steps[axis] = plain.steps[order[axis]];
  }
  return crm_copy_strided(to, from, cursor, error);
}
