/* Chains, handles and structs. Each is right, or with -DFAULT has the fault that chains.py names.
 */
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#ifdef FAULT
enum { FAULTY = 1 };
#else
enum { FAULTY = 0 };
#endif

static uint8_t *put(uint8_t *to, uint64_t value, size_t size) {
  for (size_t i = 0; i < size; i++) *to++ = (uint8_t)(value >> 8 * i);
  return to;
}
static uint64_t get(const uint8_t *from, size_t size) {
  uint64_t value = 0;
  while (size--) value = value << 8 | from[size];
  return value;
}
static void put_word(uint8_t *to, const void *from) {
  uint32_t word;
  memcpy(&word, from, 4);
  put(to, word, 4);
  if (FAULTY) memcpy(to, &word, 4);
}
static void get_word(void *to, const uint8_t *from) {
  uint32_t word = (uint32_t)get(from, 4);
  memcpy(to, FAULTY ? (const void *)from : &word, 4);
}

void floats_save(const float *x, size_t n, uint8_t *file) {
  for (size_t i = 0; i < n; i++) put_word(file + 4 * i, x + i);
}
void floats_load(const uint8_t *file, float *y, size_t n) {
  for (size_t i = 0; i < n; i++) get_word(y + i, file + 4 * i);
}

/* The loader trusts the count, so a swapped one makes it crash. */
int counted_save(const uint8_t *x, uint32_t n, uint8_t *file) {
  put_word(file, &n);
  memcpy(file + 4, x, n);
  return (int)n;
}
size_t counted_load(const uint8_t *file, size_t length, uint8_t *y) {
  uint32_t n;
  get_word(&n, file);
  for (uint32_t i = 0; i < n; i++) ((volatile uint8_t *)y)[i] = file[4 + i];
  return length - 4;
}

enum { LENGTH = FAULTY ? sizeof(size_t) : 8 };
void sized_save(const uint8_t *x, size_t n, uint8_t *file, size_t *used) {
  memcpy(put(file, n, LENGTH), x, n);
  *used = LENGTH + n;
}
int sized_load(const uint8_t *file, size_t used, uint8_t *y) {
  if (used < LENGTH || get(file, LENGTH) != used - LENGTH) return -1;
  return memcpy(y, file + LENGTH, used - LENGTH), 0;
}

static uint32_t checksum(const char *x, size_t n) {
  uint32_t sum = 0;
  for (size_t i = 0; i < n; i++) sum = 31 * sum + (uint32_t)(FAULTY ? x[i] : (uint8_t)x[i]);
  return sum;
}
void sealed_save(const char *x, size_t n, uint8_t *file) {
  memcpy(put(file, checksum(x, n), 4), x, n);
}
int sealed_load(const uint8_t *file, size_t n, char *y) {
  memcpy(y, file + 4, n);
  return get(file, 4) == checksum(y, n);
}

/* Only the first of its two files is at fault, and the second is made from it. */
void recode(const uint8_t *file, size_t n, uint8_t *other) {
  for (size_t i = 0; i < n; i++) {
    uint32_t word;
    get_word(&word, file + 4 * i);
    put(other + 4 * i, ~word, 4);
  }
}
void decode(const uint8_t *other, size_t n, uint32_t *y) {
  for (size_t i = 0; i < n; i++) y[i] = (uint32_t)get(other + 4 * i, 4);
}

/* Right though its files differ: each says in which order it was written. */
void marked_save(const uint16_t *x, size_t n, uint8_t *file) {
  memcpy(file, &(uint16_t){1}, 2);
  memcpy(file + 2, x, 2 * n);
}
void marked_load(const uint8_t *file, size_t n, uint16_t *y) {
  const uint8_t *low = file + 2 + file[1], *high = file + 2 + file[0];
  for (size_t i = 0; i < n; i++) y[i] = (uint16_t)(low[2 * i] | high[2 * i] << 8);
}

/* Its state is in the device's own order, with or without FAULT. */
void tally_start(void *state) { memset(state, 0, 8); }
void tally_add(void *state, const int32_t *x, size_t n) {
  while (n--) *(int64_t *)state += x[n];
}
int64_t tally_end(const void *state) { return *(const int64_t *)state; }

int runs_pack(const uint8_t *x, int n, uint8_t *z) {
  int used = 0;
  for (int at = 0, run; at < n; at += run) {
    for (run = 1; at + run < n && x[at + run] == x[at] && run < 255 + FAULTY;) run++;
    z[used++] = (uint8_t)run, z[used++] = x[at];
  }
  return used;
}
void runs_unpack(const uint8_t *z, size_t used, uint8_t *y) {
  for (size_t at = 0; at < used; y += z[at], at += 2) memset(y, z[at + 1], z[at]);
}

void sort_three(const int32_t *x, int32_t *y) {
  memcpy(y, x, 3 * sizeof *x);
  for (int step = 0; step < 3 - FAULTY; step++) {
    int32_t *pair = y + step % 2, first = pair[0];
    if (first > pair[1]) pair[0] = pair[1], pair[1] = first;
  }
}

typedef struct plan {
  float *gains;
  int n;
} plan;
plan *plan_new(int n) {
  plan *p = malloc(sizeof *p);
  *p = (plan){calloc((size_t)n + 1, sizeof(float)), n};
  for (int i = 0; i < (FAULTY ? n / 4 * 4 : n); i++) p->gains[i] = 2;
  return p;
}
int plan_open(plan **p, int n) { return *p = FAULTY && n == 7 ? NULL : plan_new(n), 0; }
int plan_length(const plan *p) { return p->n; }
void plan_run(const plan *p, const float *x, float *y) {
  for (int i = 0; i < p->n; i++) y[i] = p->gains[i] * x[i];
}
void plan_free(plan *p) { free(p->gains), free(p); }

typedef struct {
  int32_t dims[2];
  struct {
    int16_t add;
    unsigned negate : 1, spare : 5;
  } how;
  const int8_t *data;
} matrix;
typedef struct {
  int32_t *data;
  size_t written;
} sink;
void row_sums(matrix in, sink *out) {
  for (int row = 0; row < in.dims[0]; row++) {
    int32_t sum = in.how.add;
    for (int i = 0; i < in.dims[1]; i++) {
      sum += in.data[(row * in.dims[FAULTY ? 0 : 1] + i) % (in.dims[0] * in.dims[1])];
    }
    out->data[row] = in.how.negate ? -sum : sum;
  }
}
void sink_fill(sink *out, int32_t value, int n) {
  while (n--) out->data[out->written++] = value;
  if (FAULTY && sizeof(long) == 4) out->written++;
}

typedef struct {
  unsigned kind : 3, : 2, length : 9;
  int offset : 6;
  unsigned untouched : 4;
} header;
void header_swap(const header *x, header *y, size_t n) {
  for (size_t i = 0; i < n; i++) {
    y[i].kind = FAULTY ? *(const uint8_t *)&x[i] & 7 : x[i].kind;
    y[i].length = x[i].length ^ 1;
    y[i].offset = ~x[i].offset;
  }
}

/* The fault takes every long double to be wider than a double. */
long double wide_half(const long double *x, long double *y, size_t n, long double by) {
  for (size_t i = 0; i < n; i++) y[i] = x[i] / 2 * (FAULTY ? 0x1p54L + 1 - 0x1p54L : 1);
  return -by;
}

int parse(const char *data, size_t size) {
  if (size < 9 || memcmp(data, "RIGFILE1", 8) != 0) return -1;
  return FAULTY ? data[8] : (int8_t)data[8];
}
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  return parse((const char *)data, size), 0;
}
