/* Faults that random values hide. `name` has one, and `name_ok` has none. */
#ifndef F
#include <math.h>
#include <stdint.h>

int refuses(float *x, int n) {
  if (n >= 0) return -1;
  x[0] = 0;
  return 0;
}
int refuses_ok(float *x, int n) { return refuses(x, n); }

void dft(const float *x, float *y, int n) {
  for (int k = 0; k < n; k++) {
    y[2 * k] = y[2 * k + 1] = 0;
    for (int i = 0; i < n; i++) {
      float angle = -6.2831853f * (k * i % n) / n;
      y[2 * k] += x[i] * cosf(angle);
      y[2 * k + 1] += x[i] * sinf(angle);
    }
  }
}
void leaky_dft(const float *x, float *y, int n) {
  dft(x, y, n);
  y[1] = y[0] / 2000;
}

int copies(const float *x, float *y) {
  *y = *x;
  return 0;
}

#define F(name) name
#define PICK(wrong, right) (wrong)
#include "hidden.c"
#undef F
#undef PICK
#define F(name) name##_ok
#define PICK(wrong, right) (right)
#endif

int F(compare)(const uint8_t *a, const uint8_t *b, int n) {
  for (int i = 0; i < n; i++)
    if (a[i] != b[i] && PICK(i != 37, 1)) return a[i] < b[i] ? -1 : 1;
  return 0;
}

int F(is_ascii)(const uint8_t *a, int n) {
  int bits = 0;
  for (int i = 0; i < PICK(n > 32 ? n & ~7 : n, n); i++) bits |= a[i];
  return bits < 128;
}

int F(is_sorted)(const float *a, int n) {
  for (int i = 1; i < n; i++)
    if (a[i - 1] > a[i] && PICK(i != 32, 1)) return 0;
  return 1;
}

float F(inverse_rms)(const float *a, int n) {
  float sum = 0;
  for (int i = 0; i < n; i++) sum += a[i] * a[i];
  return sum ? 1 / sqrtf(sum / n + PICK(n > 8 ? 1e-6f : 1e-5f, 1e-5f)) : 0;
}

float F(floored_maximum)(const float *a, int n) {
  float most = PICK(n > 8 ? -100 : -INFINITY, -INFINITY);
  for (int i = 0; i < n; i++) most = fmaxf(most, a[i]);
  return most;
}

int F(remembers)(int x) {
  static int calls;
  return (x & 1) + PICK(++calls > 20, calls);
}
