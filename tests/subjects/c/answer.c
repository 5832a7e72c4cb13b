/* Exports ANSWER under NAME. A test may set either, directly or in a header. */
#include <crossrig.h>

#ifdef WITH_HEADER
#include "answer.h"
#endif
#ifndef NAME
#define NAME "answer"
#endif
#ifndef ANSWER
#define ANSWER 42
#endif
#ifndef STATUS
#define STATUS CROSSRIG_OK
#endif

int from_library(void);

static crossrig_status answer(crossrig_call *call, const crossrig_tensor *inputs, int32_t count) {
  crossrig_dtype int32 = {CROSSRIG_INT, 32, 1};
  (void)inputs, (void)count;
  *(int32_t *)crossrig_output(call, 0, int32, 0, 0) = ANSWER;
  return STATUS;
}

CROSSRIG_EXPORT(NAME, answer)
