/* Four float32 lanes in SSE, NEON or AltiVec. CRM_VECTORS is defined if the build has one.
 *
 * Work goes between vector_begin() and vector_end(). The latter returns false if the unit took a
 * subnormal for zero, and the caller must then do that work again without it. */
#ifndef CRM_VECTOR_H
#define CRM_VECTOR_H

#if defined(__SSE2__)
#include <emmintrin.h>
#elif defined(__ARM_NEON)
#include <arm_neon.h>
#elif defined(__ALTIVEC__) && defined(__BIG_ENDIAN__)
#include <altivec.h>
/* In strict C these are macros, and one of them clashes with stdbool.h. */
#undef bool
#undef pixel
#undef vector
#endif

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#define LANES 4

#if defined(__SSE2__)
#define CRM_VECTORS
typedef __m128 lanes;
static inline lanes vector_load(const float *from) { return _mm_loadu_ps(from); }
static inline void vector_store(float *to, lanes x) { _mm_storeu_ps(to, x); }
static inline lanes vector_splat(float x) { return _mm_set1_ps(x); }
static inline lanes vector_add(lanes a, lanes b) { return _mm_add_ps(a, b); }
static inline lanes vector_sub(lanes a, lanes b) { return _mm_sub_ps(a, b); }
static inline lanes vector_mul(lanes a, lanes b) { return _mm_mul_ps(a, b); }
static inline lanes vector_relu(lanes x) {
  return _mm_andnot_ps(_mm_cmple_ps(x, _mm_setzero_ps()), x);
}

#elif defined(__ARM_NEON)
#define CRM_VECTORS
typedef float32x4_t lanes;
static inline lanes vector_load(const float *from) { return vld1q_f32(from); }
static inline void vector_store(float *to, lanes x) { vst1q_f32(to, x); }
static inline lanes vector_splat(float x) { return vdupq_n_f32(x); }
static inline lanes vector_add(lanes a, lanes b) { return vaddq_f32(a, b); }
static inline lanes vector_sub(lanes a, lanes b) { return vsubq_f32(a, b); }
static inline lanes vector_mul(lanes a, lanes b) { return vmulq_f32(a, b); }
/* As integers, -0 up to -infinity are the lowest. GCC would compare floats one by one on armv7. */
static inline lanes vector_relu(lanes x) {
  uint32x4_t negative = vcleq_s32(vreinterpretq_s32_f32(x), vdupq_n_s32(-0x800000));
  return vbslq_f32(negative, vector_splat(0), x);
}

#elif defined(__ALTIVEC__) && defined(__BIG_ENDIAN__)
#define CRM_VECTORS
typedef __vector float lanes;
/* AltiVec ignores an address's low four bits, so other addresses need two loads. */
static inline lanes vector_load(const float *from) {
  return vec_perm(vec_ld(0, from), vec_ld(15, from), vec_lvsl(0, from));
}
static inline void vector_store(float *to, lanes x) {
  if ((uintptr_t)to % sizeof x == 0) {
    vec_st(x, 0, to);
  } else {
    memcpy(to, &x, sizeof x);
  }
}
static inline lanes vector_splat(float x) { return (lanes){x, x, x, x}; }
static inline lanes vector_add(lanes a, lanes b) { return vec_add(a, b); }
static inline lanes vector_sub(lanes a, lanes b) { return vec_sub(a, b); }
/* It has only a fused multiply-add. Adding -0 changes no product, not even a zero's sign. */
static inline lanes vector_mul(lanes a, lanes b) { return vec_madd(a, b, vector_splat(-0.0f)); }
static inline lanes vector_relu(lanes x) {
  return vec_sel(x, vector_splat(0), vec_cmple(x, vector_splat(0)));
}
#endif

#if defined(__ARM_NEON) && defined(__arm__)
/* 32-bit NEON always flushes, but raises "input denormal" or "underflow" when it does. */
#define FLUSHED (1u << 7 | 1u << 3)
typedef uint32_t vector_state;

static inline vector_state swap_status(uint32_t keep, uint32_t raise) {
  vector_state before;
  __asm__ volatile("vmrs %0, fpscr" : "=r"(before) : : "memory");
  __asm__ volatile("vmsr fpscr, %0" : : "r"((before & keep) | raise) : "memory");
  return before;
}
static inline vector_state vector_begin(void) { return swap_status(~FLUSHED, 0); }
static inline bool vector_end(vector_state before) {
  return !(swap_status(~0u, before & FLUSHED) & FLUSHED);
}

#elif defined(CRM_VECTORS) && defined(__ALTIVEC__)
/* Linux starts a thread with AltiVec's flushing on. A status of zero turns it off. */
typedef __vector unsigned int vector_state;

static inline vector_state swap_status(vector_state status) {
  vector_state before;
  __asm__ volatile("mfvscr %0\n\tmtvscr %1" : "=&v"(before) : "v"(status) : "memory");
  return before;
}
static inline vector_state vector_begin(void) { return swap_status((vector_state){0}); }
static inline bool vector_end(vector_state before) {
  swap_status(before);
  return true;
}

#else
typedef int vector_state;
static inline vector_state vector_begin(void) { return 0; }
static inline bool vector_end(vector_state before) { return before == 0; }
#endif

#endif
