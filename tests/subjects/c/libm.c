/* The sine of a float64 under each rounding mode, and the mode that is in force after it. */
#include <crossrig.h>
#include <fenv.h>
#include <math.h>

static crossrig_status sines(crossrig_call *call, const crossrig_tensor *inputs, int32_t count) {
  const int modes[] = {FE_UPWARD, FE_TOWARDZERO, FE_TONEAREST};
  const int64_t shape[] = {3};
  const volatile double *x = inputs[0].data;
  double *out = crossrig_output(call, 0, inputs[0].dtype, shape, 1);
  (void)count;
  for (int i = 0; i < 3; i++) {
    fesetround(modes[i]);
    out[i] = sin(*x);
    if (fegetround() != modes[i]) return crossrig_error(call, "sin lost the rounding mode");
  }
  return CROSSRIG_OK;
}

static crossrig_status illegal(crossrig_call *call, const crossrig_tensor *inputs, int32_t count) {
  (void)call, (void)inputs, (void)count;
  __asm__ volatile(".long 0");
  return CROSSRIG_OK;
}

CROSSRIG_EXPORT("sines", sines)
CROSSRIG_EXPORT("illegal", illegal)
