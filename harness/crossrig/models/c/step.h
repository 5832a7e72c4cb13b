/* What an operation is given to run one node. */
#ifndef CRM_STEP_H
#define CRM_STEP_H

#include "array.h"

struct crm_step {
  const crm_node *node;
  crm_kernel kernel; /* The one that the node's backend chose. */
  const crm_array *values;
  crm_array *out;  /* Arrives with its type set and rank 0. The caller releases it on failure. */
  crm_text *error; /* The caller puts the node's name before an operation's message. */
};

/* An operand, or NULL for an optional one that is absent. */
const crm_array *crm_in(const crm_step *step, int32_t index);

/* Turns an axis that may count from the end into one that counts from the start. */
bool crm_axis(crm_step *step, int64_t given, int32_t rank, int32_t *axis);

/* Reads an operand that lists at most one integer for each axis. An absent one lists none. */
bool crm_integers(crm_step *step, int32_t operand, int64_t *integers, int32_t *count);

/* Converts a list with crm_axis, and refuses an axis that comes twice. `chosen` is by axis. */
bool crm_axes(crm_step *step, const int64_t *given, int32_t count, int32_t rank, int32_t *axes,
              bool *chosen);

bool crm_rank_fits(crm_step *step, int32_t rank);

/* How a MatMul or Gemm splits into products of matrices. */
typedef struct {
  crm_array result; /* With no data. */
  int32_t batch_rank;
  crm_cursor cursors[2]; /* Through the result's batch axes, in whole matrices of a and b. */
  size_t m, n, k;
  size_t a_row, a_column, b_row, b_column;
} crm_product_plan;

bool crm_plan_product(crm_step *step, crm_product_plan *plan);

#endif
