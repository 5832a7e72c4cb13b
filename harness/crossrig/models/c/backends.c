/* Which nodes each backend takes. */
#include <string.h>

#include "backend.h"

#if defined(__i386__)
#include <cpuid.h>
#elif defined(__linux__) && (defined(__arm__) || defined(__powerpc__))
#include <sys/auxv.h>
#endif

static bool cpu_has_vectors(void) {
#if defined(__x86_64__) || defined(__aarch64__)
  return true;
#elif defined(__i386__)
  unsigned eax, ebx, ecx, edx;
  return __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (edx & bit_SSE2);
#elif defined(__linux__) && defined(__arm__)
  enum { HAS_NEON = 1 << 12 };
  return getauxval(AT_HWCAP) & HAS_NEON;
#elif defined(__linux__) && defined(__powerpc__)
  enum { HAS_ALTIVEC = 1 << 28 };
  return getauxval(AT_HWCAP) & HAS_ALTIVEC;
#else
  return false;
#endif
}

static const char *select_cpu(const crm_node *node, crm_role role, crm_kernel *kernel) {
  *kernel = node->kernel;
  return role == CRM_GRADIENT ? "computes no gradients" : NULL;
}

static const char *select_simd(const crm_node *node, crm_role role, crm_kernel *kernel) {
  if (role == CRM_GRADIENT) return "computes no gradients";
  if (!crm_vector_kernels[0].op || !cpu_has_vectors()) return "has no vector unit on this CPU";
  if (node->type != CROSSRIG_T_FLOAT32) return "runs only float32";
  for (const crm_vector_kernel *each = crm_vector_kernels; each->op; each++) {
    if (!strcmp(each->op, node->op)) {
      *kernel = each->kernel;
      return NULL;
    }
  }
  return "has no kernel for this op";
}

static const char *select_train(const crm_node *node, crm_role role, crm_kernel *kernel) {
  *kernel = node->kernel;
  if (role == CRM_INFERENCE) return "is only for train_prepare";
  if (role == CRM_FORWARD) return NULL;
  if (node->type != CROSSRIG_T_FLOAT32) return "has gradients only for float32";
  return crm_gradient_of(node) ? NULL : "has no gradient for this op";
}

const crm_backend crm_backends[CRM_BACKEND_COUNT] = {
    [CRM_CPU] = {"cpu", select_cpu},
    [CRM_SIMD] = {"simd", select_simd},
    [CRM_TRAIN] = {"train", select_train},
};
