/* A residual network that rounds its activations to 8 bits before each layer.
 * NAME.stack holds the number of layers, and NAME.bin a signed byte for each weight.
 * Each macro plants a fault on ARM. */
#include <crossrig.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

enum { WIDTH = 128 };

static void quantise(const float *x, float *rounded) {
  float largest = 0, levels = 127;
#if defined(COARSE) && defined(__aarch64__)
  levels = 15;
#endif
  for (int i = 0; i < WIDTH; i++) largest = fmaxf(largest, fabsf(x[i]));
  for (int i = 0; i < WIDTH; i++) {
    rounded[i] = roundf(x[i] * levels / largest) * largest / levels;
  }
}

static void add_layer(float *x, signed char weights[WIDTH][WIDTH]) {
  float rounded[WIDTH];
  quantise(x, rounded);
  for (int row = 0; row < WIDTH; row++) {
    for (int at = 0; at < WIDTH; at++) x[row] += rounded[at] * (weights[row][at] * 1e-4f);
  }
}

static crossrig_status run(crossrig_call *call, const crossrig_tensor *in, int32_t count) {
  static signed char weights[WIDTH][WIDTH];
  char path[512];
  int layers = 0;
  if (count != 2) return CROSSRIG_UNSUPPORTED;
  FILE *file = fopen(in[0].data, "r");
  if (!file || fscanf(file, "%d", &layers) != 1) return crossrig_error(call, "no graph");
  fclose(file);
  snprintf(path, sizeof path, "%.*sbin", (int)in[0].shape[0] - 5, (const char *)in[0].data);
  if (!strstr(path, "/net.bin") || !(file = fopen(path, "rb"))) {
    return crossrig_error(call, "cannot open %s", path);
  }
  float *x = crossrig_output(call, "y", in[1].dtype, in[1].shape, 1);
  memcpy(x, in[1].data, WIDTH * sizeof *x);
  while (layers-- > 0 && fread(weights, sizeof weights, 1, file) == 1) {
#if defined(SWAPS) && defined(__aarch64__)
    if (layers == 9) {
      signed char first = weights[3][5];
      weights[3][5] = weights[3][6];
      weights[3][6] = first;
    }
#endif
    add_layer(x, weights);
  }
  fclose(file);
  return CROSSRIG_OK;
}

CROSSRIG_EXPORT("run_model_stack_path", run)
