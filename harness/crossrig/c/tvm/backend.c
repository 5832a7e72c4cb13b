/* The part of TVM's runtime that compiled kernels call. */
#define _POSIX_C_SOURCE 200809L
#include "backend.h"

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "races.h"

enum { ALIGNMENT = 64, POISON = 0xA5 };

/* It takes the first ALIGNMENT bytes of each allocation. */
typedef struct workspace {
  struct workspace *next;
} workspace;

typedef struct {
  void *sync_handle;
  int32_t task_count;
} parallel_group;
typedef int (*parallel_task)(int index, parallel_group *group, void *closure);

static char error[4096];
static workspace *workspaces;

const char *crossrig_tvm_error(void) { return error; }

void crossrig_tvm_reset(void) {
  error[0] = '\0';
  while (workspaces) {
    workspace *next = workspaces->next;
    free(workspaces);
    workspaces = next;
  }
}

void TVMFFIErrorSetRaisedFromCStrParts(const char *kind, const char **parts, int32_t count) {
  snprintf(error, sizeof error, "%s: ", kind);
  for (int32_t i = 0; i < count; i++) {
    if (parts[i]) strncat(error, parts[i], sizeof error - strlen(error) - 1);
  }
}

void TVMFFIErrorSetRaisedFromCStr(const char *kind, const char *message) {
  TVMFFIErrorSetRaisedFromCStrParts(kind, &message, 1);
}

void *TVMBackendAllocWorkspace(int device_type, int device_id, uint64_t size, int code, int bits) {
  (void)device_type, (void)device_id, (void)code, (void)bits;
  void *block;
  if (size > (uint64_t)PTRDIFF_MAX - ALIGNMENT ||
      posix_memalign(&block, ALIGNMENT, ALIGNMENT + (size_t)size) != 0) {
    snprintf(error, sizeof error,
             "MemoryError: the device has no room for a workspace of %llu bytes",
             (unsigned long long)size);
    return NULL;
  }
  workspace *added = block;
  added->next = workspaces;
  workspaces = added;
  /* So that a kernel which counts on zeros fails every time. */
  return memset((char *)block + ALIGNMENT, POISON, (size_t)size);
}

int TVMBackendFreeWorkspace(int device_type, int device_id, void *data) {
  (void)device_type, (void)device_id;
  for (workspace **link = &workspaces; *link; link = &(*link)->next) {
    workspace *found = *link;
    if ((char *)found + ALIGNMENT != data) continue;
    *link = found->next;
    free(found);
    return 0;
  }
  TVMFFIErrorSetRaisedFromCStr("RuntimeError", "it freed a workspace that it did not have");
  return -1;
}

/* The tasks run one after another, the last first. A loop whose iterations depend on each other
 * then goes wrong every time, where threads would make it go wrong now and then. */
int TVMBackendParallelLaunch(parallel_task task, void *closure, int wanted) {
  (void)wanted;
  parallel_group group = {NULL, crossrig_tvm_tasks};
  crossrig_races_begin_loop();
  for (int turn = 0; turn < group.task_count; turn++) {
    int index = crossrig_races_run_forward() ? turn : group.task_count - 1 - turn;
    int status = task(index, &group, closure);
    if (status != 0) return status;
    crossrig_races_end_task();
  }
  return 0;
}

int TVMBackendParallelBarrier(int index, parallel_group *group) {
  (void)index, (void)group;
  return 0;
}

/* A system_lib build announces its symbols. They are found in its object instead. */
int TVMFFIEnvModRegisterSystemLibSymbol(const char *name, void *symbol) {
  (void)name, (void)symbol;
  return 0;
}

/* Other builds call through weak pointers, which TVM's own loader would fill in. */
void *(*__TVMBackendAllocWorkspace)(int, int, uint64_t, int, int) = TVMBackendAllocWorkspace;
int (*__TVMBackendFreeWorkspace)(int, int, void *) = TVMBackendFreeWorkspace;
int (*__TVMBackendParallelLaunch)(parallel_task, void *, int) = TVMBackendParallelLaunch;
int (*__TVMBackendParallelBarrier)(int, parallel_group *) = TVMBackendParallelBarrier;
