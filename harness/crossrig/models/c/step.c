#include "step.h"

const crm_array *crm_in(const crm_step *step, int32_t index) {
  const crm_node *node = step->node;
  if (index >= node->operand_count || node->operands[index].value == CRM_ABSENT) return NULL;
  return &step->values[node->operands[index].value];
}

bool crm_axis(crm_step *step, int64_t given, int32_t rank, int32_t *axis) {
  if (given < -rank || given >= rank) {
    return crm_say(step->error, "axis %lld is out of range for rank %d", (long long)given,
                   (int)rank);
  }
  *axis = (int32_t)(given < 0 ? given + rank : given);
  return true;
}

bool crm_integers(crm_step *step, int32_t operand, int64_t *integers, int32_t *count) {
  const crm_array *list = crm_in(step, operand);
  *count = 0;
  if (!list) return true;
  if (list->rank > 1 || crm_count(list) > CRM_MAX_RANK) {
    return crm_say(step->error, "operand %d has shape %s, but must list at most %d integers",
                   (int)operand, CRM_SHAPE(list), CRM_MAX_RANK);
  }
  *count = (int32_t)crm_count(list);
  for (int32_t i = 0; i < *count; i++) integers[i] = crm_index_at(list, (size_t)i);
  return true;
}

bool crm_axes(crm_step *step, const int64_t *given, int32_t count, int32_t rank, int32_t *axes,
              bool *chosen) {
  for (int32_t axis = 0; axis < rank; axis++) chosen[axis] = false;
  for (int32_t i = 0; i < count; i++) {
    if (!crm_axis(step, given[i], rank, &axes[i])) return false;
    if (chosen[axes[i]]) return crm_say(step->error, "axis %d is listed twice", (int)axes[i]);
    chosen[axes[i]] = true;
  }
  return true;
}

bool crm_rank_fits(crm_step *step, int32_t rank) {
  return rank <= CRM_MAX_RANK ||
         crm_say(step->error, "the result has rank %d; the limit is %d", (int)rank, CRM_MAX_RANK);
}
