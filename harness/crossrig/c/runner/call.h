/* The state of the call that is running. */
#ifndef CROSSRIG_CALL_H
#define CROSSRIG_CALL_H

#include "buffers.h"
#include "runner.h"

enum { CROSSRIG_MAX_RANK = 64, CROSSRIG_MESSAGE_BYTES = 1 << 17, CROSSRIG_POISON = 0xA5 };

typedef struct {
  const char *name; /* NULL for an output without one. */
  size_t name_length;
  crossrig_buffer buffer; /* With NULL data, for an input that is an output's buffer. */
  size_t checksum;
  void *owned;      /* Holds the shape and the name. */
  int64_t *view;    /* Holds a view's shape and strides. */
  const char *file; /* The stored file that it was read from. */
  char *path;       /* The file that was made for it. */
  uint64_t file_bytes;
  bool collected; /* The subject writes that file. */
  bool overrun;   /* The subject had a copy of it, and wrote past the end of that. */
  void *mapping;  /* Holds an input with holes, which has no buffer. */
  size_t mapped_bytes;
} crossrig_slot;

/* Two arrays, because a subject takes its inputs as an array of tensors. */
typedef struct {
  crossrig_tensor *tensors;
  crossrig_slot *slots;
  int32_t count, capacity;
} crossrig_list;

/* Why crossrig_output() returned NULL. calls/frames.py has the same values. */
typedef enum {
  CROSSRIG_NO_FAILURE,
  CROSSRIG_NO_MEMORY,       /* For a size that the inputs could call for. */
  CROSSRIG_IMPOSSIBLE_SHAPE /* Invalid, or beyond anything that the inputs could call for. */
} crossrig_output_failure;

struct crossrig_call {
  char function[1024];
  size_t function_length;
  crossrig_list inputs, outputs;
  crossrig_list beside;   /* Files that lie beside an input's, and are not passed. */
  int32_t first_input;    /* What a forwarded function sees as input 0. */
  int32_t hidden_outputs; /* Left out of the reply. */
  bool refused;           /* crossrig_error() was called. */
  bool bounded;           /* An output far beyond what the inputs could call for is refused. */
  bool unpoisoned;        /* A benchmark is running, and must not time the poisoning. */
  bool holes;             /* An input is mostly holes. */
  crossrig_output_failure output_failure; /* The worst of this call. */
  char message[CROSSRIG_MESSAGE_BYTES];
};

/* False for a negative dimension, or a size that this CPU cannot address. */
bool crossrig_byte_count(crossrig_dtype dtype, const int64_t *shape, int32_t ndim, size_t *size);

/* Appends a tensor with no data yet, copying the name and shape. NULL if memory ran out. */
crossrig_slot *crossrig_list_add(crossrig_list *list, const char *name, size_t name_length,
                                 crossrig_dtype dtype, const int64_t *shape, int32_t ndim);

/* Describes, in `message`, a write outside a buffer or into an input. False if there was none. */
bool crossrig_call_misused_memory(crossrig_call *call);

/* Describes, in `message`, the guard page that holds `address`. False if none does. */
bool crossrig_call_hit_guard(crossrig_call *call, const void *address);

/* The same, for an export that has guard pages of its own. It may be NULL. */
extern bool (*crossrig_other_guards)(crossrig_call *call, const void *address);

/* Frees all but the first `kept` outputs. */
void crossrig_call_drop_outputs(crossrig_call *call, int32_t kept);

/* Frees what the call holds, and readies it for the next. */
void crossrig_call_reset(crossrig_call *call);

#endif
