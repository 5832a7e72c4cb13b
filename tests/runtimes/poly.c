/* A runtime for a format that crossrig does not know: a polynomial's coefficients, a byte each.
 * With PLAIN_CHAR it reads them as char, which is unsigned on PowerPC and ARM. */
#include <crossrig.h>
#include <stdio.h>

#ifdef PLAIN_CHAR
typedef char coefficient;
#else
typedef signed char coefficient;
#endif

static crossrig_status evaluate(crossrig_call *call, const coefficient *terms, size_t count,
                                const crossrig_tensor *x) {
  if (x->ndim != 1 || x->dtype.code != CROSSRIG_FLOAT || x->dtype.bits != 32)
    return crossrig_error(call, "x is a list of float32");
  float *y = crossrig_output(call, "y", x->dtype, x->shape, 1);
  for (int64_t i = 0; i < x->shape[0]; i++) {
    y[i] = 0;
    for (size_t k = 0; k < count; k++) y[i] = y[i] * ((float *)x->data)[i] + terms[k];
  }
  return CROSSRIG_OK;
}

static crossrig_status from_bytes(crossrig_call *call, const crossrig_tensor *in, int32_t count) {
  if (count != 2) return crossrig_error(call, "it takes x");
  return evaluate(call, in->data, (size_t)in->shape[0], &in[1]);
}

static crossrig_status from_path(crossrig_call *call, const crossrig_tensor *in, int32_t count) {
  coefficient terms[64];
  FILE *file = count == 2 ? fopen(in->data, "rb") : NULL;
  if (!file) return crossrig_error(call, "it takes a file and x");
  size_t read = fread(terms, 1, sizeof terms, file);
  fclose(file);
  return evaluate(call, terms, read, &in[1]);
}

CROSSRIG_EXPORT("run_model_poly", from_bytes)
CROSSRIG_EXPORT("run_model_poly_path", from_path)
