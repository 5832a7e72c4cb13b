/* Ops that move elements without looking at them, so that one version serves every dtype. */
#include <string.h>

#include "step.h"

bool crm_expand(crm_step *step) {
  const crm_array *in = crm_in(step, 0);
  crm_array *out = step->out;
  if (!crm_integers(step, 1, out->shape, &out->rank)) return false;
  bool valid = true;
  for (int32_t axis = 0; axis < out->rank; axis++) valid &= out->shape[axis] >= 0;
  if (!valid || !crossrig_broadcast_shape(out->shape, &out->rank, in->shape, in->rank)) {
    return crm_say(step->error, "shapes %s and %s do not broadcast", CRM_SHAPE(in), CRM_SHAPE(out));
  }
  crm_cursor cursor = crm_broadcast_cursor(in->shape, in->rank, out->rank);
  return crm_copy_strided(out, in, cursor, step->error);
}

bool crm_transpose(crm_step *step) {
  const crm_array *in = crm_in(step, 0);
  int64_t given[CRM_MAX_RANK];
  int32_t count, order[CRM_MAX_RANK];
  bool chosen[CRM_MAX_RANK];
  if (!crm_integers(step, 1, given, &count)) return false;
  if (!crm_in(step, 1)) {
    for (; count < in->rank; count++) given[count] = in->rank - 1 - count;
  }
  if (count != in->rank) {
    return crm_say(step->error, "perm has %d axes, but the shape is %s", (int)count, CRM_SHAPE(in));
  }
  return crm_axes(step, given, count, in->rank, order, chosen) &&
         crm_permute(step->out, in, order, step->error);
}

static int64_t clamp_index(int64_t index, int64_t size, int64_t low, int64_t high) {
  if (index < 0) index += size;
  if (index < low) index = low;
  return index > high ? high : index;
}

/* Returns how many elements the slice has, and sets *start to the first one's index. */
static int64_t slice_axis(int64_t size, int64_t *start, int64_t end, int64_t stride) {
  if (stride > 0) {
    *start = clamp_index(*start, size, 0, size);
    end = clamp_index(end, size, 0, size);
    return end > *start ? 1 + (end - *start - 1) / stride : 0;
  }
  *start = clamp_index(*start, size, 0, size - 1);
  end = clamp_index(end, size, -1, size - 1);
  return end < *start ? 1 + (end - *start + 1) / stride : 0;
}

bool crm_slice(crm_step *step) {
  enum { STARTS, ENDS, AXES, STEPS, LISTS };
  const crm_array *in = crm_in(step, 0);
  crm_array *out = step->out;
  int64_t lists[LISTS][CRM_MAX_RANK];
  int32_t counts[LISTS], axes[CRM_MAX_RANK];
  bool chosen[CRM_MAX_RANK];
  for (int32_t list = 0; list < LISTS; list++) {
    if (!crm_integers(step, list + 1, lists[list], &counts[list])) return false;
    if (!crm_in(step, list + 1)) {
      for (int32_t i = 0; i < counts[STARTS]; i++) lists[list][i] = list == AXES ? i : 1;
    } else if (counts[list] != counts[STARTS]) {
      return crm_say(step->error, "starts, ends, axes and steps differ in length");
    }
  }
  if (!crm_axes(step, lists[AXES], counts[STARTS], in->rank, axes, chosen)) return false;
  *out = crm_like(in);
  crm_cursor cursor = crm_broadcast_cursor(in->shape, in->rank, in->rank);
  for (int32_t i = 0; i < counts[STARTS]; i++) {
    int32_t axis = axes[i];
    int64_t start = lists[STARTS][i], stride = lists[STEPS][i];
    if (stride == 0) return crm_say(step->error, "the step along axis %d is 0", (int)axis);
    out->shape[axis] = slice_axis(in->shape[axis], &start, lists[ENDS][i], stride);
    if (!crm_count(out)) continue;
    cursor.at += (ptrdiff_t)start * cursor.steps[axis];
    /* A stride that is never taken may be as large as INT64_MAX. */
    cursor.steps[axis] *= out->shape[axis] > 1 ? (ptrdiff_t)stride : 0;
  }
  return crm_copy_strided(out, in, cursor, step->error);
}

bool crm_gather(crm_step *step) {
  const crm_array *in = crm_in(step, 0), *indices = crm_in(step, 1);
  crm_array *out = step->out;
  int32_t axis;
  if (!crm_axis(step, step->node->axis, in->rank, &axis)) return false;
  if (!crm_rank_fits(step, in->rank - 1 + indices->rank)) return false;
  int64_t size = in->shape[axis];
  size_t count = crm_count(indices);
  for (size_t i = 0; i < count; i++) {
    int64_t index = crm_index_at(indices, i);
    if (index < -size || index >= size) {
      return crm_say(step->error, "index %lld is out of range for axis %d of %s", (long long)index,
                     (int)axis, CRM_SHAPE(in));
    }
  }
  for (int32_t i = 0; i < axis; i++) out->shape[out->rank++] = in->shape[i];
  for (int32_t i = 0; i < indices->rank; i++) out->shape[out->rank++] = indices->shape[i];
  for (int32_t i = axis + 1; i < in->rank; i++) out->shape[out->rank++] = in->shape[i];
  if (!crm_allocate(out, step->error)) return false;
  if (!crm_count(out)) return true;

  size_t row = (size_t)crm_extent(in, axis + 1, in->rank) * crm_item_size(in->type);
  char *to = out->data;
  const char *table = in->data;
  for (int64_t outer = crm_extent(in, 0, axis); outer > 0; outer--, table += (size_t)size * row) {
    for (size_t i = 0; i < count; i++, to += row) {
      int64_t index = crm_index_at(indices, i);
      memcpy(to, table + (size_t)(index < 0 ? index + size : index) * row, row);
    }
  }
  return true;
}

bool crm_concat(crm_step *step) {
  const crm_array *first = crm_in(step, 0);
  crm_array *out = step->out;
  int32_t axis, count = step->node->operand_count;
  if (!crm_axis(step, step->node->axis, first->rank, &axis)) return false;
  *out = crm_like(first);
  for (int32_t i = 1; i < count; i++) {
    const crm_array *in = crm_in(step, i);
    crm_array across = *in;
    across.shape[axis] = first->shape[axis];
    if (!crm_same_shape(&across, first) || in->shape[axis] > INT64_MAX - out->shape[axis]) {
      return crm_say(step->error, "shapes %s and %s cannot be joined along axis %d",
                     CRM_SHAPE(first), CRM_SHAPE(in), (int)axis);
    }
    out->shape[axis] += in->shape[axis];
  }
  if (!crm_allocate(out, step->error)) return false;
  if (!crm_count(out)) return true;

  size_t rows = (size_t)crm_extent(out, 0, axis), out_row = crm_bytes(out) / rows;
  char *to = out->data;
  for (int32_t i = 0; i < count; i++) {
    const char *from = crm_in(step, i)->data;
    size_t row = crm_bytes(crm_in(step, i)) / rows;
    for (size_t r = 0; r < rows; r++) memcpy(to + r * out_row, from + r * row, row);
    to += row;
  }
  return true;
}
