/* Runs a .tflite model of one FULLY_CONNECTED op with no bias, in float32 or int8.
 * OFF_BY is added to each output. */
#include <crossrig.h>
#include <math.h>
#include <string.h>

#ifndef OFF_BY
#define OFF_BY 0
#endif

typedef const uint8_t *place;

static uint32_t u16(place at) { return (uint32_t)(at[0] | at[1] << 8); }
static uint32_t u32(place at) { return u16(at) | u16(at + 2) << 16; }

static float f32(place at) {
  uint32_t bits = u32(at);
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

/* Where a flatbuffer table's field lies, and where it points. */
static place field(place table, int index) {
  return table + u16(table - (int32_t)u32(table) + 4 + 2 * index);
}
static place follow(place at) { return at + u32(at); }
static place items(place table, int index) { return follow(field(table, index)) + 4; }
static place item(place table, int index, uint32_t n) {
  return follow(items(table, index) + 4 * n);
}
static float scale(place tensor) { return f32(items(follow(field(tensor, 4)), 2)); }

static crossrig_status run(crossrig_call *call, const crossrig_tensor *in, int32_t count) {
  if (count != 2) return CROSSRIG_UNSUPPORTED;
  place model = follow(in->data), graph = item(model, 2, 0);
  place x = item(graph, 0, 0), w = item(graph, 0, 1), y = item(graph, 0, 2);
  place weights = items(item(model, 4, u32(field(w, 2))), 0);
  int64_t shape[] = {in[1].shape[0], u32(items(w, 0))}, depth = in[1].shape[1];
  void *out = crossrig_output(call, (const char *)items(y, 3), in[1].dtype, shape, 2);
  int real = in[1].dtype.code == CROSSRIG_FLOAT;
  for (int64_t at = 0; at < shape[0] * shape[1]; at++) {
    float sum = 0;
    for (int64_t k = 0; k < depth; k++) {
      int64_t i = at / shape[1] * depth + k, j = at % shape[1] * depth + k;
      sum += real ? ((float *)in[1].data)[i] * f32(weights + 4 * j)
                  : (float)(((int8_t *)in[1].data)[i] * (int8_t)weights[j]);
    }
    if (real) {
      ((float *)out)[at] = sum + OFF_BY;
    } else {
      float steps = roundf(sum * scale(x) * scale(w) / scale(y)) + OFF_BY;
      ((int8_t *)out)[at] = (int8_t)fminf(fmaxf(steps, -128), 127);
    }
  }
  return CROSSRIG_OK;
}

CROSSRIG_EXPORT("run_model_tflite", run)
