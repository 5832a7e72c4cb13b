/* Templates for the portable kernels. A build makes each one that its models use, once. */
#ifndef CRM_KERNELS_H
#define CRM_KERNELS_H

#include "formulas.h"
#include "graph.h"
#include "half.h"

#define CRM_ELEMENT(name, stored, family, widen, narrow)                          \
  static inline crm_##family crm_load_##name(const void *data, size_t i) {        \
    return widen(((const stored *)data)[i]);                                      \
  }                                                                               \
  static inline void crm_store_##name(void *data, size_t i, crm_##family value) { \
    ((stored *)data)[i] = (stored)narrow(value);                                  \
  }

CRM_ELEMENT(boolean, uint8_t, unsigned, CRM_NONZERO, CRM_NONZERO)
CRM_ELEMENT(int8, int8_t, signed, CRM_SAME, CRM_SAME)
CRM_ELEMENT(int16, int16_t, signed, CRM_SAME, CRM_SAME)
CRM_ELEMENT(int32, int32_t, signed, CRM_SAME, CRM_SAME)
CRM_ELEMENT(int64, int64_t, signed, CRM_SAME, CRM_SAME)
CRM_ELEMENT(uint8, uint8_t, unsigned, CRM_SAME, CRM_SAME)
CRM_ELEMENT(uint16, uint16_t, unsigned, CRM_SAME, CRM_SAME)
CRM_ELEMENT(uint32, uint32_t, unsigned, CRM_SAME, CRM_SAME)
CRM_ELEMENT(uint64, uint64_t, unsigned, CRM_SAME, CRM_SAME)
CRM_ELEMENT(float16, uint16_t, float, crossrig_from_float16, crossrig_to_float16)
CRM_ELEMENT(bfloat16, uint16_t, float, crossrig_from_bfloat16, crossrig_to_bfloat16)
CRM_ELEMENT(float32, float, float, CRM_SAME, CRM_SAME)
CRM_ELEMENT(float64, double, double, CRM_SAME, CRM_SAME)

/* In each template, R is the result's dtype, and A, B and C are the operands'. */
#define CRM_MAP(name, R, operands, result)                                             \
  void name(void *restrict out, const void *const *in, int32_t count, size_t length) { \
    (void)count;                                                                       \
    operands;                                                                          \
    for (size_t i = 0; i < length; i++) crm_store_##R(out, i, result);                 \
  }

#define CRM_MAP_1(name, formula, R, A) \
  CRM_MAP(name, R, const void *a = in[0], formula(crm_load_##A(a, i)))

#define CRM_MAP_2(name, formula, R, A, B) \
  CRM_MAP(name, R, const void *a = in[0]; \
          const void *b = in[1], formula(crm_load_##A(a, i), crm_load_##B(b, i)))

#define CRM_MAP_3(name, formula, R, A, B, C)                     \
  CRM_MAP(name, R, const void *a = in[0]; const void *b = in[1]; \
          const void *c = in[2],                                 \
          formula(crm_load_##A(a, i), crm_load_##B(b, i), crm_load_##C(c, i)))

/* Any number of operands, combined from the left. `averaged` then divides by that number. */
#define CRM_FOLD(name, formula, R, family, averaged)                                      \
  void name(void *restrict out, const void *const *in, int32_t count, size_t length) {    \
    for (size_t i = 0; i < length; i++) {                                                 \
      crm_##family value = crm_load_##R(in[0], i);                                        \
      for (int32_t j = 1; j < count; j++) value = formula(value, crm_load_##R(in[j], i)); \
      if (averaged) value = crm_div_##family(value, (crm_##family)count);                 \
      crm_store_##R(out, i, value);                                                       \
    }                                                                                     \
  }

#define CRM_REDUCE(name, R, family, averaged)                                                      \
  void name(void *restrict out, const void *in, size_t outer, size_t length, size_t inner) {       \
    for (size_t i = 0; i < outer * inner; i++) {                                                   \
      size_t first = i / inner * length * inner + i % inner;                                       \
      crm_total_##family total = 0;                                                                \
      for (size_t j = 0; j < length; j++) total += crm_load_##R(in, first + j * inner);            \
      crm_store_##R(out, i, averaged ? crm_average_##family(total, length) : (crm_##family)total); \
    }                                                                                              \
  }

#define CRM_SOFTMAX(name, R, family)                                                         \
  void name(void *restrict out, const void *in, size_t outer, size_t length, size_t inner) { \
    for (size_t i = 0; i < outer * inner; i++) {                                             \
      size_t first = i / inner * length * inner + i % inner, end = first + length * inner;   \
      crm_##family top = -INFINITY;                                                          \
      double total = 0;                                                                      \
      for (size_t j = first; j < end; j += inner)                                            \
        top = crm_max_##family(top, crm_load_##R(in, j));                                    \
      for (size_t j = first; j < end; j += inner) {                                          \
        total += crm_exp_##family(crm_load_##R(in, j) - top);                                \
      }                                                                                      \
      for (size_t j = first; j < end; j += inner) {                                          \
        crm_store_##R(out, j, crm_exp_##family(crm_load_##R(in, j) - top) / total);          \
      }                                                                                      \
    }                                                                                        \
  }

/* Sums for this many columns are kept at once, so that b is read along its rows. */
#define CRM_COLUMNS 256

/* Each sum runs from the first term to the last. The simd backend keeps to the same order. */
#define CRM_PRODUCT(name, R, family)                                                           \
  void name(const crm_product *p) {                                                            \
    crm_##family sums[CRM_COLUMNS];                                                            \
    for (size_t first = 0; first < p->n; first += CRM_COLUMNS) {                               \
      size_t width = p->n - first < CRM_COLUMNS ? p->n - first : CRM_COLUMNS;                  \
      for (size_t row = 0; row < p->m; row++) {                                                \
        for (size_t j = 0; j < width; j++) sums[j] = 0;                                        \
        for (size_t k = 0; k < p->k; k++) {                                                    \
          crm_##family a = crm_load_##R(p->a, row * p->a_row + k * p->a_column);               \
          for (size_t j = 0; j < width; j++) {                                                 \
            crm_##family term = crm_mul_##family(a, crm_load_##R(p->b, k * p->n + first + j)); \
            sums[j] = crm_add_##family(sums[j], term);                                         \
          }                                                                                    \
        }                                                                                      \
        for (size_t j = 0, at = row * p->n + first; j < width; j++, at++) {                    \
          if (p->c || p->alpha != 1) {                                                         \
            crm_##family bias = p->c ? crm_load_##R(p->c, at) : 0;                             \
            sums[j] = crm_blend_##family(sums[j], p->alpha, bias, p->c ? p->beta : 0);         \
          }                                                                                    \
          crm_store_##R(p->out, at, sums[j]);                                                  \
        }                                                                                      \
      }                                                                                        \
    }                                                                                          \
  }

#endif
