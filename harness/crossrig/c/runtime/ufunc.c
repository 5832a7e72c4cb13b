#include "ufunc.h"

#include <string.h>

#include "walk.h"

typedef struct {
  crossrig_block_op kernel;
  int32_t arity;
  crossrig_type operand, result;
} plan;

static crossrig_type result_type(crossrig_result_rule rule, crossrig_type operand) {
  if (rule == CROSSRIG_GIVES_BOOL) return CROSSRIG_T_BOOL;
  if (rule == CROSSRIG_GIVES_NUMBER && operand == CROSSRIG_T_BOOL) return CROSSRIG_T_INT8;
  if (rule == CROSSRIG_GIVES_FRACTION && crossrig_domain_of(operand) != CROSSRIG_AS_FLOAT) {
    return CROSSRIG_T_FLOAT64;
  }
  return operand;
}

static void compute(const crossrig_run *run, const void *context) {
  const plan *how = context;
  crossrig_block in[2], out;
  for (int32_t k = 0; k < how->arity; k++) {
    crossrig_load_block(&in[k], how->operand, &run->in[k], run->rows, run->length);
  }
  how->kernel(&out, &in[0], &in[how->arity - 1], run->rows * run->length);
  crossrig_store_block(run->out, how->result, &out, run->rows * run->length);
}

static bool same_dtype(crossrig_dtype a, crossrig_dtype b) {
  return a.code == b.code && a.bits == b.bits && a.lanes == b.lanes;
}

static crossrig_status refuse_mixed(crossrig_call *call, const char *name,
                                    const crossrig_tensor *pair) {
  return crossrig_error(call, "%s needs operands of one dtype, not %s and %s: cast one of them",
                        name, crossrig_dtype_name(pair[0].dtype),
                        crossrig_dtype_name(pair[1].dtype));
}

crossrig_status crossrig_apply_ufunc(const crossrig_ufunc *op, crossrig_call *call,
                                     const crossrig_tensor *inputs, int32_t count) {
  if (count != op->arity) {
    return crossrig_error(call, "%s takes %s, not %d", op->name,
                          op->arity == 1 ? "1 operand" : "2 operands", (int)count);
  }
  if (!same_dtype(inputs[0].dtype, inputs[count - 1].dtype)) {
    return refuse_mixed(call, op->name, inputs);
  }
  crossrig_type type = crossrig_type_of(inputs[0].dtype);
  if (type == CROSSRIG_T_OTHER) return CROSSRIG_UNSUPPORTED;
  plan how = {op->kernels[crossrig_domain_of(type)], count, type, result_type(op->gives, type)};
  if (!how.kernel) return CROSSRIG_UNSUPPORTED;
  return crossrig_walk(call, inputs, count, crossrig_dtype_of(how.result), CROSSRIG_BLOCK_LENGTH,
                       compute, &how);
}

static inline const char *element(const crossrig_rows *from, size_t row, size_t k, size_t size) {
  return from->data + (row * from->row_step + k * from->step) * size;
}

/* Elements move as bytes, so that NaN payloads survive. A constant size lets memcpy inline. */
#define CHOOSE(size)                                                                              \
  case size:                                                                                      \
    for (size_t row = 0; row < run->rows; row++) {                                                \
      for (size_t k = 0; k < run->length; k++, out += size) {                                     \
        const crossrig_rows *from = *element(&run->in[0], row, k, 1) ? &run->in[1] : &run->in[2]; \
        memcpy(out, element(from, row, k, size), size);                                           \
      }                                                                                           \
    }                                                                                             \
    break

static void choose(const crossrig_run *run, const void *context) {
  char *out = run->out;
  switch (((const crossrig_dtype *)context)->bits / 8) {
    CHOOSE(1);
    CHOOSE(2);
    CHOOSE(4);
    CHOOSE(8);
  }
}

static crossrig_status where(crossrig_call *call, const crossrig_tensor *inputs, int32_t count) {
  if (count != 3) return crossrig_error(call, "where takes 3 operands, not %d", (int)count);
  if (crossrig_type_of(inputs[0].dtype) != CROSSRIG_T_BOOL) {
    return crossrig_error(call, "where needs a bool condition, not %s",
                          crossrig_dtype_name(inputs[0].dtype));
  }
  if (!same_dtype(inputs[1].dtype, inputs[2].dtype)) return refuse_mixed(call, "where", inputs + 1);
  if (crossrig_type_of(inputs[1].dtype) == CROSSRIG_T_OTHER) return CROSSRIG_UNSUPPORTED;
  return crossrig_walk(call, inputs, 3, inputs[1].dtype, SIZE_MAX, choose, &inputs[1].dtype);
}
CROSSRIG_EXPORT("where", where)
