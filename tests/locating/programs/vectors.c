/* Each CPU has three helpers of its own, and one of those has its operands in the wrong order. */
#ifdef __aarch64__
#include <arm_neon.h>
typedef float32x4_t vector;
static vector all(float number) { return vdupq_n_f32(number); }
static vector sum(vector first, vector second) { return vaddq_f32(first, second); }
static vector product_plus(vector first, vector second, vector third) {
  return vfmaq_f32(first, second, third); /* fault */
}
#else
#include <xmmintrin.h>
typedef __m128 vector;
static vector all(float number) { return _mm_set1_ps(number); }
static vector sum(vector first, vector second) { return _mm_add_ps(first, second); }
static vector product_plus(vector first, vector second, vector third) {
  return _mm_add_ps(_mm_mul_ps(first, second), third);
}
#endif

int main(void) {
  vector two = sum(all(1), all(1));
  vector result = sum(product_plus(two, all(3), all(4)), two);
  return result[0] != 12;
}
