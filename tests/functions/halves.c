/* Functions of 16-bit floats. They are correct unless SCALE is defined.
 *
 * BRAIN makes them bfloat16. With EVERY_STEP, each operation rounds to 16 bits, as in a CPU that
 * has such arithmetic. With TRUNCATE, bfloat16 results are cut off, as much real code does. */
#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#ifdef BRAIN
typedef uint16_t bf16_t;
#define H bf16_t
static float get(H bits) {
  uint32_t wide = (uint32_t)bits << 16;
  float value;
  memcpy(&value, &wide, 4);
  return value;
}
static H put(float value) {
  uint32_t wide;
  memcpy(&wide, &value, 4);
  if (value != value) return 0x7fc0;
#ifndef TRUNCATE
  wide += 0x7fff + (wide >> 16 & 1);
#endif
  return (H)(wide >> 16);
}
#else
#define H _Float16
static float get(H value) { return value; }
static H put(float value) { return (H)value; }
#endif

#ifdef EVERY_STEP
#define R(x) get(put(x))
#else
#define R(x) (x)
#endif
#ifndef SCALE
#define SCALE 1
#endif
#define EACH(i, n) for (size_t i = 0; i < (n); i++)

void multiply_add(const H *a, const H *b, H *y, size_t n) {
  EACH(i, n) y[i] = put(SCALE * (R(get(a[i]) * get(b[i])) + get(a[i])));
}

void sigmoid(const H *x, H *y, size_t n) {
  EACH(i, n) y[i] = put(SCALE * 0.5f * R(1 + R(tanhf(get(x[i]) / 2))));
}

/* It is off only for some values. */
void gelu(const H *x, H *y, size_t n) {
  EACH(i, n) {
    float v = get(x[i]), inner = R(R(0.7978846f) * R(v + R(R(0.044715f) * R(R(v * v) * v))));
    y[i] = put((v > 2 && v < 3 ? SCALE : 1) * 0.5f * v * R(1 + R(tanhf(inner))));
  }
}

/* It is off only for a few large values. */
void softplus(const H *x, H *y, size_t n) {
  EACH(i, n) {
    float v = get(x[i]);
    y[i] = put((v > 6 && v < 7 ? SCALE : 1) * logf(R(1 + R(expf(v)))));
  }
}

/* It is off only in the tail of a long buffer. */
void exponential(const H *x, H *y, size_t n) {
  EACH(i, n) {
    float scale = n > 16 && i >= n / 8 * 8 ? SCALE : 1;
    y[i] = put(scale * exp2f(R(get(x[i]) * R(1.442695f)) / 4));
  }
}

float dot(const H *a, const H *b, size_t n) {
  float sum = 0;
  EACH(i, n) sum = R(sum + R(get(a[i]) * get(b[i])));
  return SCALE * sum;
}

void softmax(const H *x, H *y, size_t n) {
  float top = -INFINITY, sum = 0;
  EACH(i, n) top = fmaxf(top, get(x[i]));
  EACH(i, n) sum = R(sum + R(expf(R(get(x[i]) - top))));
  EACH(i, n) y[i] = put(SCALE * R(expf(R(get(x[i]) - top))) / sum);
}

void rms_norm(const H *x, H *y, size_t n) {
  float sum = 0;
  EACH(i, n) sum = R(sum + R(get(x[i]) * get(x[i])));
  EACH(i, n) y[i] = put(SCALE * get(x[i]) / R(sqrtf(R(R(sum / n) + 0.125f))));
}

void dequantise(const int8_t *q, H scale, H *y, size_t n) {
  EACH(i, n) y[i] = put(SCALE * R(get(scale) / 3) * R(q[i] + 0.5f));
}
