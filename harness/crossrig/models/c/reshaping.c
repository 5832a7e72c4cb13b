/* Ops that read or change a shape, and leave the elements in their order. */
#include <string.h>

#include "step.h"

static bool copy_elements(crm_step *step) {
  if (!crm_allocate(step->out, step->error)) return false;
  memcpy(step->out->data, crm_in(step, 0)->data, crm_bytes(step->out));
  return true;
}

bool crm_identity(crm_step *step) {
  *step->out = crm_like(crm_in(step, 0));
  return copy_elements(step);
}

static int32_t clamp_axis(int64_t axis, int32_t rank) {
  if (axis < 0) axis += rank;
  return axis < 0 ? 0 : axis > rank ? rank : (int32_t)axis;
}

bool crm_shape(crm_step *step) {
  const crm_array *in = crm_in(step, 0);
  int32_t start = clamp_axis(step->node->start, in->rank);
  int32_t end = clamp_axis(step->node->end, in->rank);
  step->out->rank = 1;
  step->out->shape[0] = end > start ? end - start : 0;
  if (!crm_allocate(step->out, step->error)) return false;
  memcpy(step->out->data, in->shape + start, crm_bytes(step->out));
  return true;
}

bool crm_reshape(crm_step *step) {
  const crm_array *in = crm_in(step, 0);
  crm_array *out = step->out;
  if (!crm_integers(step, 1, out->shape, &out->rank)) return false;
  const crm_array asked = *out;
  int32_t inferred = -1;
  bool valid = true;
  for (int32_t axis = 0; axis < out->rank; axis++) {
    if (out->shape[axis] == 0 && !step->node->allowzero) {
      valid &= axis < in->rank;
      out->shape[axis] = in->shape[axis];
    } else if (out->shape[axis] == -1 && inferred < 0) {
      inferred = axis;
      out->shape[axis] = 1;
    }
  }
  int64_t count = crm_extent(in, 0, in->rank);
  valid = valid && crm_shape_fits(out);
  if (valid && inferred >= 0) {
    int64_t rest = crm_extent(out, 0, out->rank);
    valid = rest > 0;
    if (valid) out->shape[inferred] = count / rest;
  }
  if (!valid || crm_extent(out, 0, out->rank) != count) {
    return crm_say(step->error, "cannot reshape %s to %s", CRM_SHAPE(in), CRM_SHAPE(&asked));
  }
  return copy_elements(step);
}

bool crm_flatten(crm_step *step) {
  const crm_array *in = crm_in(step, 0);
  int32_t axis = in->rank;
  if (step->node->axis != axis && !crm_axis(step, step->node->axis, in->rank, &axis)) return false;
  step->out->rank = 2;
  step->out->shape[0] = crm_extent(in, 0, axis);
  step->out->shape[1] = crm_extent(in, axis, in->rank);
  return copy_elements(step);
}

bool crm_squeeze(crm_step *step) {
  const crm_array *in = crm_in(step, 0);
  int64_t given[CRM_MAX_RANK];
  int32_t count, axes[CRM_MAX_RANK];
  bool chosen[CRM_MAX_RANK];
  if (!crm_integers(step, 1, given, &count)) return false;
  if (!crm_axes(step, given, count, in->rank, axes, chosen)) return false;
  for (int32_t axis = 0; axis < in->rank; axis++) {
    if (chosen[axis] && in->shape[axis] != 1) {
      return crm_say(step->error, "axis %d of %s is not 1", (int)axis, CRM_SHAPE(in));
    }
    bool dropped = crm_in(step, 1) ? chosen[axis] : in->shape[axis] == 1;
    if (!dropped) step->out->shape[step->out->rank++] = in->shape[axis];
  }
  return copy_elements(step);
}

bool crm_unsqueeze(crm_step *step) {
  const crm_array *in = crm_in(step, 0);
  crm_array *out = step->out;
  int64_t given[CRM_MAX_RANK];
  int32_t count, axes[CRM_MAX_RANK];
  bool chosen[CRM_MAX_RANK];
  if (!crm_integers(step, 1, given, &count) || !crm_rank_fits(step, in->rank + count)) return false;
  out->rank = in->rank + count;
  if (!crm_axes(step, given, count, out->rank, axes, chosen)) return false;
  for (int32_t axis = 0, next = 0; axis < out->rank; axis++) {
    out->shape[axis] = chosen[axis] ? 1 : in->shape[next++];
  }
  return copy_elements(step);
}
