/* Code under test: sums a message's 32-bit little-endian words. One version forgets the order. */
#include <crossrig.h>
#include <string.h>

static crossrig_status give(crossrig_call *call, uint32_t sum) {
  uint32_t *out = crossrig_output(call, NULL, (crossrig_dtype){CROSSRIG_UINT, 32, 1}, NULL, 0);
  *out = sum;
  return CROSSRIG_OK;
}

static crossrig_status checksum(crossrig_call *call, const crossrig_tensor *in, int32_t count) {
  if (count != 1 || in->ndim != 1 || in->shape[0] % 4) {
    return crossrig_error(call, "expected a whole number of words");
  }
  const uint8_t *bytes = in->data;
  uint32_t sum = 0;
  for (int64_t i = 0; i < in->shape[0]; i++) sum += (uint32_t)bytes[i] << 8 * (i % 4);
  return give(call, sum);
}
CROSSRIG_EXPORT("checksum", checksum)

static crossrig_status careless(crossrig_call *call, const crossrig_tensor *in, int32_t count) {
  uint32_t sum = 0, word;
  for (int64_t i = 0; count == 1 && i + 4 <= in->shape[0]; i += 4) {
    memcpy(&word, (const uint8_t *)in->data + i, 4);
    sum += word;
  }
  return give(call, sum);
}
CROSSRIG_EXPORT("careless_checksum", careless)
