/* Calls kernels that TVM compiled, with no TVM runtime. */
#ifndef CROSSRIG_TVM_DRIVER_H
#define CROSSRIG_TVM_DRIVER_H

#include "crossrig.h"

/* TVMFFIAny. */
typedef struct {
  int32_t type;
  uint32_t zero;
  union {
    int64_t integer;
    double real;
    const void *pointer;
  } as;
} crossrig_tvm_value;

typedef int crossrig_tvm_kernel(void *self, crossrig_tvm_value *arguments, int32_t count,
                                crossrig_tvm_value *result);

crossrig_status crossrig_tvm_call(crossrig_tvm_kernel *kernel, crossrig_call *call,
                                  const crossrig_tensor *inputs, int32_t count);

/* Gives the text in which the kernel names its parameters. tvm/signatures.py reads it. */
crossrig_status crossrig_tvm_signature(crossrig_tvm_kernel *kernel, crossrig_call *call);

/* For an export of which only the name matters. */
static inline crossrig_status crossrig_tvm_mark(crossrig_call *call, const crossrig_tensor *inputs,
                                                int32_t count) {
  (void)call, (void)inputs, (void)count;
  return CROSSRIG_OK;
}

#define CROSSRIG_TVM_EXPORT(name, symbol)                                                          \
  crossrig_tvm_kernel symbol;                                                                      \
  static crossrig_status call##symbol(crossrig_call *call, const crossrig_tensor *in, int32_t n) { \
    return crossrig_tvm_call(symbol, call, in, n);                                                 \
  }                                                                                                \
  static crossrig_status tell##symbol(crossrig_call *call, const crossrig_tensor *in, int32_t n) { \
    (void)in, (void)n;                                                                             \
    return crossrig_tvm_signature(symbol, call);                                                   \
  }                                                                                                \
  CROSSRIG_EXPORT(name, call##symbol)                                                              \
  CROSSRIG_EXPORT("crossrig.tvm." name, tell##symbol)

#endif
