/* Compact arrays, and walks over them with strides. */
#ifndef CRM_ARRAY_H
#define CRM_ARRAY_H

#include "graph.h"
#include "text.h"

typedef struct {
  crossrig_type type;
  int32_t rank;
  int64_t shape[CRM_MAX_RANK];
  void *data; /* NULL only while there is no value. Read-only unless `owned`. */
  bool owned;
} crm_array;

#define CRM_SHAPE(array) (crossrig_show_shape((array)->shape, (array)->rank).text)

size_t crm_item_size(crossrig_type type);
const char *crm_type_name(crossrig_type type);
size_t crm_count(const crm_array *array);
size_t crm_bytes(const crm_array *array);
bool crm_same_shape(const crm_array *a, const crm_array *b);

/* The product of the sizes of axes `first` up to, but not including, `end`. */
int64_t crm_extent(const crm_array *array, int32_t first, int32_t end);

/* An array of the same type and shape, with no data. */
crm_array crm_like(const crm_array *array);

/* No size is negative, the bytes can be addressed, and no product of sizes overflows. */
bool crm_shape_fits(const crm_array *array);

/* Gives an array whose type and shape are set its own uninitialised data. */
bool crm_allocate(crm_array *array, crm_text *error);

/* Replaces borrowed data with a copy. */
bool crm_own(crm_array *array, crm_text *error);

void crm_release(crm_array *array);

/* Element `index` of an int32 or int64 array. */
int64_t crm_index_at(const crm_array *array, size_t index);

/* The result points into `array`. */
crossrig_tensor crm_as_tensor(const crm_array *array);

/* A place in one array, in elements, and how it moves along each axis of a walk. */
typedef struct {
  ptrdiff_t at;
  ptrdiff_t steps[CRM_MAX_RANK];
  ptrdiff_t step; /* Along a row. Set by crm_walk_start. */
} crm_cursor;

/* A cursor for an array of `shape`, broadcast to `to_rank` axes. */
crm_cursor crm_broadcast_cursor(const int64_t *shape, int32_t rank, int32_t to_rank);

/* Visits a shape that is not empty in row-major order, a row of `length` elements at a time.
 * Axes that every cursor crosses evenly are merged, so rows are as long as they can be. */
typedef struct {
  size_t length;
  int32_t rank, cursor_count;
  ptrdiff_t shape[CRM_MAX_RANK], index[CRM_MAX_RANK];
  crm_cursor *cursors;
} crm_walk;

crm_walk crm_walk_start(const int64_t *shape, int32_t rank, crm_cursor *cursors, int32_t count);
bool crm_walk_next(crm_walk *walk);

/* Copies `length` elements of `size` bytes that lie `step` elements apart in `from`. */
void crm_copy_row(void *to, const void *from, ptrdiff_t step, size_t length, size_t size);

/* Allocates `to`, and fills it with what `cursor` finds in `from`. */
bool crm_copy_strided(crm_array *to, const crm_array *from, crm_cursor cursor, crm_text *error);

/* Makes `to` with the axes of `from` in the given order. */
bool crm_permute(crm_array *to, const crm_array *from, const int32_t *order, crm_text *error);

#endif
