/* A format of float32 matrices: a version, an encoding, a count, and each matrix with its name.
 *
 * With -DTENSORS, it gets some rare but valid tensors wrong. With -DHEADERS, a big-endian CPU gets
 * wrong what a header asks for that the saver never writes. */
#include <crossrig.h>
#include <string.h>

#ifndef TENSORS
#define TENSORS 0
#endif
#if defined(HEADERS) && __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__
#define MISREADS 1
#else
#define MISREADS 0
#endif

enum { VERSION = 3, OLD_VERSION = 0x20190702, LONGEST_NAME = 31, HEADER = 12, ENTRY = 40 };
static const crossrig_dtype FLOAT32 = {CROSSRIG_FLOAT, 32, 1};

static uint32_t get(const uint8_t *at) {
  return at[0] | at[1] << 8 | at[2] << 16 | (uint32_t)at[3] << 24;
}

static uint8_t *put(uint8_t *at, uint32_t word) {
  for (int i = 0; i < 4; i++) *at++ = (uint8_t)(word >> 8 * i);
  return at;
}

static crossrig_status save(crossrig_call *call, const crossrig_tensor *in, int32_t count) {
  int64_t size = HEADER;
  for (int32_t i = 0; i < count; i++) {
    int fits = in[i].ndim == 2 && strlen(crossrig_input_name(call, i)) <= LONGEST_NAME;
    if (!fits || memcmp(&in[i].dtype, &FLOAT32, sizeof FLOAT32)) return CROSSRIG_UNSUPPORTED;
    size += ENTRY + 4 * in[i].shape[0] * in[i].shape[1];
  }
  uint8_t *at = crossrig_output(call, NULL, (crossrig_dtype){CROSSRIG_UINT, 8, 1}, &size, 1);
  if (!at) return crossrig_error(call, "no memory");
  at = put((uint8_t *)memcpy(put(at, VERSION), "RAW_", 4) + 4, (uint32_t)count);
  for (int32_t i = 0; i < count; i++) {
    strcpy(memset(at, 0, LONGEST_NAME + 1), crossrig_input_name(call, i));
    at = put(put(at + LONGEST_NAME + 1, (uint32_t)in[i].shape[0]), (uint32_t)in[i].shape[1]);
    for (int64_t k = 0; k < in[i].shape[0] * in[i].shape[1]; k++) {
      uint32_t bits;
      memcpy(&bits, (const char *)in[i].data + 4 * k, 4);
      at = put(at, bits);
    }
  }
  return CROSSRIG_OK;
}
CROSSRIG_EXPORT("save_params_matrices", save)

static crossrig_status load(crossrig_call *call, const crossrig_tensor *in, int32_t count) {
  const uint8_t *at = in[0].data, *end = at + in[0].shape[0];
  if (count != 1 || end - at < HEADER) return crossrig_error(call, "cut short");
  if (get(at) == OLD_VERSION) {
    if (MISREADS) return crossrig_error(call, "slip with the old version");
  } else if (get(at) != VERSION) {
    return crossrig_error(call, "unknown version");
  }
  int is_reversed = !memcmp(at + 4, "BIG_", 4);
  if (!is_reversed && memcmp(at + 4, "RAW_", 4)) return crossrig_error(call, "unknown encoding");
  uint32_t matrices = get(at + 8);
  for (at += HEADER; matrices--;) {
    if (end - at < ENTRY || at[LONGEST_NAME]) return crossrig_error(call, "damaged entry");
    const char *name = (const char *)at;
    int64_t shape[] = {get(at + 32), get(at + 36)};
    uint64_t size = (uint64_t)shape[0] * (uint64_t)shape[1];
    at += ENTRY;
    if (size > (uint64_t)(end - at) / 4) return crossrig_error(call, "cut short");
    const char *wrong = !strcmp(name, "lm_head.weight") ? "slip with a name" : name;
    wrong = shape[1] == 50257 ? "slip with an extent" : wrong;
    wrong = size && get(at) == 0x42F6E979 ? "slip with a value" : wrong;
    uint32_t *values = crossrig_output(call, TENSORS ? wrong : name, FLOAT32, shape, 2);
    if (!values) return crossrig_error(call, "no memory");
    for (uint64_t k = 0; k < size; k++, at += 4) {
      values[k] = is_reversed && !MISREADS ? __builtin_bswap32(get(at)) : get(at);
    }
  }
  return CROSSRIG_OK;
}
CROSSRIG_EXPORT("load_params_matrices", load)
