/* Ops that combine the elements along some axes. */
#include "step.h"

bool crm_softmax(crm_step *step) {
  const crm_array *in = crm_in(step, 0);
  int32_t axis;
  if (!crm_axis(step, step->node->axis, in->rank, &axis)) return false;
  *step->out = crm_like(in);
  if (!crm_allocate(step->out, step->error)) return false;
  if (!crm_count(in)) return true;
  int32_t end = step->node->flatten ? in->rank : axis + 1;
  step->kernel.axis(step->out->data, in->data, (size_t)crm_extent(in, 0, axis),
                    (size_t)crm_extent(in, axis, end), (size_t)crm_extent(in, end, in->rank));
  return true;
}

static bool reduce_chosen(crm_step *step, const crm_array *in, const bool *chosen) {
  int32_t first = 0, end, rest;
  while (first < in->rank && !chosen[first]) first++;
  for (end = first; end < in->rank && chosen[end];) end++;
  for (rest = end; rest < in->rank && !chosen[rest];) rest++;
  if (rest == in->rank) {
    step->kernel.axis(step->out->data, in->data, (size_t)crm_extent(in, 0, first),
                      (size_t)crm_extent(in, first, end), (size_t)crm_extent(in, end, in->rank));
    return true;
  }

  /* The chosen axes are not neighbours, so move them to the end. */
  int32_t order[CRM_MAX_RANK], placed = 0;
  for (int last = 0; last <= 1; last++) {
    for (int32_t axis = 0; axis < in->rank; axis++) {
      if (chosen[axis] == last) order[placed++] = axis;
    }
  }
  crm_array moved;
  if (!crm_permute(&moved, in, order, step->error)) return false;
  size_t count = crm_count(step->out);
  step->kernel.axis(step->out->data, moved.data, count, crm_count(in) / count, 1);
  crm_release(&moved);
  return true;
}

bool crm_reduce(crm_step *step) {
  const crm_array *in = crm_in(step, 0);
  crm_array *out = step->out;
  int64_t given[CRM_MAX_RANK];
  int32_t count, axes[CRM_MAX_RANK];
  bool chosen[CRM_MAX_RANK];
  if (!crm_integers(step, 1, given, &count)) return false;
  if (count == 0 && step->node->noop_with_empty_axes) return crm_identity(step);
  if (!crm_axes(step, given, count, in->rank, axes, chosen)) return false;
  for (int32_t axis = 0; axis < in->rank; axis++) {
    chosen[axis] |= count == 0;
    if (!chosen[axis] || step->node->keepdims) {
      out->shape[out->rank++] = chosen[axis] ? 1 : in->shape[axis];
    }
  }
  return crm_allocate(out, step->error) && (!crm_count(out) || reduce_chosen(step, in, chosen));
}
