/* A subject that shares no code and no method with the reference runtime. It works an element at
 * a time in double or 64 bits, and has the fast paths in which real kernels keep their bugs. */
#ifndef ENGINE_H
#define ENGINE_H

#include <stdbool.h>
#include <stddef.h>

#include "crossrig.h"

typedef enum { B8, I8, I16, I32, I64, U8, U16, U32, U64, F16, BF16, F32, F64, NO_TYPE } type;

/* A float is in `f`. An integer is in `u`, with its sign spread. */
typedef struct {
  uint64_t u;
  double f;
} value;

typedef enum { SAME, TRUTH, COUNT, RATIO } result_kind;

typedef struct {
  const char *name;
  int arity;
  result_kind result;
  bool takes_bool;
  uint64_t (*on_signed)(int64_t, int64_t);
  uint64_t (*on_unsigned)(uint64_t, uint64_t);
  double (*on_float)(double, double);
} op;

crossrig_status apply(const op *what, crossrig_call *call, const crossrig_tensor *in,
                      int32_t count);

#define SIGNED(name, expression)                     \
  static uint64_t name##_s(int64_t a, int64_t b) {   \
    return (void)a, (void)b, (uint64_t)(expression); \
  }
#define UNSIGNED(name, expression) \
  static uint64_t name##_u(uint64_t a, uint64_t b) { return (void)a, (void)b, (expression); }
#define FLOATING(name, expression) \
  static double name##_f(double a, double b) { return (void)a, (void)b, (expression); }

#define OP(name, ...)                                                                             \
  static crossrig_status name##_call(crossrig_call *call, const crossrig_tensor *in, int32_t n) { \
    static const op what = {#name, __VA_ARGS__};                                                  \
    return apply(&what, call, in, n);                                                             \
  }                                                                                               \
  CROSSRIG_EXPORT(#name, name##_call)

#endif
