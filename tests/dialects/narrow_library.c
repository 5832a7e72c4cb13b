/* subtract, maximum, divide and remainder for float32 and int16, as a library with rules of its own
 * has them: it aborts on whatever those rules leave out.
 *
 * -DRULE is NONE, SECOND_TO_FIRST or REPEAT. Tensors have rank 4 at most, and are not empty.
 * Results lose their leading 1s. Integers divide as in C. The comments that say FAULT mark where
 * tests plant faults. */
#include <math.h>
#include <stdlib.h>

#include "crossrig.h"

enum { NONE, SECOND_TO_FIRST, REPEAT };
enum { MAX_RANK = 4 };

static void require(int holds) {
  if (!holds) abort();
}

/* Innermost first. */
static void extents(const crossrig_tensor *tensor, int64_t *n) {
  require(tensor->ndim <= MAX_RANK);
  for (int axis = 0; axis < MAX_RANK; axis++) {
    n[axis] = axis < tensor->ndim ? tensor->shape[tensor->ndim - 1 - axis] : 1;
    require(n[axis] > 0);
  }
}

static float on_floats(char op, float x, float y) {
  if (op == 'M') return x > y || x != x ? x : y;
  return op == '-' ? x - y : op == '/' ? x / y : fmodf(x, y);
}

static int16_t on_integers(char op, int16_t x, int16_t y) {
  if (op == 'M') return x > y ? x : y;
  if (op == '-') return (int16_t)(x - y);
  require(y != 0 && !(x == INT16_MIN && y == -1));
  return (int16_t)(op == '/' ? x / y : x % y);
}

static crossrig_status apply(crossrig_call *call, const crossrig_tensor *in, char op) {
  int floats = in->dtype.code == CROSSRIG_FLOAT && in->dtype.bits == 32;
  require(floats || (in->dtype.code == CROSSRIG_INT && in->dtype.bits == 16));
  int64_t n[MAX_RANK], m[MAX_RANK];
  extents(&in[0], n);
  extents(&in[1], m);
  require(RULE == NONE ? in[1].ndim == in[0].ndim : in[1].ndim <= in[0].ndim);
  for (int axis = 0; axis < MAX_RANK; axis++) {
    int stretches = RULE != NONE && m[axis] == 1, tiles = RULE == REPEAT && n[axis] % m[axis] == 0;
    require(m[axis] == n[axis] || stretches || tiles);
  }
  int lost = 0;
  while (lost < in->ndim && in->shape[lost] == 1) lost++;
  void *out = crossrig_output(call, NULL, in->dtype, in->shape + lost, in->ndim - lost);
  if (!out) return crossrig_error(call, "out of memory");

  int64_t total = n[0] * n[1] * n[2] * n[3];
  /* FAULT before */
  for (int64_t at = 0; at < total; at++) {
    int64_t i[MAX_RANK], j[MAX_RANK], rest = at;
    for (int axis = 0; axis < MAX_RANK; rest /= n[axis++]) {
      i[axis] = rest % n[axis];
      j[axis] = i[axis] % m[axis];
    }
    /* FAULT axes */
    int64_t from = j[0] + m[0] * (j[1] + m[1] * (j[2] + m[2] * j[3]));
    /* FAULT index */
    if (floats) {
      float x = ((const float *)in[0].data)[at], y = ((const float *)in[1].data)[from];
      /* FAULT floats */
      ((float *)out)[at] = on_floats(op, x, y);
    } else {
      int16_t x = ((const int16_t *)in[0].data)[at], y = ((const int16_t *)in[1].data)[from];
      /* FAULT integers */
      ((int16_t *)out)[at] = on_integers(op, x, y);
    }
  }
  return CROSSRIG_OK;
}

#define EXPORT(name, op)                                                             \
  static crossrig_status call_##name(crossrig_call *call, const crossrig_tensor *in, \
                                     int32_t count) {                                \
    require(count == 2);                                                             \
    return apply(call, in, op);                                                      \
  }                                                                                  \
  CROSSRIG_EXPORT(#name, call_##name)

EXPORT(subtract, '-')
EXPORT(maximum, 'M')
EXPORT(lib_div, '/')
EXPORT(remainder, '%')
