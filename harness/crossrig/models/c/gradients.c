/* The train backend's rule for each op that a gradient can pass through. All are float32. */
#include <string.h>

#include "backend.h"
#include "step.h"

/* Adds `factor` times the result's gradient, and times `other` if there is one, to `sum`.
 * Along an axis where the operand was broadcast its cursor stays put, which sums that axis. */
static void add_unbroadcast(const crm_step *step, const float *of_result, int32_t operand,
                            float *sum, float factor, const crm_array *other) {
  const crm_array *in = crm_in(step, operand), *out = step->out;
  crm_cursor cursors[2] = {crm_broadcast_cursor(in->shape, in->rank, out->rank)};
  if (other) cursors[1] = crm_broadcast_cursor(other->shape, other->rank, out->rank);
  crm_walk walk = crm_walk_start(out->shape, out->rank, cursors, other ? 2 : 1);
  do {
    for (ptrdiff_t i = 0; i < (ptrdiff_t)walk.length; i++) {
      float term = factor * *of_result++;
      if (other) term *= ((const float *)other->data)[cursors[1].at + i * cursors[1].step];
      sum[cursors[0].at + i * cursors[0].step] += term;
    }
  } while (crm_walk_next(&walk));
}

static void through_add(crm_step *step, const float *of_result, int32_t operand, float *sum) {
  add_unbroadcast(step, of_result, operand, sum, 1, NULL);
}

static void through_sub(crm_step *step, const float *of_result, int32_t operand, float *sum) {
  add_unbroadcast(step, of_result, operand, sum, operand == 0 ? 1 : -1, NULL);
}

static void through_neg(crm_step *step, const float *of_result, int32_t operand, float *sum) {
  add_unbroadcast(step, of_result, operand, sum, -1, NULL);
}

static void through_mul(crm_step *step, const float *of_result, int32_t operand, float *sum) {
  add_unbroadcast(step, of_result, operand, sum, 1, crm_in(step, 1 - operand));
}

/* For an op with one float operand, where `y` is an element of the result and `g` its gradient. */
#define THROUGH_EACH(name, share)                                                         \
  static void name(crm_step *step, const float *of_result, int32_t operand, float *sum) { \
    for (size_t i = 0, count = crm_count(crm_in(step, operand)); i < count; i++) {        \
      float y = ((const float *)step->out->data)[i], g = of_result[i];                    \
      (void)y;                                                                            \
      sum[i] += (share);                                                                  \
    }                                                                                     \
  }

THROUGH_EACH(through_relu, y > 0 ? g : 0)
THROUGH_EACH(through_sigmoid, (1 - y) * y * g)
THROUGH_EACH(through_tanh, (1 - y * y) * g)
THROUGH_EACH(through_copy, g)

/* One matrix's share. `to_a` says whether `sum` is laid out as a, or else as b. */
static void through_matrices(const crm_product_plan *p, float alpha, const float *of_result,
                             bool to_a, const float *other, float *sum) {
  for (size_t i = 0; i < p->m; i++) {
    for (size_t k = 0; k < p->k; k++) {
      size_t in_a = i * p->a_row + k * p->a_column;
      for (size_t j = 0; j < p->n; j++) {
        size_t in_b = k * p->b_row + j * p->b_column;
        sum[to_a ? in_a : in_b] += alpha * of_result[i * p->n + j] * other[to_a ? in_b : in_a];
      }
    }
  }
}

static void through_product(crm_step *step, const float *of_result, int32_t operand, float *sum) {
  if (operand == 2) {
    add_unbroadcast(step, of_result, operand, sum, step->node->beta, NULL);
    return;
  }
  crm_product_plan plan;
  crm_plan_product(step, &plan); /* The forward pass already checked this. */
  const size_t sizes[2] = {plan.m * plan.k, plan.k * plan.n};
  const float *other = crm_in(step, 1 - operand)->data;
  crm_walk walk = crm_walk_start(plan.result.shape, plan.batch_rank, plan.cursors, 2);
  do {
    for (ptrdiff_t i = 0; i < (ptrdiff_t)walk.length; i++, of_result += plan.m * plan.n) {
      size_t at[2];
      for (int side = 0; side < 2; side++) {
        at[side] = (size_t)(plan.cursors[side].at + i * plan.cursors[side].step) * sizes[side];
      }
      through_matrices(&plan, step->node->alpha, of_result, operand == 0, other + at[1 - operand],
                       sum + at[operand]);
    }
  } while (crm_walk_next(&walk));
}

static const struct {
  const char *op;
  crm_gradient *rule;
} RULES[] = {
    {"Add", through_add},       {"Sub", through_sub},         {"Mul", through_mul},
    {"Neg", through_neg},       {"MatMul", through_product},  {"Gemm", through_product},
    {"Relu", through_relu},     {"Sigmoid", through_sigmoid}, {"Tanh", through_tanh},
    {"Identity", through_copy}, {"Reshape", through_copy},    {"Flatten", through_copy},
    {"Squeeze", through_copy},  {"Unsqueeze", through_copy},
};

crm_gradient *crm_gradient_of(const crm_node *node) {
  for (size_t i = 0; i < sizeof RULES / sizeof *RULES; i++) {
    if (!strcmp(RULES[i].op, node->op)) return RULES[i].rule;
  }
  return NULL;
}
