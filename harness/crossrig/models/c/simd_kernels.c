/* The simd backend's float32 kernels, which give the same bits as the portable ones.
 *
 * Only this file is compiled for a vector unit, and nothing in it runs until backends.c has
 * found that the CPU has one. */
#include "vector.h"
/* After vector.h, which undoes what altivec.h does to `bool`. */
#include "backend.h"
#include "formulas.h"

#ifdef CRM_VECTORS

#define SIMD_MAP(name, operands, vector_result, scalar_result)                          \
  static void name(void *result, const void *const *in, int32_t count, size_t length) { \
    (void)count;                                                                        \
    operands;                                                                           \
    float *out = result;                                                                \
    size_t i = 0;                                                                       \
    vector_state state = vector_begin();                                                \
    for (; i + LANES <= length; i += LANES) vector_store(out + i, vector_result);       \
    if (!vector_end(state)) i = 0;                                                      \
    for (; i < length; i++) out[i] = scalar_result;                                     \
  }

#define SIMD_BINARY(op)                                                                 \
  SIMD_MAP(crm_simd_##op, const float *a = in[0];                                       \
           const float *b = in[1], vector_##op(vector_load(a + i), vector_load(b + i)), \
           crm_##op##_float(a[i], b[i]))

SIMD_BINARY(add)
SIMD_BINARY(sub)
SIMD_BINARY(mul)
SIMD_MAP(crm_simd_relu, const float *a = in[0], vector_relu(vector_load(a + i)),
         crm_relu_float(a[i]))

/* Fills `vectors` times LANES columns of one row. Inlined, it keeps the sums in registers. */
enum { WIDEST = 4 };
static inline __attribute__((always_inline)) void sum_columns(const crm_product *p, const float *a,
                                                              const float *b, float *out,
                                                              int vectors) {
  lanes sums[WIDEST];
  for (int v = 0; v < vectors; v++) sums[v] = vector_splat(0);
  for (size_t k = 0; k < p->k; k++) {
    lanes factor = vector_splat(a[k * p->a_column]);
#pragma GCC unroll 4
    for (int v = 0; v < vectors; v++) {
      sums[v] = vector_add(sums[v], vector_mul(factor, vector_load(b + k * p->n + v * LANES)));
    }
  }
  for (int v = 0; v < vectors; v++) vector_store(out + v * LANES, sums[v]);
}

static void crm_simd_product(const crm_product *p) {
  const float *b = p->b, *c = p->c;
  for (size_t row = 0; row < p->m; row++) {
    const float *a = (const float *)p->a + (p->k ? row * p->a_row : 0);
    float *out = (float *)p->out + row * p->n;
    size_t j = 0, vector_columns = p->k ? p->n : 0;
    vector_state state = vector_begin();
    for (; j + WIDEST * LANES <= vector_columns; j += WIDEST * LANES) {
      sum_columns(p, a, b + j, out + j, WIDEST);
    }
    for (; j + LANES <= vector_columns; j += LANES) sum_columns(p, a, b + j, out + j, 1);
    if (!vector_end(state)) j = 0;
    for (; j < p->n; j++) {
      float sum = 0;
      for (size_t k = 0; k < p->k; k++) {
        sum = crm_add_float(sum, crm_mul_float(a[k * p->a_column], b[k * p->n + j]));
      }
      out[j] = sum;
    }
    if (!c && p->alpha == 1) continue;
    for (j = 0; j < p->n; j++) {
      out[j] = crm_blend_float(out[j], p->alpha, c ? c[row * p->n + j] : 0, c ? p->beta : 0);
    }
  }
}

const crm_vector_kernel crm_vector_kernels[] = {
    {"Add", {.map = crm_simd_add}},
    {"Sub", {.map = crm_simd_sub}},
    {"Mul", {.map = crm_simd_mul}},
    {"Relu", {.map = crm_simd_relu}},
    {"MatMul", {.product = crm_simd_product}},
    {"Gemm", {.product = crm_simd_product}},
    {NULL, {NULL}},
};

#else
const crm_vector_kernel crm_vector_kernels[] = {{NULL, {NULL}}};
#endif
