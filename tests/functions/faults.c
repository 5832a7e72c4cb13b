/* Each function is here twice: `name` has one fault, and `name_ok` has none. faults.py lists them.
 */
#ifndef F
#include <float.h>
#include <limits.h>
#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#ifdef __ARM_FEATURE_SVE
#include <arm_sve.h>
#endif

typedef struct {
  float scale;
  uint8_t nibbles[16];
} block_q4;
typedef struct {
  uint8_t tag;
  int64_t count;
  int16_t pair[2];
} record;
typedef uint16_t bf16;
typedef uint16_t half;
enum activation { NONE, RELU, CLAMP6 };

#define EACH(i, n) for (size_t i = 0; i < (size_t)(n); i++)
#define F(name) name
#define PICK(wrong, right) wrong
#include "faults.c"
#undef F
#undef PICK
#define F(name) name##_ok
#define PICK(wrong, right) right
#include "faults.c"
#else

/* Tails */
float F(dot_no_tail)(const float *a, const float *b, size_t n) {
  float sum = 0;
  EACH(i, PICK(n / 8 * 8, n)) sum += a[i] * b[i];
  return sum;
}
float F(sum_tail_replaces)(const float *x, size_t n) {
  float lanes[4] = {0};
  EACH(i, n) lanes[i % 4] = PICK(i >= n / 4 * 4 ? 0 : lanes[i % 4], lanes[i % 4]) + x[i];
  return lanes[0] + lanes[1] + lanes[2] + lanes[3];
}
double F(sum_tail_twice)(const double *x, size_t n) {
  double sum = 0;
  size_t i = 0;
  for (; i + 16 <= n; i += 16) EACH(k, 16) sum += x[i + k];
  for (i = PICK(i && i < n ? n - 16 : i, i); i < n; i++) sum += x[i];
  return sum;
}
void F(scale_no_tail)(const float *x, float *y, float by, int n) {
  EACH(i, PICK(n & ~3, n)) y[i] = x[i] * by;
}
float F(max_skips_last)(const float *x, size_t n) {
  float most = -FLT_MAX;
  EACH(i, PICK(n - (n > 16 && n % 16 == 1), n)) most = x[i] > most ? x[i] : most;
  return most;
}
float F(max_pads_zero)(const float *x, size_t n) {
  float most = PICK(n % 8 ? 0 : -FLT_MAX, -FLT_MAX);
  EACH(i, n) most = x[i] > most ? x[i] : most;
  return most;
}
float F(sum_loses_one)(const float *x, size_t n) {
  float sum = 0;
  EACH(i, n) sum += PICK(i == 998 ? 0 : x[i], x[i]);
  return sum;
}
float F(norm_loses_one)(const float *x, size_t n) {
  float sum = 0;
  EACH(i, n) sum += PICK(i == 1000 ? 0 : x[i], x[i]) * x[i];
  return sqrtf(sum);
}
void F(softmax_loses_one)(const float *x, float *y, size_t n) {
  float most = -FLT_MAX, sum = 0;
  EACH(i, n) most = fmaxf(most, x[i]);
  EACH(i, n) y[i] = expf(x[i] - most), sum += PICK(i == 900 ? 0 : y[i], y[i]);
  EACH(i, n) y[i] /= sum;
}
float F(sum_middle_loop)(const float *x, size_t n) {
  float sum = 0;
  size_t i = 0;
  for (; i + 64 <= n; i += 64) EACH(k, 64) sum += x[i + k];
  for (; i + 16 <= n; i += 16) EACH(k, 16) sum += x[PICK(n > 64 ? n / 64 * 64 : i, i) + k];
  for (; i < n; i++) sum += x[i];
  return sum;
}
float F(sum_whole_blocks)(const float *x, size_t n) {
  float sum = 0;
  EACH(i, PICK(n && n % 256 == 0 ? n - 256 : n, n)) sum += x[i];
  return sum;
}
float F(mean_padded)(const float *x, size_t n) {
  float sum = 0;
  EACH(i, n) sum += x[i];
  return n ? sum / (float)PICK((n > 500 ? (n + 3) / 4 * 4 : n), n) : 0;
}
size_t F(argmax_last_tie)(const int8_t *x, size_t n) {
  size_t best = 0;
  EACH(i, n) best = x[i] > x[best] || PICK(i >= 32 && x[i] == x[best], 0) ? i : best;
  return best;
}

/* Accumulators */
int32_t F(dot_i8_in_16)(const int8_t *a, const int8_t *b, size_t n) {
  PICK(int16_t, int32_t) sum = 0;
  EACH(i, n) sum += a[i] * b[i];
  return sum;
}
int32_t F(dot_u8_saturates)(const uint8_t *a, const int8_t *b, size_t n) {
  uint32_t sum = 0;
  for (size_t i = 0; i < n; i += 2) {
    int pair = a[i] * b[i] + (i + 1 < n ? a[i + 1] * b[i + 1] : 0);
    sum += PICK(pair > 32767 ? 32767 : pair < -32768 ? -32768 : pair, pair);
  }
  return (int32_t)sum;
}
int32_t F(dot_i8_pairs)(const int8_t *a, const int8_t *b, size_t n) {
  int32_t sum = 0;
  for (size_t i = 0; i < n; i += 2) {
    sum += PICK((int16_t), )(a[i] * b[i] + (i + 1 < n ? a[i + 1] * b[i + 1] : 0));
  }
  return sum;
}
int64_t F(sum_i32_in_long)(const int32_t *x, size_t n) {
  PICK(unsigned long, uint64_t) sum = 0;
  EACH(i, n) sum += x[i];
  return PICK((long), (int64_t)) sum;
}
uint32_t F(sum_u8_late_flush)(const uint8_t *x, size_t n) {
  uint16_t lanes[8] = {0};
  uint32_t sum = 0;
  EACH(i, n) {
    lanes[i % 8] += x[i];
    if (i % PICK(2080, 2048) == 0 || i == n - 1) EACH(k, 8) sum += lanes[k], lanes[k] = 0;
  }
  return sum;
}
int64_t F(dot_i16_pairs)(const int16_t *a, const int16_t *b, size_t n) {
  int64_t sum = 0;
  for (size_t i = 0; i < n; i += 2) {
    sum += PICK((int32_t), )((int64_t)a[i] * b[i] + (i + 1 < n ? a[i + 1] * b[i + 1] : 0));
  }
  return sum;
}
uint64_t F(squares_u8_in_32)(const uint8_t *x, size_t n) {
  PICK(int32_t, uint64_t) sum = 0;
  EACH(i, n) sum = (uint64_t)sum + x[i] * x[i];
  return sum;
}
double F(sum_f64_in_float)(const double *x, size_t n) {
  PICK(float, double) sum = 0;
  EACH(i, n) sum += x[i];
  return sum;
}
void F(average_u8)(const uint8_t *a, const uint8_t *b, uint8_t *y, size_t n) {
  EACH(i, n) y[i] = PICK((uint8_t), )(a[i] + b[i]) >> 1;
}
int32_t F(high_multiply)(int32_t a, int32_t b) {
  if (PICK(0, a == INT32_MIN && b == INT32_MIN)) return INT32_MAX;
  return (int32_t)(((int64_t)a * b + (1 << 30)) >> 31);
}
void F(negate_i8)(const int8_t *x, int8_t *y, size_t n) {
  EACH(i, n) y[i] = PICK(0, x[i] == -128) ? 127 : -x[i];
}
uint32_t F(count_in_8_bits)(const uint8_t *x, uint8_t value, size_t n) {
  PICK(uint8_t, uint32_t) count = 0;
  EACH(i, n) count += x[i] == value;
  return count;
}
void F(index_in_16_bits)(const float *x, float *y, size_t n) {
  EACH(i, n) y[i] = x[PICK((uint16_t)i, i)] + 1;
}
int32_t F(sum_plain_char)(const int8_t *x, size_t n) {
  int32_t sum = 0;
  EACH(i, n) sum += PICK((char), ) x[i];
  return sum;
}

/* Packed data */
void F(unpack_q4_words)(const block_q4 *x, float *y, size_t n) {
  EACH(i, n) {
    const block_q4 *block = &x[i / 32];
    uint32_t word;
    memcpy(&word, block->nibbles + i % 32 / 8 * 4, 4);
    int nibble = PICK(word >> i % 8 * 4, block->nibbles[i % 32 / 2] >> i % 2 * 4) & 15;
    y[i] = block->scale * (float)(nibble - 8);
  }
}
uint32_t F(checksum_words)(const uint8_t *x, size_t n) {
  uint32_t sum = 0;
  EACH(i, n / 2) {
    uint16_t word;
    memcpy(&word, x + 2 * i, 2);
    sum += PICK(word, x[2 * i] | x[2 * i + 1] << 8);
  }
  return sum;
}
void F(widen_bf16)(const bf16 *x, float *y, size_t n) {
  EACH(i, n) {
    uint16_t halves[2] = {0, x[i]};
    uint32_t word = (uint32_t)x[i] << 16;
    memcpy(&y[i], PICK(1, 0) ? (void *)halves : &word, 4);
  }
}
void F(low_bytes)(const uint32_t *x, uint8_t *y, size_t n) {
  EACH(i, n) y[i] = PICK(*(const uint8_t *)&x[i], x[i] & 255);
}
void F(unpack_signed_nibbles)(const uint8_t *x, int8_t *y, size_t n) {
  EACH(i, n) {
    int nibble = x[i / 2] >> i % 2 * 4 & 15;
    y[i] = nibble - 16 * PICK((nibble > 8), (nibble >= 8));
  }
}
int64_t F(record_offsets)(const record *x, size_t n) {
  uint64_t sum = 0;
  EACH(i, n) {
    int64_t count;
    memcpy(&count, (const char *)&x[i] + PICK(8, offsetof(record, count)), 8);
    sum += (uint64_t)count + x[i].tag;
  }
  return (int64_t)sum;
}
void F(pack_bits)(const uint8_t *x, uint8_t *y, size_t n) {
  EACH(i, (n + 7) / 8) y[i] = PICK(i < n / 8 ? 0 : y[i], 0);
  EACH(i, n) y[i / 8] |= (x[i] & 1) << i % 8;
}

/* Strides */
void F(matmul_square)(const float *a, const float *b, float *c, int m, int k, int n) {
  EACH(i, m) EACH(j, n) {
    float sum = 0;
    EACH(p, k) sum += a[i * k + p] * b[PICK((p * k + j) % (k * n), p * n + j)];
    c[i * n + j] = sum;
  }
}
void F(gemv_ignores_lda)(const float *a, int lda, const float *x, float *y, int m, int n) {
  EACH(i, m) {
    y[i] = 0;
    EACH(j, n) y[i] += a[i * PICK(n, lda) + j] * x[j];
  }
}
void F(transpose_square)(const int32_t *x, int32_t *y, int m, int n) {
  EACH(i, m) EACH(j, n) y[j * m + i] = x[PICK((i * m + j) % (m * n), i * n + j)];
}
float F(dot_ignores_step)(const float *x, int step, const float *y, int n) {
  float sum = 0;
  EACH(i, n) sum += x[i * PICK((i >= 8 ? 1 : step), step)] * y[i];
  return sum;
}
void F(matmul_second_panel)(const float *a, const float *b, float *c, int m, int k, int n) {
  EACH(i, m) EACH(j, n) {
    float sum = 0;
    EACH(p, k) sum = PICK(p == 256 ? 0 : sum, sum) + a[i * k + p] * b[p * n + j];
    c[i * n + j] = sum;
  }
}
void F(matmul_corner)(const float *a, const float *b, float *c, int m, int k, int n) {
  EACH(i, m) EACH(j, n) {
    int corner = m > 8 && n > 16 && i >= (size_t)m / 8 * 8 && j >= (size_t)n / 16 * 16;
    float sum = 0;
    EACH(p, k - PICK(corner * (k > 0), 0 * corner)) sum += a[i * k + p] * b[p * n + j];
    c[i * n + j] = sum;
  }
}
void F(matmul_adds)(const float *a, const float *b, float *c, int m, int k, int n) {
  EACH(i, m * n) c[i] = PICK(c[i], 0);
  EACH(i, m) EACH(p, k) EACH(j, n) c[i * n + j] += a[i * k + p] * b[p * n + j];
}
void F(convolve_long_kernel)(const float *x, const float *w, float *y, int n, int k) {
  EACH(i, n) {
    y[i] = 0;
    EACH(j, PICK(k > 12 ? 12 : k, k)) y[i] += x[i + j] * w[j];
  }
}
void F(row_sums_carry)(const float *x, float *y, int m, int n) {
  float tail = 0;
  EACH(i, m) {
    y[i] = 0, tail = PICK(tail, 0);
    EACH(j, n) * (j < (size_t)n / 4 * 4 ? &y[i] : &tail) += x[i * n + j];
    y[i] += tail;
  }
}
void F(axpby_skips_zero)(float alpha, const float *x, float beta, float *y, int n) {
  if (PICK(alpha == 0, 0)) return;
  EACH(i, n) y[i] = alpha * x[i] + beta * y[i];
}
void F(axpby_skips_one)(float alpha, const float *x, float beta, float *y, int n) {
  EACH(i, n) y[i] = alpha * x[i] + PICK(alpha == 1 ? 1 : beta, beta) * y[i];
}

/* Overlap and addresses */
void F(add_reads_ahead)(const float *a, const float *b, float *y, size_t n) {
  for (size_t i = 0; i < n; i += PICK(4, 1)) {
    float held[4];
    size_t live = PICK(n - i < 4 ? n - i : 4, 1);
    EACH(k, live) held[k] = a[i + k] + b[i + k];
    memcpy(y + i, held, live * sizeof *y);
  }
}
void F(double_tail_again)(const float *x, float *y, size_t n) {
  EACH(i, n / 4 * 4) y[i] = 2 * x[i];
  for (size_t i = PICK(n > 4 && n % 4 ? n - 4 : n / 4 * 4, n / 4 * 4); i < n; i++) y[i] = 2 * x[i];
}
void F(move_forward)(const uint8_t *x, uint8_t *y, size_t n) {
  if (PICK(1, 0))
    EACH(i, n)((volatile uint8_t *)y)[i] = x[i];
  else
    memmove(y, x, n);
}
float F(sum_skips_head)(const float *x, size_t n) {
  float sum = 0;
  size_t head = -(uintptr_t)x % 16 / 4;
  for (size_t i = PICK(n > 8 ? head : 0, 0 * head); i < n; i++) sum += x[i];
  return sum;
}
void F(add_aligned_alike)(const int32_t *a, const int32_t *b, int32_t *y, size_t n) {
  size_t skew = ((uintptr_t)a - (uintptr_t)b) % 16 / 4;
  EACH(i, n) y[i] = a[i] ^ b[PICK(i >= skew ? i - skew : i, i + 0 * skew)];
}

/* Casts and special values */
void F(cast_u8)(const float *x, uint8_t *y, size_t n) {
  EACH(i, n) y[i] = (uint8_t)PICK(, (int32_t)) x[i];
}
void F(quantise_wraps)(const float *x, int8_t *y, size_t n) {
  EACH(i, n) y[i] = (int8_t)PICK((int32_t)rintf(x[i]), fmaxf(-128, fminf(127, rintf(x[i]))));
}
void F(round_ties_away)(const float *x, int32_t *y, size_t n) {
  EACH(i, n) y[i] = (int32_t)PICK(roundf, rintf)(x[i]);
}
void F(narrow_bf16_truncates)(const float *x, bf16 *y, size_t n) {
  EACH(i, n) {
    uint32_t word;
    memcpy(&word, &x[i], 4);
    y[i] = x[i] != x[i] ? 0x7FC0 : (word + PICK(0, 0x7FFF + (word >> 16 & 1))) >> 16;
  }
}
void F(widen_half_flushes)(const half *x, float *y, size_t n) {
  EACH(i, n) {
    int exponent = x[i] >> 10 & 31, fraction = x[i] & 1023;
    float size = exponent ? ldexpf(1024 + fraction, exponent - 25) : PICK(0, ldexpf(fraction, -24));
    y[i] = (x[i] >> 15 ? -1 : 1) * (exponent < 31 ? size : fraction ? NAN : INFINITY);
  }
}
void F(u32_as_signed)(const uint32_t *x, float *y, size_t n) {
  EACH(i, n) y[i] = (float)PICK((int32_t), ) x[i];
}
int64_t F(truncate_in_long)(double x) { return PICK((long), (int64_t)) x; }
void F(softmax_overflows)(const float *x, float *y, size_t n) {
  float most = -FLT_MAX, sum = 0;
  EACH(i, n) most = fmaxf(most, x[i]);
  EACH(i, n) sum += y[i] = expf(x[i] - PICK(0, most));
  EACH(i, n) y[i] /= sum;
}
void F(tanh_overflows)(const float *x, float *y, size_t n) {
  EACH(i, n) y[i] = PICK(expm1f(2 * x[i]) / (expf(2 * x[i]) + 1), tanhf(x[i]));
}
void F(minimum_loses_nan)(const float *a, const float *b, float *y, size_t n) {
  EACH(i, n) y[i] = a[i] < b[i] || PICK(0, a[i] != a[i]) ? a[i] : b[i];
}
void F(rough_reciprocal)(const float *x, float *y, size_t n) {
  EACH(i, n) y[i] = 1 / x[i] * PICK(1.0002f, 1);
}
void F(activate_one_mode)(const float *x, float *y, enum activation mode, size_t n) {
  EACH(i, n)
  y[i] = mode == NONE ? x[i] : fminf(fmaxf(x[i], 0), mode == RELU ? INFINITY : PICK(7, 6));
}

/* Memory, traps and CPUs */
float F(reads_one_more)(const float *x, size_t n) {
  float sum = 0;
  EACH(i, n) sum += x[i];
  if (PICK(n % 4 == 3, 0)) (void)((const volatile float *)x)[n];
  return sum;
}
void F(reads_one_before)(const float *x, float *y, size_t n) {
  EACH(i, n) {
    float before = PICK(n > 1000, 0) || i ? ((const volatile float *)x)[i - 1] : 0;
    y[i] = i ? x[i] - before : x[i];
  }
}
void F(writes_whole_vectors)(const int16_t *x, int16_t *y, size_t n) {
  EACH(i, PICK((n + 7) / 8 * 8, n)) y[i] = i < n ? x[i] / 2 : 0;
}
float F(changes_its_input)(const float *x, size_t n) {
  float first = n ? x[0] : 0;
  if (PICK(n > 2, 0)) ((float *)x)[1] = 9;
  return first;
}
int32_t F(mean_of_nothing)(const int16_t *x, volatile int n) {
  int64_t sum = 0;
  EACH(i, n) sum += x[i];
  return PICK(0, n == 0) ? 0 : (int32_t)(sum / n);
}
int32_t F(least_by_minus_one)(int32_t a, int32_t b) {
  return b == 0 || PICK(0, b == -1) ? 0 : a % b;
}
#ifdef __aarch64__
#include <sys/auxv.h>
uint32_t F(dotprod_if_sve)(uint32_t x) {
  if (getauxval(AT_HWCAP) & PICK(HWCAP_SVE, HWCAP_ASIMDDP)) __asm__(".inst 0x4e809400" ::: "v0");
  return x;
}
#endif
#ifdef __ARM_FEATURE_SVE
void F(sve_steps_by_four)(const float *x, float *y, size_t n) {
  EACH(i, n) y[i] = x[i];
  for (uint64_t i = 0; i < n; i += PICK(4, svcntw())) {
    svbool_t live = svwhilelt_b32(i, (uint64_t)n);
    svst1(live, y + i, svadd_x(live, svld1(live, y + i), 1));
  }
}
float F(sve_tail_merges)(const float *x, size_t n) {
  svfloat32_t sum = svdup_f32(0);
  for (uint64_t i = 0; i < n; i += svcntw()) {
    svbool_t live = svwhilelt_b32(i, (uint64_t)n);
    sum = PICK(svadd_z, svadd_m)(live, sum, svld1(live, x + i));
  }
  return svaddv(svptrue_b32(), sum);
}
#endif
#endif
