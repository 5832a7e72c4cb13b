/* Reads calls. harness/crossrig/calls/wire.py describes the format. */
#ifndef CROSSRIG_DECODE_H
#define CROSSRIG_DECODE_H

#include "call.h"

/* The bytes from `next` to `end`, and then, unless `fd` is negative, what can be read from it. */
typedef struct {
  const uint8_t *next, *end;
  int fd;
  uint8_t *window; /* For reading ahead from `fd`. */
  size_t window_size;
} crossrig_source;

typedef enum {
  CROSSRIG_DECODED,
  CROSSRIG_NOT_LOADED, /* Well-formed, but there is no memory for it: see the call's message. */
  CROSSRIG_UNREADABLE, /* A stored file is not there. The source cannot be read further. */
  CROSSRIG_NO_MORE,
  CROSSRIG_MALFORMED
} crossrig_decoding;

/* Fills a call that has been reset. Reset it again afterwards, whatever the result. */
crossrig_decoding crossrig_decode(crossrig_source *source, crossrig_call *call);

#endif
