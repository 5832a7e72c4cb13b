/* NumPy's elementwise ops, with NumPy's answers where C's differ or are undefined. */
#include <math.h>

#include "ufunc.h"

typedef int64_t element_i;
typedef uint64_t element_u;
typedef float element_f;
typedef double element_d;

/* Clang would use AltiVec on powerpc64, which flushes subnormal numbers to zero. */
#ifdef __clang__
#define SCALAR _Pragma("clang loop vectorize(disable) interleave(disable)")
#else
#define SCALAR
#endif

/* Defines `name_from`, which reads the block member `from` as `a` and `b` and writes `to`. */
#define KERNEL(name, from, to, expression)                                                         \
  static void name##_##from(crossrig_block *out, const crossrig_block *x, const crossrig_block *y, \
                            size_t count) {                                                        \
    SCALAR for (size_t k = 0; k < count; k++) {                                                    \
      element_##from a = x->from[k], b = y->from[k];                                               \
      (void)b;                                                                                     \
      out->to[k] = (element_##to)(expression);                                                     \
    }                                                                                              \
  }

#define FLOAT_KERNELS(name, expression) \
  KERNEL(name, f, f, expression) KERNEL(name, d, d, expression)

#define DESCRIBE(name, arity, gives, ...) \
  static const crossrig_ufunc name##_op = {#name, arity, CROSSRIG_GIVES_##gives, {__VA_ARGS__}};

#define UFUNC(name, ...)                                                                          \
  DESCRIBE(name, __VA_ARGS__)                                                                     \
  static crossrig_status call_##name(crossrig_call *call, const crossrig_tensor *in, int32_t n) { \
    return crossrig_apply_ufunc(&name##_op, call, in, n);                                         \
  }                                                                                               \
  CROSSRIG_EXPORT(#name, call_##name)

#define EACH_DOMAIN(name) name##_i, name##_u, name##_f, name##_d

/* Signed integers use the unsigned kernel where the bits are the same: it wraps by definition. */
#define SIGNLESS(name) name##_u, name##_u, name##_f, name##_d

#define PREDICATE(name, arity, expression) \
  KERNEL(name, i, u, expression)           \
  KERNEL(name, u, u, expression)           \
  KERNEL(name, f, u, expression)           \
  KERNEL(name, d, u, expression)           \
  UFUNC(name, arity, BOOL, EACH_DOMAIN(name))

#define BITWISE(name, expression) \
  KERNEL(name, u, u, expression)  \
  UFUNC(name, 2, SAME, name##_u, name##_u)

#define EXTREME(name, beats)                         \
  KERNEL(name, i, i, a beats b ? a : b)              \
  KERNEL(name, u, u, a beats b ? a : b)              \
  FLOAT_KERNELS(name, a beats b || isnan(a) ? a : b) \
  UFUNC(name, 2, SAME, EACH_DOMAIN(name))

static int64_t floored_quotient(int64_t a, int64_t b) {
  if (b == 0) return 0;
  if (b == -1) return (int64_t)(0 - (uint64_t)a); /* INT64_MIN / -1 traps. */
  int64_t quotient = a / b;
  return quotient - (quotient * b != a && (a < 0) != (b < 0));
}

static int64_t floored_remainder(int64_t a, int64_t b) {
  if (b == 0 || b == -1) return 0;
  int64_t rest = a % b;
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

/* floor(a / b) would be wrong wherever the division rounds up to a whole number: 1 // 0.1 is 9. */
#define FLOORED_FLOAT(T, suffix)                          \
  static T floored_remainder_##T(T a, T b) {              \
    T rest = fmod##suffix(a, b);                          \
    if (rest == 0) return copysign##suffix(0, b);         \
    return (rest < 0) != (b < 0) ? rest + b : rest;       \
  }                                                       \
  static T floored_quotient_##T(T a, T b) {               \
    if (b == 0) return a / b;                             \
    T rest = fmod##suffix(a, b), nearly = (a - rest) / b; \
    if (rest != 0 && (rest < 0) != (b < 0)) nearly -= 1;  \
    if (nearly == 0) return copysign##suffix(0, a / b);   \
    T whole = floor##suffix(nearly);                      \
    return nearly - whole > (T)0.5 ? whole + 1 : whole;   \
  }
FLOORED_FLOAT(float, f)
FLOORED_FLOAT(double, )

static uint64_t wrapped_power(uint64_t base, uint64_t exponent) {
  uint64_t result = 1;
  for (; exponent; exponent >>= 1, base *= base) {
    if (exponent & 1) result *= base;
  }
  return result;
}

static int64_t shift_in_sign(int64_t a, uint64_t by) {
  if (by > 63) by = 63;
  return a < 0 ? ~(~a >> by) : a >> by;
}

/* clang-format off */
KERNEL(add, u, u, a + b)
FLOAT_KERNELS(add, a + b)
UFUNC(add, 2, SAME, SIGNLESS(add))

KERNEL(multiply, u, u, a * b)
FLOAT_KERNELS(multiply, a * b)
UFUNC(multiply, 2, SAME, SIGNLESS(multiply))

KERNEL(subtract, u, u, a - b)
FLOAT_KERNELS(subtract, a - b)
DESCRIBE(subtract, 2, SAME, SIGNLESS(subtract))

KERNEL(divide, i, d, (double)a / (double)b)
KERNEL(divide, u, d, (double)a / (double)b)
FLOAT_KERNELS(divide, a / b)
UFUNC(divide, 2, FRACTION, EACH_DOMAIN(divide))

KERNEL(floor_divide, i, i, floored_quotient(a, b))
KERNEL(floor_divide, u, u, b ? a / b : 0)
KERNEL(floor_divide, f, f, floored_quotient_float(a, b))
KERNEL(floor_divide, d, d, floored_quotient_double(a, b))
UFUNC(floor_divide, 2, NUMBER, EACH_DOMAIN(floor_divide))

KERNEL(remainder, i, i, floored_remainder(a, b))
KERNEL(remainder, u, u, b ? a % b : 0)
KERNEL(remainder, f, f, floored_remainder_float(a, b))
KERNEL(remainder, d, d, floored_remainder_double(a, b))
UFUNC(remainder, 2, NUMBER, EACH_DOMAIN(remainder))

KERNEL(power, u, u, wrapped_power(a, b))
KERNEL(power, f, f, powf(a, b))
KERNEL(power, d, d, pow(a, b))
DESCRIBE(power, 2, NUMBER, SIGNLESS(power))

EXTREME(maximum, >)
EXTREME(minimum, <)

PREDICATE(equal, 2, a == b)
PREDICATE(not_equal, 2, a != b)
PREDICATE(less, 2, a < b)
PREDICATE(less_equal, 2, a <= b)
PREDICATE(greater, 2, a > b)
PREDICATE(greater_equal, 2, a >= b)
PREDICATE(logical_and, 2, a != 0 && b != 0)
PREDICATE(logical_or, 2, a != 0 || b != 0)
PREDICATE(logical_xor, 2, (a != 0) != (b != 0))
PREDICATE(logical_not, 1, a == 0)

BITWISE(bitwise_and, a & b)
BITWISE(bitwise_or, a | b)
BITWISE(bitwise_xor, a ^ b)

KERNEL(invert, u, u, ~a)
DESCRIBE(invert, 1, SAME, invert_u, invert_u)

KERNEL(left_shift, u, u, b < 64 ? a << b : 0)
UFUNC(left_shift, 2, NUMBER, left_shift_u, left_shift_u)

KERNEL(right_shift, i, i, shift_in_sign(a, (uint64_t)b))
KERNEL(right_shift, u, u, b < 64 ? a >> b : 0)
UFUNC(right_shift, 2, NUMBER, right_shift_i, right_shift_u)
/* clang-format on */

static bool is_bool(const crossrig_tensor *inputs, int32_t count) {
  return count > 0 && crossrig_type_of(inputs[0].dtype) == CROSSRIG_T_BOOL;
}

static crossrig_status subtract(crossrig_call *call, const crossrig_tensor *inputs, int32_t count) {
  if (is_bool(inputs, count)) return CROSSRIG_UNSUPPORTED;
  return crossrig_apply_ufunc(&subtract_op, call, inputs, count);
}
CROSSRIG_EXPORT("subtract", subtract)

static crossrig_status invert(crossrig_call *call, const crossrig_tensor *inputs, int32_t count) {
  const crossrig_ufunc *op = count == 1 && is_bool(inputs, count) ? &logical_not_op : &invert_op;
  return crossrig_apply_ufunc(op, call, inputs, count);
}
CROSSRIG_EXPORT("invert", invert)

static bool has_negative_integer(const crossrig_tensor *tensor) {
  crossrig_type type = crossrig_type_of(tensor->dtype);
  if (crossrig_domain_of(type) != CROSSRIG_AS_SIGNED) return false;
  size_t count = crossrig_element_count(tensor->shape, tensor->ndim);
  crossrig_block block;
  for (size_t done = 0; done < count; done += CROSSRIG_BLOCK_LENGTH) {
    size_t length = count - done < CROSSRIG_BLOCK_LENGTH ? count - done : CROSSRIG_BLOCK_LENGTH;
    crossrig_rows from = {(const char *)tensor->data + done * (tensor->dtype.bits / 8), 1, 0};
    crossrig_load_block(&block, type, &from, 1, length);
    for (size_t k = 0; k < length; k++) {
      if (block.i[k] < 0) return true;
    }
  }
  return false;
}

static crossrig_status power(crossrig_call *call, const crossrig_tensor *inputs, int32_t count) {
  crossrig_status status = crossrig_apply_ufunc(&power_op, call, inputs, count);
  if (status == CROSSRIG_OK && crossrig_element_count(inputs[0].shape, inputs[0].ndim) > 0 &&
      has_negative_integer(&inputs[1])) {
    return crossrig_error(call, "an integer cannot be raised to a negative power");
  }
  return status;
}
CROSSRIG_EXPORT("power", power)
