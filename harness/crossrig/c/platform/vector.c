/* Four products on the vector unit. GCC's own vectors avoid the units that flush subnormal
 * numbers, so those are asked by name, as a hand-written kernel would ask them. */
#if defined(__ARM_NEON)
#include <arm_neon.h>
#elif defined(__ALTIVEC__)
#include <altivec.h>
#endif

/* Each pointer is aligned to 16 bytes. */
void crossrig_multiply_vectors(const float *left, const float *right, float *products);

void crossrig_multiply_vectors(const float *left, const float *right, float *products) {
#if defined(__ARM_NEON)
  vst1q_f32(products, vmulq_f32(vld1q_f32(left), vld1q_f32(right)));
#elif defined(__ALTIVEC__)
  vec_st(vec_madd(vec_ld(0, left), vec_ld(0, right), vec_splats(-0.0f)), 0, products);
#else
  typedef float four __attribute__((vector_size(16), may_alias));
  *(four *)products = *(const four *)left * *(const four *)right;
#endif
}
