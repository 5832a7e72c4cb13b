/* The ufuncs that the suite knows and the reference runtime lacks. */
#include <math.h>

#include "engine.h"

#define REAL(name, arity, result, expression) \
  FLOATING(name, expression) OP(name, arity, result, false, NULL, NULL, name##_f)
#define LIBM(name) REAL(name, 1, SAME, name(a))
#define NUMERIC(name, arity, result, takes_bool, on_signed, on_unsigned, on_float) \
  SIGNED(name, on_signed)                                                          \
  UNSIGNED(name, on_unsigned)                                                      \
  FLOATING(name, on_float) OP(name, arity, result, takes_bool, name##_s, name##_u, name##_f)

/* clang-format off */
NUMERIC(fmax, 2, SAME, true, a < b ? b : a, a < b ? b : a, fmax(a, b))
NUMERIC(fmin, 2, SAME, true, a < b ? a : b, a < b ? a : b, fmin(a, b))
NUMERIC(fmod, 2, COUNT, true, b == 0 || b == -1 ? 0 : a % b, b ? a % b : 0, fmod(a, b))
NUMERIC(negative, 1, SAME, false, -(uint64_t)a, -a, -a)
NUMERIC(positive, 1, SAME, false, a, a, a)
NUMERIC(square, 1, SAME, false, (uint64_t)a * (uint64_t)a, a * a, a * a)
NUMERIC(sign, 1, SAME, false, (a > 0) - (a < 0), a > 0, a > 0 ? 1 : a < 0 ? -1 : a)
NUMERIC(abs, 1, SAME, true, a < 0 ? -(uint64_t)a : (uint64_t)a, a, fabs(a))
REAL(copysign, 2, SAME, copysign(a, b))
REAL(hypot, 2, SAME, hypot(a, b))
REAL(arctan2, 2, SAME, atan2(a, b))
REAL(reciprocal, 1, SAME, 1 / a)
REAL(isnan, 1, TRUTH, a != a)
REAL(isinf, 1, TRUTH, fabs(a) == INFINITY)
REAL(isfinite, 1, TRUTH, fabs(a) < INFINITY)
REAL(signbit, 1, TRUTH, copysign(1, a) < 0)
LIBM(fabs) LIBM(sqrt) LIBM(floor) LIBM(ceil) LIBM(trunc) LIBM(rint)
LIBM(exp) LIBM(exp2) LIBM(expm1) LIBM(log) LIBM(log2) LIBM(log1p)
LIBM(sin) LIBM(cos) LIBM(tan) LIBM(tanh)
    /* clang-format on */
