/* Writes frames to the host. harness/crossrig/calls/wire.py describes the format. */
#ifndef CROSSRIG_REPLY_H
#define CROSSRIG_REPLY_H

#include "call.h"

/* The first three are crossrig_status's values. */
typedef enum {
  CROSSRIG_FRAME_OUTPUTS,
  CROSSRIG_FRAME_ERROR,
  CROSSRIG_FRAME_UNSUPPORTED,
  CROSSRIG_FRAME_MEMORY_FAULT,
  CROSSRIG_FRAME_CRASH,
  CROSSRIG_FRAME_HELLO,
  CROSSRIG_FRAME_NOT_CALLED
} crossrig_frame;

void crossrig_reply_to(int fd);

/* Whether this process is a child that the subject forked. Such a one must never reply. */
bool crossrig_forked(void);

/* Each sends one whole frame at once, so that a later crash cannot lose it. */
void crossrig_reply_hello(void);
void crossrig_reply_outputs(const crossrig_call *call);
void crossrig_reply_refusal(crossrig_frame kind, const crossrig_call *call);
void crossrig_reply_text(crossrig_frame kind, const char *text); /* Safe in a signal handler. */

#endif
