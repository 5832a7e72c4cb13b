/* Applies an elementwise op as NumPy does: its dtypes, its result type and its broadcasting. */
#ifndef CROSSRIG_UFUNC_H
#define CROSSRIG_UFUNC_H

#include "block.h"

/* A unary op gets its operand as both `x` and `y`. */
typedef void (*crossrig_block_op)(crossrig_block *out, const crossrig_block *x,
                                  const crossrig_block *y, size_t count);

typedef enum {
  CROSSRIG_GIVES_SAME,
  CROSSRIG_GIVES_BOOL,
  CROSSRIG_GIVES_NUMBER,   /* The same, but bools give int8. */
  CROSSRIG_GIVES_FRACTION, /* The same for floats; the rest give float64. */
} crossrig_result_rule;

typedef struct {
  const char *name;
  int32_t arity;
  crossrig_result_rule gives;
  crossrig_block_op kernels[CROSSRIG_DOMAINS]; /* NULL where NumPy has no such op. */
} crossrig_ufunc;

crossrig_status crossrig_apply_ufunc(const crossrig_ufunc *op, crossrig_call *call,
                                     const crossrig_tensor *inputs, int32_t count);

#endif
