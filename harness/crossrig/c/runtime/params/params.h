/* Reads and writes params files. Nothing here needs the runner.
 *
 * params.c and tvm.c are enough for TVM's format. safetensors.c also needs json.c, and gguf.c
 * needs quants.c. */
#ifndef CROSSRIG_PARAMS_H
#define CROSSRIG_PARAMS_H

#include <stdbool.h>
#include <stddef.h>

#include "crossrig.h"

#define CROSSRIG_PARAMS_MAX_RANK 64

typedef struct crossrig_quant crossrig_quant;

/* One tensor of a file. */
typedef struct {
  char *name;           /* UTF-8, and unique in its file */
  crossrig_dtype dtype; /* One lane; float32 if the file holds quantised blocks. */
  int32_t ndim;
  int64_t *shape;
  uint64_t size; /* The bytes that crossrig_param_read writes. */

  /* As the file stores it: at any address, and in the file's byte order. */
  const uint8_t *stored;
  uint64_t stored_offset, stored_size;
  bool big_endian;
  const crossrig_quant *quant;
} crossrig_param;

typedef struct {
  crossrig_param *items;
  size_t count, capacity;
  crossrig_status status;
  char error[256]; /* Why, unless the status is CROSSRIG_OK. */
} crossrig_params;

/* Each parser checks the whole file, and lists its tensors in `params`, which need not be
 * initialised. The list points into the file. It is empty after a failure, and otherwise wants
 * crossrig_params_free. */
typedef crossrig_status crossrig_params_parser(crossrig_params *params, const void *file,
                                               size_t size);
crossrig_params_parser crossrig_parse_tvm, crossrig_parse_safetensors, crossrig_parse_gguf;

void crossrig_params_free(crossrig_params *params);

/* Writes a tensor's values to `out`, in this CPU's byte order. */
void crossrig_param_read(const crossrig_param *param, void *out);

/* Writes row-major tensors in this CPU's byte order as a TVM params file, and returns its size.
 * With `out` NULL it only measures. Returns 0 if a dtype or shape cannot be stored. */
uint64_t crossrig_write_tvm(const char *const *names, const crossrig_tensor *tensors, size_t count,
                            void *out);

#endif
