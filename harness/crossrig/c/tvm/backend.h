/* What the driver needs to know of the services that kernels call. */
#ifndef CROSSRIG_TVM_BACKEND_H
#define CROSSRIG_TVM_BACKEND_H

/* What the kernel raised, as "Kind: message"; or "". */
const char *crossrig_tvm_error(void);

/* Forgets the error, and frees the workspaces that a kernel left behind when it failed. */
void crossrig_tvm_reset(void);

/* How many tasks share a parallel loop. */
extern const int crossrig_tvm_tasks;

#endif
