/* What each op does to single values, with ONNX's meaning.
 *
 * Every dtype is computed in one of four families: signed, unsigned, float or double. Integers
 * are widened to 64 bits and wrap when they are stored, so nothing here overflows a signed type. */
#ifndef CRM_FORMULAS_H
#define CRM_FORMULAS_H

#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define CRM_SAME(x) (x)
#define CRM_NONZERO(x) ((x) != 0)
#define CRM_NOT(x) (!(x))
#define CRM_EQUAL(a, b) ((a) == (b))
#define CRM_LESS(a, b) ((a) < (b))
#define CRM_LESS_OR_EQUAL(a, b) ((a) <= (b))
#define CRM_GREATER(a, b) ((a) > (b))
#define CRM_GREATER_OR_EQUAL(a, b) ((a) >= (b))
#define CRM_AND(a, b) ((a) & (b))
#define CRM_OR(a, b) ((a) | (b))
#define CRM_XOR(a, b) ((a) ^ (b))
#define CRM_WHERE(condition, a, b) ((condition) ? (a) : (b))

/* On x87, Clang keeps extra bits through casts and assignments. Only a store drops them. */
#ifdef __i386__
#define CRM_ROUNDED volatile
#else
#define CRM_ROUNDED
#endif

/* C leaves an out-of-range conversion undefined, and CPUs disagree. This one is the same on all:
 * NaN is 0, and the rest is limited to what 64 bits hold. */
static inline uint64_t crm_truncate(double x) {
  if (x >= 0) return x < 0x1p64 ? (uint64_t)x : UINT64_MAX;
  if (x < 0) return (uint64_t)(x > -0x1p63 ? (int64_t)x : INT64_MIN);
  return 0;
}

/* Rounds to odd, so that rounding again to 16 bits gives what rounding once would have. */
static inline float crm_narrow(double x) {
  CRM_ROUNDED float rounded = (float)x;
  float result = rounded;
  if (result == x || x != x) return result;
  uint32_t bits;
  memcpy(&bits, &result, sizeof bits);
  bits = (bits - (fabs(result) > fabs(x))) | 1;
  memcpy(&result, &bits, sizeof bits);
  return result;
}

#define CRM_FORMULA(name, T, parameters, result) \
  static inline T crm_##name parameters {        \
    CRM_ROUNDED T value = (T)(result);           \
    return value;                                \
  }
#define CRM_FORMULA_1(name, T, result) CRM_FORMULA(name, T, (T a), result)
#define CRM_FORMULA_2(name, T, result) CRM_FORMULA(name, T, (T a, T b), result)

#define CRM_INTEGER_FORMULAS(family, T)                                                 \
  typedef T crm_##family;                                                               \
  typedef uint64_t crm_total_##family;                                                  \
  CRM_FORMULA_1(neg_##family, T, 0 - (uint64_t)a)                                       \
  CRM_FORMULA_1(relu_##family, T, a > 0 ? a : 0)                                        \
  CRM_FORMULA_1(erf_##family, T, erf((double)a))                                        \
  CRM_FORMULA_2(add_##family, T, (uint64_t)a + (uint64_t)b)                             \
  CRM_FORMULA_2(sub_##family, T, (uint64_t)a - (uint64_t)b)                             \
  CRM_FORMULA_2(mul_##family, T, (uint64_t)a *(uint64_t)b)                              \
  CRM_FORMULA_2(max_##family, T, a > b ? a : b)                                         \
  CRM_FORMULA_2(min_##family, T, a < b ? a : b)                                         \
  CRM_FORMULA_2(prelu_##family, T, a > 0 ? a : crm_mul_##family(a, b))                  \
  CRM_FORMULA_2(left_##family, T, (uint64_t)b < 64 ? (uint64_t)a << b : 0)              \
  static inline T crm_average_##family(uint64_t total, size_t count) {                  \
    return count ? (T)total / (T)count : 0;                                             \
  }                                                                                     \
  static inline T crm_blend_##family(T x, float alpha, T y, float beta) {               \
    if (alpha == truncf(alpha) && beta == truncf(beta)) {                               \
      return (T)((uint64_t)x * crm_truncate(alpha) + (uint64_t)y * crm_truncate(beta)); \
    }                                                                                   \
    return (T)crm_truncate((double)x * alpha + (double)y * beta);                       \
  }

CRM_INTEGER_FORMULAS(signed, int64_t)
CRM_INTEGER_FORMULAS(unsigned, uint64_t)

/* Div truncates, where NumPy floors. Dividing by zero gives 0, where the CPU might trap. */
CRM_FORMULA_2(div_signed, int64_t, b == 0 ? 0 : b == -1 ? crm_neg_signed(a) : a / b)
CRM_FORMULA_2(fmod_signed, int64_t, b == 0 || b == -1 ? 0 : a % b)
CRM_FORMULA_2(right_signed, int64_t, a >> ((uint64_t)b < 64 ? b : 63))
CRM_FORMULA_1(abs_signed, int64_t, a < 0 ? crm_neg_signed(a) : a)
CRM_FORMULA_2(div_unsigned, uint64_t, b ? a / b : 0)
CRM_FORMULA_2(fmod_unsigned, uint64_t, b ? a % b : 0)
CRM_FORMULA_2(mod_unsigned, uint64_t, crm_fmod_unsigned(a, b))
CRM_FORMULA_2(right_unsigned, uint64_t, b < 64 ? a >> b : 0)
CRM_FORMULA_1(abs_unsigned, uint64_t, a)

static inline int64_t crm_mod_signed(int64_t a, int64_t b) {
  int64_t rest = crm_fmod_signed(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

/* An integer to a power, named by the exponent's family. */
static inline int64_t crm_power_unsigned(int64_t base, uint64_t exponent) {
  uint64_t result = 1;
  for (uint64_t factor = (uint64_t)base; exponent; exponent >>= 1, factor *= factor) {
    if (exponent & 1) result *= factor;
  }
  return (int64_t)result;
}

static inline int64_t crm_power_signed(int64_t base, int64_t exponent) {
  if (exponent < 0 && base != 1 && base != -1) return 0;
  return crm_power_unsigned(base, (uint64_t)exponent);
}

static inline int64_t crm_power_double(int64_t base, double exponent) {
  return (int64_t)crm_truncate(pow((double)base, exponent));
}

/* `f` is the suffix of math.h's functions for T. NaN passes through max, min and relu.
 * Written as a comparison, relu becomes NEON's vmax under Clang, and that flushes subnormals. */
#define CRM_REAL_FORMULAS(T, f)                                                             \
  typedef T crm_##T;                                                                        \
  typedef double crm_total_##T;                                                             \
  CRM_FORMULA_1(neg_##T, T, -a)                                                             \
  CRM_FORMULA_1(abs_##T, T, fabs##f(a))                                                     \
  CRM_FORMULA_1(exp_##T, T, exp##f(a))                                                      \
  CRM_FORMULA_1(log_##T, T, log##f(a))                                                      \
  CRM_FORMULA_1(sqrt_##T, T, sqrt##f(a))                                                    \
  CRM_FORMULA_1(erf_##T, T, erf##f(a))                                                      \
  CRM_FORMULA_1(tanh_##T, T, tanh##f(a))                                                    \
  CRM_FORMULA_1(sigmoid_##T, T, a < 0 ? exp##f(a) / (1 + exp##f(a)) : 1 / (1 + exp##f(-a))) \
  CRM_FORMULA_1(relu_##T, T, signbit(a) && a == a ? 0 : a)                                  \
  CRM_FORMULA_2(add_##T, T, a + b)                                                          \
  CRM_FORMULA_2(sub_##T, T, a - b)                                                          \
  CRM_FORMULA_2(mul_##T, T, (a) * (b))                                                      \
  CRM_FORMULA_2(div_##T, T, a / b)                                                          \
  CRM_FORMULA_2(fmod_##T, T, fmod##f(a, b))                                                 \
  CRM_FORMULA_2(max_##T, T, a > b || a != a ? a : b)                                        \
  CRM_FORMULA_2(min_##T, T, a < b || a != a ? a : b)                                        \
  CRM_FORMULA_2(prelu_##T, T, a < 0 ? a * b : a)                                            \
  static inline T crm_mod_##T(T a, T b) {                                                   \
    T rest = fmod##f(a, b);                                                                 \
    if (rest == 0) return copysign##f(0, b);                                                \
    return (rest < 0) != (b < 0) ? rest + b : rest;                                         \
  }                                                                                         \
  static inline T crm_average_##T(double total, size_t count) {                             \
    return (T)(total / (double)count);                                                      \
  }                                                                                         \
  static inline T crm_blend_##T(T x, float alpha, T y, float beta) {                        \
    return crm_add_##T(crm_mul_##T(x, alpha), crm_mul_##T(y, beta));                        \
  }

CRM_REAL_FORMULAS(float, f)
CRM_REAL_FORMULAS(double, )

#define CRM_CLIP_FORMULA(family)                                                 \
  static inline crm_##family crm_clip_##family(crm_##family x, crm_##family low, \
                                               crm_##family high) {              \
    if (x < low) x = low;                                                        \
    return x > high ? high : x;                                                  \
  }

CRM_CLIP_FORMULA(signed)
CRM_CLIP_FORMULA(unsigned)
CRM_CLIP_FORMULA(float)
CRM_CLIP_FORMULA(double)

#endif
