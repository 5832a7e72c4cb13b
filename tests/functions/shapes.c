/* Prototypes of every kind, and functions with one-line contracts. */
#include <assert.h>
#include <stddef.h>
#include <stdint.h>

#define BLOCK 4
typedef uint16_t half_t;
typedef enum { ADD = 2, SUBTRACT = 5 } operation;
typedef struct {
  char tag;
  long count;
  struct {
    int16_t x, y;
  } corners[2];
  double weights[3];
} shape;

shape grow(const shape *in, operation how, int16_t by) {
  shape out = *in;
  out.corners[1].y += how == ADD ? by : -by;
  out.weights[2] = in->weights[0];
  out.count = in->count / 2;
  return out;
}
void negate_halves(const half_t *x, half_t *y, size_t n) {
  for (size_t i = 0; i < n; i++) y[i] = x[i] ^ 0x8000;
}
static int offset;
void start(int to) { offset = to; }
void pack(const uint8_t *x, void *words, size_t n) {
  for (size_t i = 0; i < n / BLOCK; i++) ((uint32_t *)words)[i] = x[i * BLOCK] + offset;
}
void unpack(const void *words, int32_t *y, size_t n) {
  for (size_t i = 0; i < n; i++) y[i] = ((const uint32_t *)words)[i / BLOCK];
}
int32_t first(const int32_t *x, size_t n) { return *(const volatile int32_t *)x; }
int32_t in_fours(const int32_t *x, size_t n) { return assert(n % 4 == 0), n ? x[0] : 0; }
void gather(const float *table, const int32_t *index, float *y, int rows, int n) {
  for (int i = 0; i < n; i++) assert(index[i] >= 0 && index[i] < rows), y[i] = table[index[i]];
}
float not_const(float *x, size_t n) { return n ? x[0] : 0; }
float fused(float a, float b, float c) { return a * b + c; }
int prints(const char *format, ...) { return 0; }
