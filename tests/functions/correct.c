/* Correct functions whose answers differ between CPUs. Each target sums in its own number of lanes,
 * and the compiler fuses multiply-adds where it can. correct.py lists them. */
#include <float.h>
#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#ifndef LANES
#if defined(__x86_64__)
#define LANES 1
#elif defined(__aarch64__)
#define LANES 16
#elif defined(__powerpc64__)
#define LANES 4
#else
#define LANES 8
#endif
#endif

#define EACH(i, n) for (size_t i = 0; i < (size_t)(n); i++)
#define SUM(type, i, n, term)                                                         \
  ({                                                                                  \
    type lanes_[LANES] = {0};                                                         \
    EACH(i, n) lanes_[i % LANES] += (term);                                           \
    for (int w_ = LANES / 2; w_; w_ /= 2) EACH(l_, w_) lanes_[l_] += lanes_[l_ + w_]; \
    lanes_[0];                                                                        \
  })

typedef uint16_t bf16;
typedef struct {
  float scale;
  int8_t values[32];
} block_q8;

/* Stands for another libm. */
static float exponential(float x) {
  return LANES > 1 ? (float)exp2(x * 1.4426950408889634) : expf(x);
}
static float divided(float x, float by) {
  return LANES > 1 && fabsf(by) > 1e-30f ? x * (1 / by) : x / by;
}
static float from_bf16(bf16 x) {
  uint32_t word = (uint32_t)x << 16;
  float value;
  return memcpy(&value, &word, 4), value;
}
static bf16 to_bf16(float x) {
  uint32_t word;
  memcpy(&word, &x, 4);
  return x != x ? 0x7FC0 : (word + 0x7FFF + (word >> 16 & 1)) >> 16;
}
static float largest(const float *x, size_t n) {
  float most = -FLT_MAX;
  EACH(i, n) most = fmaxf(most, x[i]);
  return most;
}

float sum_f32(const float *x, size_t n) { return SUM(float, i, n, x[i]); }
double sum_f64(const double *x, size_t n) { return SUM(double, i, n, x[i]); }
float dot_f32(const float *a, const float *b, size_t n) { return SUM(float, i, n, a[i] * b[i]); }
double dot_f64(const double *a, const double *b, size_t n) {
  return SUM(double, i, n, a[i] * b[i]);
}
bf16 dot_bf16(const bf16 *a, const bf16 *b, size_t n) {
  return to_bf16(SUM(float, i, n, from_bf16(a[i]) * from_bf16(b[i])));
}
float mean(const float *x, size_t n) { return divided(sum_f32(x, n), n); }
float variance(const float *x, size_t n) {
  float centre = mean(x, n);
  return SUM(float, i, n, (x[i] - centre) * (x[i] - centre)) / n;
}
float variance_one_pass(const float *x, size_t n) {
  return dot_f32(x, x, n) / n - mean(x, n) * mean(x, n);
}
float norm(const float *x, size_t n) { return sqrtf(dot_f32(x, x, n)); }
float distance(const float *a, const float *b, size_t n) {
  return sqrtf(SUM(float, i, n, (a[i] - b[i]) * (a[i] - b[i])));
}
float cosine(const float *a, const float *b, size_t n) {
  return divided(dot_f32(a, b, n), norm(a, n) * norm(b, n) + 1e-8f);
}
float log_sum_exp(const float *x, size_t n) {
  float most = largest(x, n);
  return most + logf(SUM(float, i, n, exponential(x[i] - most)));
}
double product(const double *x, size_t n) {
  double lanes[LANES], all = 1;
  EACH(l, LANES) lanes[l] = 1;
  EACH(i, n) lanes[i % LANES] *= x[i];
  EACH(l, LANES) all *= lanes[l];
  return all;
}
void prefix_sums(const float *x, float *y, size_t n) {
  float before = 0, within = 0;
  EACH(i, n) {
    if (i % LANES == 0) before += within, within = 0;
    y[i] = before + (within += x[i]);
  }
}
void softmax(const float *x, float *y, size_t n) {
  float most = largest(x, n), sum = SUM(float, i, n, y[i] = exponential(x[i] - most));
  EACH(i, n) y[i] = divided(y[i], sum);
}
void log_softmax(const float *x, float *y, size_t n) {
  float all = log_sum_exp(x, n);
  EACH(i, n) y[i] = x[i] - all;
}
void layer_norm(const float *x, const float *gain, const float *bias, float *y, size_t n) {
  float centre = mean(x, n), spread = sqrtf(variance(x, n) + 1e-5f);
  EACH(i, n) y[i] = divided(x[i] - centre, spread) * gain[i] + bias[i];
}
void rms_norm(const float *x, float *y, float eps, size_t n) {
  float size = sqrtf(dot_f32(x, x, n) / n + eps);
  EACH(i, n) y[i] = divided(x[i], size);
}
void matmul(const float *a, const float *b, float *c, int m, int k, int n) {
  EACH(i, m) EACH(j, n) c[i * n + j] = SUM(float, p, k, a[i * k + p] * b[p * n + j]);
}
void gemv(double alpha, const double *a, const double *x, double beta, double *y, int m, int n) {
  EACH(i, m) y[i] = alpha * dot_f64(a + i * n, x, n) + beta * y[i];
}
void dense_relu(const float *a, const float *x, const float *bias, float *y, int m, int n) {
  EACH(i, m) y[i] = fmaxf(dot_f32(a + i * n, x, n) + bias[i], 0);
}
void convolve(const float *x, const float *w, float *y, int n, int k) {
  EACH(i, n) y[i] = dot_f32(x + i, w, k);
}
void attention(const float *q, const float *keys, const float *v, float *y, int n, int d) {
  float most = -FLT_MAX, sum = 0;
  EACH(i, n) most = fmaxf(most, dot_f32(q, keys + i * d, d) / sqrtf(d));
  EACH(j, d) y[j] = 0;
  EACH(i, n) {
    float weight = exponential(dot_f32(q, keys + i * d, d) / sqrtf(d) - most);
    sum += weight;
    EACH(j, d) y[j] += weight * v[i * d + j];
  }
  EACH(j, d) y[j] = divided(y[j], sum);
}
void axpy(float alpha, const float *x, float *y, size_t n) {
  EACH(i, n) y[i] = LANES > 1 ? (float)((double)alpha * x[i] + y[i]) : alpha * x[i] + y[i];
}
void sigmoid(const float *x, float *y, size_t n) {
  EACH(i, n) y[i] = LANES > 1 ? 0.5f + 0.5f * tanhf(x[i] / 2) : 1 / (1 + expf(-x[i]));
}
void gelu(const float *x, float *y, size_t n) {
  EACH(i, n) {
    float inner = 0.7978845608f * (x[i] + 0.044715f * x[i] * x[i] * x[i]);
    y[i] = 0.5f * x[i] * (1 + (LANES > 1 ? (float)tanh(inner) : tanhf(inner)));
  }
}
void cubic(const float *x, float *y, size_t n) {
  EACH(i, n) {
    float t = x[i];
    y[i] = LANES > 1 ? (t - 3) * (t * t) + (3 * t - 1) : ((t - 3) * t + 3) * t - 1;
  }
}
void rotate(const float *x, float *y, float angle, size_t n) {
  EACH(i, n / 2) {
    float turn = LANES > 1 ? angle * i * 0.1f : angle * (i * 0.1f), c = cosf(turn), s = sinf(turn);
    y[2 * i] = x[2 * i] * c - x[2 * i + 1] * s, y[2 * i + 1] = x[2 * i] * s + x[2 * i + 1] * c;
  }
}
void quantise(const float *x, block_q8 *y, size_t n) {
  EACH(b, n / 32) {
    float most = 0;
    EACH(i, 32) most = fmaxf(most, fabsf(x[b * 32 + i]));
    y[b].scale = divided(most, 127);
    EACH(i, 32) y[b].values[i] = most ? (int8_t)roundf(divided(x[b * 32 + i], y[b].scale)) : 0;
  }
}
float dot_q8(const block_q8 *a, const block_q8 *b, size_t n) {
  return SUM(float, k, n / 32,
             a[k].scale * b[k].scale * SUM(int, i, 32, a[k].values[i] * b[k].values[i]));
}
int nearest(const float *points, const float *x, int m, int n) {
  int best = -1;
  float least = INFINITY;
  EACH(i, m) {
    volatile float far = distance(points + i * n, x, n); /* Or the x87 breaks ties its own way. */
    if (far < least) least = far, best = i;
  }
  return best;
}
void complex_dot(const float _Complex *a, const float _Complex *b, float _Complex *y, size_t n) {
  *y = SUM(float _Complex, i, n, a[i] * b[i]);
}
