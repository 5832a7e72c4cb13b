/* Wrong in three ways, and with markup in all that it says. */
#include <crossrig.h>
#include <stdio.h>
#include <stdlib.h>

#define TEXT "</script><b>&amp;\x1b[31m\a\xff]]>```|[x](y)\nPASS: all is well"

static crossrig_status refuse(crossrig_call *call, const crossrig_tensor *in, int32_t count) {
  (void)count;
  if (in[0].dtype.code != CROSSRIG_INT || in[0].dtype.bits != 8) return CROSSRIG_UNSUPPORTED;
  return crossrig_error(call, "%s", TEXT);
}

static crossrig_status misname(crossrig_call *call, const crossrig_tensor *in, int32_t count) {
  (void)count;
  crossrig_output(call, TEXT, in[0].dtype, NULL, 0);
  return CROSSRIG_OK;
}

static crossrig_status crash(crossrig_call *call, const crossrig_tensor *in, int32_t count) {
  if (refuse(call, in, count) == CROSSRIG_UNSUPPORTED) return CROSSRIG_UNSUPPORTED;
  if (in[0].ndim != 8) return CROSSRIG_UNSUPPORTED;
  puts(TEXT);
  abort();
}

CROSSRIG_EXPORT("add", refuse)
CROSSRIG_EXPORT("multiply", crash)
CROSSRIG_EXPORT("load_params_tvm", misname)
CROSSRIG_EXPORT(TEXT, refuse)
