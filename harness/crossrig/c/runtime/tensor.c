#include "tensor.h"

#include <stdio.h>
#include <string.h>

static const struct {
  crossrig_dtype dtype;
  const char *name;
} TYPES[CROSSRIG_T_OTHER] = {
    [CROSSRIG_T_BOOL] = {{CROSSRIG_BOOL, 8, 1}, "bool"},
    [CROSSRIG_T_INT8] = {{CROSSRIG_INT, 8, 1}, "int8"},
    [CROSSRIG_T_INT16] = {{CROSSRIG_INT, 16, 1}, "int16"},
    [CROSSRIG_T_INT32] = {{CROSSRIG_INT, 32, 1}, "int32"},
    [CROSSRIG_T_INT64] = {{CROSSRIG_INT, 64, 1}, "int64"},
    [CROSSRIG_T_UINT8] = {{CROSSRIG_UINT, 8, 1}, "uint8"},
    [CROSSRIG_T_UINT16] = {{CROSSRIG_UINT, 16, 1}, "uint16"},
    [CROSSRIG_T_UINT32] = {{CROSSRIG_UINT, 32, 1}, "uint32"},
    [CROSSRIG_T_UINT64] = {{CROSSRIG_UINT, 64, 1}, "uint64"},
    [CROSSRIG_T_FLOAT16] = {{CROSSRIG_FLOAT, 16, 1}, "float16"},
    [CROSSRIG_T_BFLOAT16] = {{CROSSRIG_BFLOAT, 16, 1}, "bfloat16"},
    [CROSSRIG_T_FLOAT32] = {{CROSSRIG_FLOAT, 32, 1}, "float32"},
    [CROSSRIG_T_FLOAT64] = {{CROSSRIG_FLOAT, 64, 1}, "float64"},
};

crossrig_type crossrig_type_of(crossrig_dtype dtype) {
  for (int type = 0; type < CROSSRIG_T_OTHER; type++) {
    crossrig_dtype known = TYPES[type].dtype;
    if (known.code == dtype.code && known.bits == dtype.bits && known.lanes == dtype.lanes) {
      return (crossrig_type)type;
    }
  }
  return CROSSRIG_T_OTHER;
}

crossrig_dtype crossrig_dtype_of(crossrig_type type) { return TYPES[type].dtype; }

const char *crossrig_dtype_name(crossrig_dtype dtype) {
  crossrig_type type = crossrig_type_of(dtype);
  return type == CROSSRIG_T_OTHER ? "another dtype" : TYPES[type].name;
}

size_t crossrig_element_count(const int64_t *shape, int32_t ndim) {
  size_t count = 1;
  for (int32_t axis = 0; axis < ndim; axis++) count *= (size_t)shape[axis];
  return count;
}

/* Under an emulator, snprintf costs more than all the rest of a small call. */
static size_t write_number(char *text, int64_t number) {
  if (number < 0 || number > 9) return (size_t)sprintf(text, "%lld", (long long)number);
  *text = (char)('0' + number);
  return 1;
}

crossrig_shape_text crossrig_show_shape(const int64_t *shape, int32_t ndim) {
  enum { LONGEST_DIMENSION = sizeof ", -9223372036854775808" };
  crossrig_shape_text shown = {"("};
  size_t used = 1;
  int32_t axis = 0;
  for (; axis < ndim && used + LONGEST_DIMENSION + sizeof ", ...)" < sizeof shown.text; axis++) {
    if (axis) {
      memcpy(shown.text + used, ", ", 2);
      used += 2;
    }
    used += write_number(shown.text + used, shape[axis]);
  }
  strcpy(shown.text + used, axis < ndim ? ", ...)" : ndim == 1 ? ",)" : ")");
  return shown;
}

/* Shapes line up at their last axis, and missing leading axes count as 1. */
static int64_t from_end(const int64_t *shape, int32_t ndim, int32_t back) {
  return back <= ndim ? shape[ndim - back] : 1;
}

bool crossrig_broadcast_shape(int64_t *shape, int32_t *ndim, const int64_t *other,
                              int32_t other_ndim) {
  int32_t rank = *ndim > other_ndim ? *ndim : other_ndim;
  for (int32_t back = 1; back <= rank; back++) {
    int64_t a = from_end(shape, *ndim, back), b = from_end(other, other_ndim, back);
    if (a != b && a != 1 && b != 1) return false;
  }
  for (int32_t back = 1; back <= rank; back++) {
    int64_t a = from_end(shape, *ndim, back);
    shape[rank - back] = a == 1 ? from_end(other, other_ndim, back) : a;
  }
  *ndim = rank;
  return true;
}

void crossrig_broadcast_steps(size_t *steps, int32_t ndim, const int64_t *operand,
                              int32_t operand_ndim) {
  size_t step = 1;
  for (int32_t back = 1; back <= ndim; back++) {
    size_t extent = (size_t)from_end(operand, operand_ndim, back);
    steps[ndim - back] = extent == 1 ? 0 : step;
    step *= extent;
  }
}
