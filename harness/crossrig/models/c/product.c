/* MatMul and Gemm. A Gemm is a MatMul with transposes, factors and a bias. */
#include "step.h"

/* An operand seen as a stack of matrices. */
typedef struct {
  int32_t batch_rank;
  int64_t rows, columns;
  size_t row_step, column_step;
} matrices;

static matrices as_matrices(const crm_array *array, bool transposed, bool vector_is_row) {
  int64_t last = array->shape[array->rank - 1];
  if (array->rank == 1) {
    return vector_is_row ? (matrices){0, 1, last, 0, 1} : (matrices){0, last, 1, 1, 0};
  }
  int64_t before = array->shape[array->rank - 2];
  if (transposed) return (matrices){array->rank - 2, last, before, 1, (size_t)last};
  return (matrices){array->rank - 2, before, last, (size_t)last, 1};
}

static bool refuse(crm_step *step) {
  return crm_say(step->error, "shapes %s%s and %s%s cannot be multiplied",
                 CRM_SHAPE(crm_in(step, 0)), step->node->transA ? " transposed" : "",
                 CRM_SHAPE(crm_in(step, 1)), step->node->transB ? " transposed" : "");
}

bool crm_plan_product(crm_step *step, crm_product_plan *plan) {
  const crm_array *a = crm_in(step, 0), *b = crm_in(step, 1);
  if (a->rank == 0 || b->rank == 0) return refuse(step);
  matrices left = as_matrices(a, step->node->transA, true);
  matrices right = as_matrices(b, step->node->transB, false);
  crm_array result = crm_like(a);
  result.rank = left.batch_rank;
  if (left.columns != right.rows ||
      !crossrig_broadcast_shape(result.shape, &result.rank, b->shape, right.batch_rank)) {
    return refuse(step);
  }
  int32_t batch_rank = result.rank;
  if (a->rank > 1) result.shape[result.rank++] = left.rows;
  if (b->rank > 1) result.shape[result.rank++] = right.columns;
  *plan = (crm_product_plan){
      .result = result,
      .batch_rank = batch_rank,
      .cursors = {crm_broadcast_cursor(a->shape, left.batch_rank, batch_rank),
                  crm_broadcast_cursor(b->shape, right.batch_rank, batch_rank)},
      .m = (size_t)left.rows,
      .n = (size_t)right.columns,
      .k = (size_t)left.columns,
      .a_row = left.row_step,
      .a_column = left.column_step,
      .b_row = right.row_step,
      .b_column = right.column_step,
  };
  return true;
}

static bool expand_bias(crm_step *step, crm_array *expanded) {
  const crm_array *bias = crm_in(step, 2);
  if (!bias) return true;
  *expanded = crm_like(step->out);
  if (!crossrig_broadcast_shape(expanded->shape, &expanded->rank, bias->shape, bias->rank) ||
      !crm_same_shape(expanded, step->out)) {
    return crm_say(step->error, "the bias's shape %s does not broadcast to the product's, %s",
                   CRM_SHAPE(bias), CRM_SHAPE(step->out));
  }
  /* With a factor of 0, not even a NaN in the bias may reach the result. */
  if (step->node->beta == 0) return true;
  crm_cursor cursor = crm_broadcast_cursor(bias->shape, bias->rank, expanded->rank);
  return crm_copy_strided(expanded, bias, cursor, step->error);
}

/* Kernels run along the rows of b, so those must be compact. */
static bool arrange_right(crm_step *step, crm_array *arranged) {
  const crm_array *b = crm_in(step, 1);
  if (!step->node->transB || b->rank == 1) return true;
  int32_t order[CRM_MAX_RANK];
  for (int32_t axis = 0; axis < b->rank; axis++) order[axis] = axis;
  order[b->rank - 2] = b->rank - 1;
  order[b->rank - 1] = b->rank - 2;
  return crm_permute(arranged, b, order, step->error);
}

static void multiply(crm_step *step, crm_product_plan *plan, const char *b, const char *bias) {
  size_t size = crm_item_size(step->out->type), done = 0;
  const char *a = crm_in(step, 0)->data;
  crm_product product = {.m = plan->m,
                         .n = plan->n,
                         .k = plan->k,
                         .a_row = plan->a_row,
                         .a_column = plan->a_column,
                         .alpha = step->node->alpha,
                         .beta = step->node->beta};
  const crm_cursor *left = &plan->cursors[0], *right = &plan->cursors[1];
  crm_walk walk = crm_walk_start(plan->result.shape, plan->batch_rank, plan->cursors, 2);
  do {
    for (ptrdiff_t i = 0; i < (ptrdiff_t)walk.length; i++, done += plan->m * plan->n * size) {
      product.a = a + (size_t)(left->at + i * left->step) * plan->m * plan->k * size;
      product.b = b + (size_t)(right->at + i * right->step) * plan->k * plan->n * size;
      product.c = bias ? bias + done : NULL;
      product.out = (char *)step->out->data + done;
      step->kernel.product(&product);
    }
  } while (crm_walk_next(&walk));
}

bool crm_matmul(crm_step *step) {
  crm_product_plan plan;
  if (!crm_plan_product(step, &plan)) return false;
  *step->out = plan.result;
  crm_array bias = {0}, right = {0};
  bool ok = crm_allocate(step->out, step->error) && expand_bias(step, &bias) &&
            arrange_right(step, &right);
  if (ok && crm_count(step->out)) {
    multiply(step, &plan, right.data ? right.data : crm_in(step, 1)->data, bias.data);
  }
  crm_release(&bias);
  crm_release(&right);
  return ok;
}
