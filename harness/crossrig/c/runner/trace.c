#define _GNU_SOURCE
#include "trace.h"

#include <signal.h>
#include <ucontext.h>

enum { SCANNED_WORDS = 1 << 17 };

crossrig_registers crossrig_registers_of(const void *context) {
  const ucontext_t *user = context;
#define REGISTERS(counter, stack, link) \
  (crossrig_registers) { (uintptr_t)user->counter, (uintptr_t)user->stack, (uintptr_t)(link) }
#if defined(__x86_64__)
  return REGISTERS(uc_mcontext.gregs[REG_RIP], uc_mcontext.gregs[REG_RSP], 0);
#elif defined(__i386__)
  return REGISTERS(uc_mcontext.gregs[REG_EIP], uc_mcontext.gregs[REG_ESP], 0);
#elif defined(__aarch64__)
  return REGISTERS(uc_mcontext.pc, uc_mcontext.sp, user->uc_mcontext.regs[30]);
#elif defined(__arm__)
  return REGISTERS(uc_mcontext.arm_pc, uc_mcontext.arm_sp, user->uc_mcontext.arm_lr);
#elif defined(__powerpc64__)
  return REGISTERS(uc_mcontext.gp_regs[32], uc_mcontext.gp_regs[1], user->uc_mcontext.gp_regs[36]);
#elif defined(__powerpc__) && defined(__GLIBC__)
  return REGISTERS(uc_mcontext.uc_regs->gregs[32], uc_mcontext.uc_regs->gregs[1],
                   user->uc_mcontext.uc_regs->gregs[36]);
#elif defined(__powerpc__)
  return REGISTERS(uc_regs->gregs[32], uc_regs->gregs[1], user->uc_regs->gregs[36]);
#elif defined(__s390x__)
  return REGISTERS(uc_mcontext.psw.addr, uc_mcontext.gregs[15], user->uc_mcontext.gregs[14]);
#elif defined(__riscv)
  return REGISTERS(uc_mcontext.__gregs[0], uc_mcontext.__gregs[2], user->uc_mcontext.__gregs[1]);
#elif defined(__mips__)
  return REGISTERS(uc_mcontext.pc, uc_mcontext.gregs[29], user->uc_mcontext.gregs[31]);
#else
  (void)user;
  return (crossrig_registers){0, 0, 0};
#endif
}

/* False once the trace is full. */
static int add(crossrig_trace *trace, uintptr_t address) {
  trace->addresses[trace->count] = address;
  return ++trace->count < CROSSRIG_TRACE_DEPTH;
}

#if defined(__GLIBC__) || defined(__ANDROID__)
#include <unwind.h>

static _Unwind_Reason_Code add_frame(struct _Unwind_Context *frame, void *trace) {
  return add(trace, (uintptr_t)_Unwind_GetIP(frame)) ? _URC_NO_REASON : _URC_END_OF_STACK;
}

void crossrig_unwind(crossrig_trace *trace) { _Unwind_Backtrace(add_frame, trace); }
#else
/* musl has no unwind tables, and its toolchains link no unwinder for C. */
void crossrig_unwind(crossrig_trace *trace) { (void)trace; }
#endif

__attribute__((no_sanitize_address)) void crossrig_scan_stack(crossrig_trace *trace,
                                                              uintptr_t stack, uintptr_t top,
                                                              uintptr_t end) {
  extern const char __executable_start[]; /* The linker defines it. */
  const volatile uintptr_t *words = (const uintptr_t *)(stack - stack % sizeof *words);
  /* Another thread's stack may lie above `top`. */
  uintptr_t count = (top - stack) / sizeof *words;
  for (uintptr_t i = 0; i < count && i < SCANNED_WORDS; i++) {
    uintptr_t word = words[i];
    if (word > (uintptr_t)__executable_start && word < end && !add(trace, word)) return;
  }
}
