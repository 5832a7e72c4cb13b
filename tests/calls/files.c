/* Functions that take a file's path. */
#define _POSIX_C_SOURCE 200809L
#define _FILE_OFFSET_BITS 64
#include <stdio.h>
#include <string.h>

#include "crossrig.h"

static const crossrig_dtype BYTE = {CROSSRIG_UINT, 8, 1};

/* (path, offset) -> up to 16 bytes from there. */
static crossrig_status peek(crossrig_call *call, const crossrig_tensor *in, int32_t count) {
  char bytes[16];
  FILE *file = count == 2 ? fopen(in[0].data, "rb") : NULL;
  if (!file) return crossrig_error(call, "cannot open it");
  fseeko(file, *(const int64_t *)in[1].data, SEEK_SET);
  int64_t size = (int64_t)fread(bytes, 1, sizeof bytes, file);
  fclose(file);
  memcpy(crossrig_output(call, NULL, BYTE, &size, 1), bytes, (size_t)size);
  return CROSSRIG_OK;
}

/* (bytes) -> the last four. */
static crossrig_status tail(crossrig_call *call, const crossrig_tensor *in, int32_t count) {
  int64_t size = 4;
  const char *end = (const char *)in[count - 1].data + (size_t)in[count - 1].shape[0];
  memcpy(crossrig_output(call, NULL, BYTE, &size, 1), end - 4, 4);
  return CROSSRIG_OK;
}

/* (path) writes the path itself there. (path, anything) writes nothing. */
static crossrig_status sign(crossrig_call *call, const crossrig_tensor *in, int32_t count) {
  (void)call;
  FILE *file = count == 1 ? fopen(in[0].data, "wb") : NULL;
  if (!file) return CROSSRIG_OK;
  fwrite(in[0].data, 1, (size_t)in[0].shape[0], file);
  fclose(file);
  return CROSSRIG_OK;
}

CROSSRIG_EXPORT("peek", peek)
CROSSRIG_EXPORT("tail", tail)
CROSSRIG_EXPORT("sign", sign)
