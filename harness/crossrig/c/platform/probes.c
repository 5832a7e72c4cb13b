/* Measures how this CPU and compiler compute. The operands come from the host, so that nothing is
 * worked out at compile time, and the host judges the answers. */
#include <crossrig.h>
#include <float.h>
#include <stddef.h>
#include <string.h>
#include <unistd.h>

/* In vector.c, which is compiled with the vector unit turned on. */
void crossrig_multiply_vectors(const float *left, const float *right, float *products);

static crossrig_status reply(crossrig_call *call, uint8_t code, uint8_t bits, const void *data,
                             int64_t count) {
  crossrig_dtype dtype = {code, bits, 1};
  void *output = crossrig_output(call, NULL, dtype, &count, 1);
  if (!output) return crossrig_error(call, "no memory for the output");
  memcpy(output, data, (size_t)count * bits / 8);
  return CROSSRIG_OK;
}

#define PROBE(name)                                                                           \
  static crossrig_status name(crossrig_call *call, const crossrig_tensor *in, int32_t count); \
  CROSSRIG_EXPORT(#name, name)                                                                \
  static crossrig_status name(crossrig_call *call, const crossrig_tensor *in,                 \
                              int32_t count __attribute__((unused)))

PROBE(bytes_of_number) {
  const uint8_t *digits = (const uint8_t *)in[0].data;
  uint32_t number = 0;
  for (int i = 0; i < 4; i++) number = number * 256 + digits[i];
  return reply(call, CROSSRIG_UINT, 8, &number, 4);
}

PROBE(widen_char) {
  int32_t value = *(const char *)in[0].data;
  return reply(call, CROSSRIG_INT, 32, &value, 1);
}

PROBE(widths) {
  typedef struct {
    char before;
    int64_t value;
  } padded;
  int32_t values[] = {8 * sizeof(void *), 8 * sizeof(long), LDBL_MANT_DIG, offsetof(padded, value)};
  (void)in;
  return reply(call, CROSSRIG_INT, 32, values, 4);
}

PROBE(page_size) {
  int64_t bytes = sysconf(_SC_PAGESIZE);
  (void)in;
  return reply(call, CROSSRIG_INT, 64, &bytes, 1);
}

PROBE(multiply_scalars) {
  const float *x = (const float *)in[0].data;
  float product = x[0] * x[1];
  return reply(call, CROSSRIG_FLOAT, 32, &product, 1);
}

PROBE(multiply_vectors) {
  float products[4] __attribute__((aligned(16)));
  crossrig_multiply_vectors((const float *)in[0].data, (const float *)in[1].data, products);
  return reply(call, CROSSRIG_FLOAT, 32, products, 4);
}

/* In double, where the x87's wider registers cannot pass for a fused operation. */
PROBE(multiply_subtract) {
  const double *x = (const double *)in[0].data;
  double result = x[0] * x[1] - x[2];
  return reply(call, CROSSRIG_FLOAT, 64, &result, 1);
}

PROBE(add_subtract) {
  const float *x = (const float *)in[0].data;
  float result = (x[0] + x[1]) - x[2];
  return reply(call, CROSSRIG_FLOAT, 32, &result, 1);
}

PROBE(float_to_int) {
  int32_t value = (int32_t)((const float *)in[0].data)[0];
  return reply(call, CROSSRIG_INT, 32, &value, 1);
}
