#include <math.h>

#include "engine.h"

static int64_t modulo(int64_t a, int64_t b) {
  if (b == 0) return 0;
  if (b == -1) return 0;
  int64_t r = a % b;
  return r && (r ^ b) < 0 ? r + b : r;
}

static uint64_t quotient(int64_t a, int64_t b) {
  if (b == 0) return 0;
  if (b == -1) return -(uint64_t)a;
  return (uint64_t)(a / b - (a % b && (a ^ b) < 0));
}

static double real_modulo(double a, double b) {
  double r = fmod(a, b);
  if (r == 0) return b < 0 ? -0.0 : 0.0;
  return !signbit(r) == !signbit(b) ? r : r + b;
}

static double real_quotient(double a, double b) {
  if (b == 0) return a / b;
  double r = fmod(a, b), q = rint((a - r) / b) - (r != 0 && (r < 0) != (b < 0));
  return q == 0 ? (!signbit(a) == !signbit(b) ? 0.0 : -0.0) : q;
}

static uint64_t raised(uint64_t a, uint64_t b) {
  if (b == 0) return 1;
  uint64_t root = raised(a, b / 2);
  return root * root * (b % 2 ? a : 1);
}

#define ALL(name) name##_s, name##_u, name##_f
#define TEST(name, arity, expression) \
  SIGNED(name, expression)            \
  UNSIGNED(name, expression) FLOATING(name, expression) OP(name, arity, TRUTH, true, ALL(name))
#define WRAPPING(name, takes_bool, expression) \
  UNSIGNED(name, expression)                   \
  FLOATING(name, expression) OP(name, 2, SAME, takes_bool, NULL, name##_u, name##_f)
#define BITS(name, arity, takes_bool, expression) \
  UNSIGNED(name, expression) OP(name, arity, SAME, takes_bool, NULL, name##_u, NULL)

/* clang-format off */
WRAPPING(add, true, a + b)
WRAPPING(subtract, false, a - b)
WRAPPING(multiply, true, a * b)

FLOATING(divide, a / b)
OP(divide, 2, RATIO, true, NULL, NULL, divide_f)

SIGNED(floor_divide, quotient(a, b))
UNSIGNED(floor_divide, b ? a / b : 0)
FLOATING(floor_divide, real_quotient(a, b))
OP(floor_divide, 2, COUNT, true, ALL(floor_divide))

SIGNED(remainder, modulo(a, b))
UNSIGNED(remainder, b ? a % b : 0)
FLOATING(remainder, real_modulo(a, b))
OP(remainder, 2, COUNT, true, ALL(remainder))

UNSIGNED(power, raised(a, b))
FLOATING(power, pow(a, b))
OP(power, 2, COUNT, true, NULL, power_u, power_f)

SIGNED(maximum, a < b ? b : a)
UNSIGNED(maximum, a < b ? b : a)
FLOATING(maximum, isnan(b) || a < b ? b : a)
OP(maximum, 2, SAME, true, ALL(maximum))

SIGNED(minimum, a < b ? a : b)
UNSIGNED(minimum, a < b ? a : b)
FLOATING(minimum, isnan(a) || a < b ? a : b)
OP(minimum, 2, SAME, true, ALL(minimum))

TEST(equal, 2, a == b)
TEST(not_equal, 2, a != b)
TEST(less, 2, a < b)
TEST(less_equal, 2, a <= b)
TEST(greater, 2, a > b)
TEST(greater_equal, 2, a >= b)
TEST(logical_and, 2, a && b)
TEST(logical_or, 2, a || b)
TEST(logical_xor, 2, !a != !b)
TEST(logical_not, 1, !a)

BITS(bitwise_and, 2, true, a & b)
BITS(bitwise_or, 2, true, a | b)
BITS(bitwise_xor, 2, true, a ^ b)
BITS(invert, 1, false, ~a)

UNSIGNED(left_shift, b > 63 ? 0 : a << b)
OP(left_shift, 2, COUNT, true, NULL, left_shift_u, NULL)

SIGNED(right_shift, a >> (b < 0 || b > 63 ? 63 : b))
UNSIGNED(right_shift, b > 63 ? 0 : a >> b)
OP(right_shift, 2, COUNT, true, right_shift_s, right_shift_u, NULL)

OP(where, 3, SAME, true, NULL, NULL, NULL)
/* clang-format on */
