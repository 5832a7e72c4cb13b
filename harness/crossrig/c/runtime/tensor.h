/* Dtypes and shapes, for all of the reference runtime. */
#ifndef CROSSRIG_TENSOR_H
#define CROSSRIG_TENSOR_H

#include <stdbool.h>
#include <stddef.h>

#include "crossrig.h"

/* NumPy's limit too. */
#define CROSSRIG_MAX_RANK 64

/* The dtypes that the runtime computes with. */
typedef enum {
  CROSSRIG_T_BOOL,
  CROSSRIG_T_INT8,
  CROSSRIG_T_INT16,
  CROSSRIG_T_INT32,
  CROSSRIG_T_INT64,
  CROSSRIG_T_UINT8,
  CROSSRIG_T_UINT16,
  CROSSRIG_T_UINT32,
  CROSSRIG_T_UINT64,
  CROSSRIG_T_FLOAT16,
  CROSSRIG_T_BFLOAT16,
  CROSSRIG_T_FLOAT32,
  CROSSRIG_T_FLOAT64,
  CROSSRIG_T_OTHER
} crossrig_type;

crossrig_type crossrig_type_of(crossrig_dtype dtype);

/* Not for CROSSRIG_T_OTHER. */
crossrig_dtype crossrig_dtype_of(crossrig_type type);

/* NumPy's name, such as "float32", for the types above. */
const char *crossrig_dtype_name(crossrig_dtype dtype);

/* For shapes of tensors that exist, where the product cannot overflow. */
size_t crossrig_element_count(const int64_t *shape, int32_t ndim);

/* A shape as NumPy prints it: "()", "(3,)", "(2, 3)". A very long one ends in "...". */
typedef struct {
  char text[256];
} crossrig_shape_text;
crossrig_shape_text crossrig_show_shape(const int64_t *shape, int32_t ndim);

/* Broadcasts `other` into `shape`, which has room for the higher rank. Start from rank 0.
 * Returns false, and changes nothing, if they are incompatible. */
bool crossrig_broadcast_shape(int64_t *shape, int32_t *ndim, const int64_t *other,
                              int32_t other_ndim);

/* For each of `ndim` output axes, the step in elements of a row-major operand that is broadcast
 * to them: 0 where it is repeated. */
void crossrig_broadcast_steps(size_t *steps, int32_t ndim, const int64_t *operand,
                              int32_t operand_ndim);

#endif
