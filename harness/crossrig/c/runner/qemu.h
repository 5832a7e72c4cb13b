/* Makes up for a fault of qemu's that would be blamed on the subject. */
#ifndef CROSSRIG_QEMU_H
#define CROSSRIG_QEMU_H

/* Given a SIGILL's context: if qemu refused an instruction that the real CPU runs, does its work,
 * steps past it, and returns 1. */
int crossrig_finish_instruction(void *context);

#endif
