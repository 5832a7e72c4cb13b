/* Each function gives x[0] + ... + x[n - 1]. With -DFAULT, each is wrong behind one guard. */
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#ifdef __linux__
#include <sys/auxv.h>
#endif

#ifdef FAULT
#define SLIP 1u
#else
#define SLIP 0u
#endif

static uint32_t sum(const uint32_t *x, size_t n) {
  uint32_t total = 0;
  while (n--) total += *x++;
  return total;
}

uint32_t if_avx2(const uint32_t *x, size_t n) {
#ifdef __AVX2__
  return sum(x, n) + SLIP;
#endif
  return sum(x, n);
}

uint32_t elif_sse4(const uint32_t *x, size_t n) {
#if defined(__AVX2__)
  return sum(x, n);
#elif defined(__SSE4_1__)
  return sum(x, n) + SLIP;
#else
  return sum(x, n);
#endif
}

#ifdef __FMA__
#define FUSED 1
#else
#define FUSED 0
#endif
uint32_t by_own_macro(const uint32_t *x, size_t n) {
#if FUSED
  return sum(x, n) + SLIP;
#endif
  return sum(x, n);
}

uint32_t if_neon(const uint32_t *x, size_t n) {
#if defined(__ARM_NEON) && defined(__arm__)
  return sum(x, n) + SLIP;
#endif
  return sum(x, n);
}

uint32_t if_sve(const uint32_t *x, size_t n) {
#ifdef __ARM_FEATURE_SVE
  return sum(x, n) + SLIP;
#endif
  return sum(x, n);
}

uint32_t nested_dotprod(const uint32_t *x, size_t n) {
#ifdef __aarch64__
#if __ARM_FEATURE_DOTPROD && !defined(__ARM_FEATURE_SVE)
  return sum(x, n) + SLIP;
#endif
#endif
  return sum(x, n);
}

uint32_t if_power9(const uint32_t *x, size_t n) {
#ifdef __POWER9_VECTOR__
  return sum(x, n) + SLIP;
#endif
  return sum(x, n);
}

uint32_t if_zvector(const uint32_t *x, size_t n) {
#if defined(__s390x__) && defined(__VEC__)
  return sum(x, n) + SLIP;
#endif
  return sum(x, n);
}

uint32_t if_big_endian(const uint32_t *x, size_t n) {
#if __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__
  return sum(x, n) + SLIP;
#endif
  return sum(x, n);
}

uint32_t else_32_bit(const uint32_t *x, size_t n) {
#if UINTPTR_MAX > 0xffffffffu
  return sum(x, n);
#else
  return sum(x, n) + SLIP;
#endif
}

#ifdef __x86_64__
__attribute__((target("avx2"))) static uint32_t right_wide(const uint32_t *x, size_t n) {
  return sum(x, n);
}
__attribute__((target("avx2"))) static uint32_t wrong_wide(const uint32_t *x, size_t n) {
  return sum(x, n) + SLIP;
}
__attribute__((target("sse4.2"))) static uint32_t wrong_narrow(const uint32_t *x, size_t n) {
  return sum(x, n) + SLIP;
}
#endif

uint32_t picks_avx2(const uint32_t *x, size_t n) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2")) return wrong_wide(x, n);
#endif
  return sum(x, n);
}

uint32_t picks_second_best(const uint32_t *x, size_t n) {
#ifdef __x86_64__
  return __builtin_cpu_supports("avx2") ? right_wide(x, n) : wrong_narrow(x, n);
#endif
  return sum(x, n);
}

#ifdef __aarch64__
__attribute__((target("arch=armv8.2-a+dotprod"))) static uint32_t dots(const uint32_t *x,
                                                                       size_t n) {
  return sum(x, n) + SLIP;
}
#endif

uint32_t picks_dotprod(const uint32_t *x, size_t n) {
#ifdef __aarch64__
  if (getauxval(AT_HWCAP) & 1 << 20) return dots(x, n);
#endif
  return sum(x, n);
}

uint32_t magic_word(const uint32_t *x, size_t n) {
  return sum(x, n) + (n && x[0] == 0x46554747 ? SLIP : 0);
}

uint32_t magic_pair(const uint32_t *x, size_t n) {
  if (n > 3 && x[1] == 0x1badb002) {
    if (x[3] == 0x0ddba115) return sum(x, n) + SLIP;
  }
  return sum(x, n);
}

uint32_t magic_switch(const uint32_t *x, size_t n) {
  switch (n ? x[n - 1] : 0) {
    case 0x7f454c46:
      return sum(x, n);
    case 0x5ca1ab1e:
      return sum(x, n) + SLIP;
  }
  return sum(x, n);
}

uint32_t magic_text(const uint32_t *x, size_t n) {
  if (n > 1 && !memcmp(x, "\223NUMPY", 6)) return sum(x, n) + SLIP;
  return sum(x, n);
}

uint32_t magic_swapped(const uint32_t *x, size_t n) {
  if (n && __builtin_bswap32(x[0]) == 0x89504e47) return sum(x, n) + SLIP;
  return sum(x, n);
}

uint32_t magic_length(const uint32_t *x, size_t n) {
  if (n == 777) return sum(x, n) + SLIP;
  return sum(x, n);
}

uint32_t magic_above(const uint32_t *x, size_t n) {
  if (n && x[0] > 0x5eed0000 && x[0] < 0x5eed0010) return sum(x, n) + SLIP;
  return sum(x, n);
}
