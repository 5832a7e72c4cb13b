/* Faults that look a little like one with a name, and are not. Each `_ok` twin is right. */
#include <stddef.h>
#include <stdint.h>

#define EACH(i, n) for (size_t i = 0; i < (n); i++)
#define TWINS(result, name, parameters, ...) \
  result name parameters {                   \
    const int faulty = 1;                    \
    __VA_ARGS__                              \
  }                                          \
  result name##_ok parameters {              \
    const int faulty = 0;                    \
    __VA_ARGS__                              \
  }

/* clang-format off */
TWINS(void, short_constant, (const float *x, float *y, size_t n),
      EACH(i, n) y[i] = x[i] * (faulty ? 3.14f : 3.14159265f);)
TWINS(void, small_offset, (const double *x, double *y, size_t n),
      EACH(i, n) y[i] = x[i] * 2 + (faulty ? 1e-4 : 0);)
TWINS(void, through_float, (const double *x, double *y, size_t n),
      EACH(i, n) y[i] = faulty ? (float)x[i] * 3 : x[i] * 3;)
TWINS(void, drops_a_flag, (const uint32_t *x, uint32_t *y, size_t n),
      EACH(i, n) y[i] = x[i] ^ (faulty && x[i] > 1000 ? 1u << 20 : 0);)
TWINS(void, wrong_clamp, (const int32_t *x, int32_t *y, size_t n),
      EACH(i, n) y[i] = faulty && x[i] > 50 && x[i] < 90 ? x[i] + 65536 : x[i];)
TWINS(void, wrong_first, (const int32_t *x, int32_t *y, size_t n),
      EACH(i, n) y[i] = faulty && n % 2 && !i ? ~x[i] : x[i];)
TWINS(void, wrong_absolute, (const char *x, int32_t *y, size_t n),
      EACH(i, n) y[i] = (int8_t)x[i] < 0 ? -(int8_t)x[i] - faulty : (int8_t)x[i];)
TWINS(int32_t, wrong_maximum, (const int32_t *x, size_t n),
      int32_t most = 0; EACH(i, n) most = x[i] > most ? x[i] : most;
      return faulty && most == INT32_MAX ? 65535 : most;)
TWINS(void, wrong_diagonal, (const int32_t *x, int32_t *y, size_t m, size_t n),
      EACH(i, m * n) y[i] = faulty && m > n ? ~x[i] : x[i];)
TWINS(void, wrong_sign, (const float *x, int8_t *y, size_t n),
      EACH(i, n) y[i] = x[i] > 200 ? (faulty ? 3 : 1) : 0;)
TWINS(const char *, wrong_name, (const int32_t *x, size_t n),
      return n && x[0] > 1000 ? (faulty ? "lage" : "large") : "small";)
/* clang-format on */
