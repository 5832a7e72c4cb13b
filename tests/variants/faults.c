/* Functions that go wrong in one build only, on every CPU. */
#include <pthread.h>
#include <stdint.h>

/* Wrong only with -O0. */
uint32_t needs_optimising(uint32_t x) {
#ifdef __OPTIMIZE__
  return x + 1;
#else
  return x + 2;
#endif
}

uint32_t needs_gcc(uint32_t x) {
#if defined(__clang__) && !defined(FIXED)
  return x * 5;
#else
  return x * 3;
#endif
}

static volatile uint32_t visits;

static void *visit(void *unused) {
#ifdef FIXED
  __atomic_fetch_add(&visits, 1, __ATOMIC_RELAXED);
#else
  visits++;
#endif
  return unused;
}

/* Its answer is right whether or not the two threads race. */
uint32_t races(uint32_t x) {
  pthread_t other;
  if (pthread_create(&other, 0, visit, 0)) return 0;
  visit(0);
  pthread_join(other, 0);
  return x ^ 1;
}
