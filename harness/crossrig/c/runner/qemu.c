#define _GNU_SOURCE
#include "qemu.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#if defined(__powerpc__) && defined(__GLIBC__)
/* glibc's sin, cos, tan and atan2 use mffscrn and its like, which are POWER9's. They rely on an
 * older CPU ignoring the bits that tell those from mffs. qemu 7.2 raises SIGILL instead. */
#define MFFS 0xfc00048eu
#define MFFS_MASK 0xfc0007ffu
enum { COUNTER = 32 };

int crossrig_finish_instruction(void *context) {
  /* A real CPU that traps here would do so in the user's product too. */
  if (!getenv("CROSSRIG_UNDER_QEMU")) return 0;
  mcontext_t *machine;
#ifdef __powerpc64__
  machine = &((ucontext_t *)context)->uc_mcontext;
  unsigned long *counter = &machine->gp_regs[COUNTER];
  double *floats = machine->fp_regs, *status = &machine->fp_regs[32];
#else
  machine = ((ucontext_t *)context)->uc_mcontext.uc_regs;
  unsigned long *counter = &machine->gregs[COUNTER];
  double *floats = machine->fpregs.fpregs, *status = &machine->fpregs.fpscr;
#endif
  uint32_t instruction = *(const uint32_t *)*counter;
  if ((instruction & MFFS_MASK) != MFFS) return 0;
  memcpy(&floats[instruction >> 21 & 31], status, sizeof *status);
  *counter += sizeof instruction;
  return 1;
}
#else
int crossrig_finish_instruction(void *context) {
  (void)context;
  return 0;
}
#endif
