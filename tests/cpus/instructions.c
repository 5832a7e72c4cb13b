/* An export for each feature, which runs one of its instructions. They come from the assembler, so
 * they share nothing with the machine code in the table of targets. */
#include <crossrig.h>
#include <stddef.h>

#define FEATURE(id, name, text)                                                                \
  static crossrig_status try_##id(crossrig_call *call, const crossrig_tensor *in, int32_t n) { \
    (void)call, (void)in, (void)n;                                                             \
    __asm__ volatile(text::: CLOBBERED);                                                       \
    return CROSSRIG_OK;                                                                        \
  }                                                                                            \
  CROSSRIG_EXPORT(name, try_##id)

/* clang-format off */
#if defined(__x86_64__)
#define CLOBBERED "rax", "xmm1"
FEATURE(sse42, "sse4.2", "crc32l %%eax, %%eax")
FEATURE(avx, "avx", "vaddps %%ymm1, %%ymm1, %%ymm1")
FEATURE(f16c, "f16c", "vcvtps2ph $0, %%xmm1, %%xmm1")
FEATURE(fma, "fma", "vfmsub132pd %%xmm1, %%xmm1, %%xmm1")
FEATURE(bmi2, "bmi2", "pext %%eax, %%eax, %%eax")
FEATURE(avx2, "avx2", "vpermq $0, %%ymm1, %%ymm1")
FEATURE(avx_vnni, "avx-vnni", "%{vex%} vpdpwssd %%xmm1, %%xmm1, %%xmm1")
FEATURE(avx512f, "avx512f", "vaddps %%zmm1, %%zmm1, %%zmm1")
FEATURE(avx512_vnni, "avx512-vnni", "vpdpwssd %%zmm1, %%zmm1, %%zmm1")
#elif defined(__aarch64__)
#define CLOBBERED "x9", "v1"
#define ALL ".arch armv9-a+sme+i8mm+bf16\n"
#define VECTOR_BYTES ALL "rdvl %0, 1"
FEATURE(neon, "neon", "fmul v1.4s, v1.4s, v1.4s")
FEATURE(lse, "lse", ALL "ldclr wzr, w9, [sp]")
FEATURE(fp16, "fp16", ALL "fmul v1.8h, v1.8h, v1.8h")
FEATURE(dotprod, "dotprod", ALL "udot v1.4s, v1.16b, v1.16b")
FEATURE(sve, "sve", ALL "add z1.s, z1.s, z1.s")
FEATURE(i8mm, "i8mm", ALL "ummla v1.4s, v1.16b, v1.16b")
FEATURE(bf16, "bf16", ALL "bfmmla v1.4s, v1.8h, v1.8h")
FEATURE(sve2, "sve2", ALL "smlalb z1.s, z1.h, z1.h")
FEATURE(sme, "sme", ALL "mrs x9, svcr")
#elif defined(__arm__)
#define CLOBBERED "r3", "d0", "d1"
FEATURE(neon, "neon", ".fpu neon\n vmul.i16 q0, q0, q0")
FEATURE(vfpv4, "vfpv4", ".fpu vfpv4\n vfms.f64 d0, d0, d0")
FEATURE(idiv, "idiv", ".arch armv7ve\n sdiv r3, r3, r3")
#elif defined(__powerpc__)
#define CLOBBERED "r9", "fr0", "fr1", "fr2", "fr3"
#define ALL(text) ".machine push\n .machine power10\n" text "\n .machine pop"
FEATURE(altivec, "altivec", ALL("vadduwm 1, 1, 1"))
#ifdef __powerpc64__
FEATURE(vsx, "vsx", ALL("xvadddp 1, 1, 1"))
FEATURE(arch_2_07, "arch_2_07", ALL("vpopcntd 1, 1"))
FEATURE(arch_3_00, "arch_3_00", ALL("cnttzd 9, 9"))
FEATURE(arch_3_1, "arch_3_1", ALL("pdepd 9, 9, 9"))
FEATURE(mma, "mma", ALL("xvf32ger 0, 33, 33"))
#endif
#elif defined(__s390x__)
#define CLOBBERED "f0"
#define ALL(text) ".machine push\n .machine z15\n" text "\n .machine pop"
FEATURE(vx, "vx", ALL("vaf %%v0, %%v0, %%v0"))
FEATURE(vxe, "vxe", ALL("vfmsb %%v0, %%v0, %%v0"))
FEATURE(vxe2, "vxe2", ALL("vcfeb %%v0, %%v0, 0, 0"))
#elif defined(__riscv)
#define CLOBBERED "t0"
#define ALL(text) ".option push\n .option arch, +v\n" text "\n .option pop"
#define VECTOR_BYTES ALL("csrr %0, vlenb")
FEATURE(rvv, "rvv", ALL("vsetvli t0, zero, e8, m1, ta, ma\n vadd.vv v1, v1, v1"))
#endif
/* clang-format on */

#ifdef VECTOR_BYTES
static crossrig_status vector_bits(crossrig_call *call, const crossrig_tensor *in, int32_t n) {
  int64_t bytes, *out = crossrig_output(call, NULL, (crossrig_dtype){CROSSRIG_INT, 64, 1}, NULL, 0);
  (void)in, (void)n;
  __asm__ volatile(VECTOR_BYTES : "=r"(bytes));
  *out = 8 * bytes;
  return CROSSRIG_OK;
}
CROSSRIG_EXPORT("vector_bits", vector_bits)
#endif
