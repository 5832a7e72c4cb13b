/* A correct TVM loader that offers one dtype at one rank, and is terse about everything else.
 *
 * -DCODE, -DBITS and -DRANK choose what it offers. -DOTHER_DTYPE is its answer to other dtypes,
 * -DMOST_TENSORS a limit, and -DFAULT an expression in `count` that makes it skip the swap. */
#include <string.h>

#include "crossrig.h"

#ifndef OTHER_DTYPE
#define OTHER_DTYPE CROSSRIG_UNSUPPORTED
#endif
#ifndef MOST_TENSORS
#define MOST_TENSORS 2000
#endif
#ifndef FAULT
#define FAULT 0
#endif

static const uint8_t *at, *end;
static int cut;

static uint64_t number(int width) {
  uint64_t value = 0;
  cut |= end - at < width;
  for (int i = 0; !cut && i < width; i++) value |= (uint64_t)*at++ << 8 * i;
  return value;
}

static crossrig_status load_tensor(crossrig_call *call, const char *name) {
  if (number(8) != 0xDD5E40F096B4A13Full) return crossrig_error(call, "bad file");
  number(8);
  number(8);
  uint64_t rank = number(4), code = number(1), bits = number(1), lanes = number(2);
  if (code != CODE || bits != BITS || lanes != 1) {
    return OTHER_DTYPE == CROSSRIG_ERROR ? crossrig_error(call, "%s: dtype %d", name, (int)code)
                                         : CROSSRIG_UNSUPPORTED;
  }
  if (rank != RANK) return CROSSRIG_UNSUPPORTED;
  int64_t shape[RANK + 1];
  uint64_t count = 1;
  for (int axis = 0; axis < RANK; axis++) {
    uint64_t extent = number(8);
    if (extent > INT32_MAX || (count *= extent) > INT32_MAX)
      return crossrig_error(call, "bad file");
    shape[axis] = (int64_t)extent;
  }
  uint64_t size = number(8);
  if (cut || size != count * (BITS / 8) || size > (uint64_t)(end - at)) {
    return crossrig_error(call, "bad file");
  }
  uint8_t *out = crossrig_output(call, name, (crossrig_dtype){CODE, BITS, 1}, shape, RANK);
  int flip = __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__ && !(FAULT) ? BITS / 8 - 1 : 0;
  for (size_t i = 0; i < size; i++) out[i ^ flip] = *at++;
  return CROSSRIG_OK;
}

static crossrig_status load(crossrig_call *call, const crossrig_tensor *inputs, int32_t unused) {
  static char names[MOST_TENSORS][1024];
  (void)unused;
  at = inputs->data;
  end = at + inputs->shape[0];
  cut = 0;
  if (number(8) != 0xF7E58D4F05049CB7ull) return crossrig_error(call, "bad file");
  number(8);
  uint64_t count = number(8);
  if (count > MOST_TENSORS) return CROSSRIG_UNSUPPORTED;
  for (uint64_t i = 0; i < count; i++) {
    uint64_t length = number(8);
    if (length >= sizeof *names || length > (uint64_t)(end - at)) {
      return crossrig_error(call, "bad file");
    }
    memcpy(names[i], at, (size_t)length);
    names[i][length] = '\0';
    at += length;
  }
  if (number(8) != count || cut) return crossrig_error(call, "bad file");
  crossrig_status status = CROSSRIG_OK;
  for (uint64_t i = 0; i < count && status == CROSSRIG_OK; i++)
    status = load_tensor(call, names[i]);
  return status;
}

CROSSRIG_EXPORT("load_params_tvm", load)
