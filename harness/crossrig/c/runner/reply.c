#define _POSIX_C_SOURCE 200809L
#include "reply.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "exports.h"

enum { WIRE_VERSION = 1, PREFIX_BYTES = 16, DATA_ALIGNMENT = 16 };

static int reply_fd = -1;
static uint8_t pending[1 << 16];
static size_t pending_size;
static pid_t runner_pid;

void crossrig_reply_to(int fd) {
  reply_fd = fd;
  runner_pid = getpid();
}

bool crossrig_forked(void) { return getpid() != runner_pid; }

static void write_all(const uint8_t *bytes, size_t size) {
  while (size > 0) {
    ssize_t sent = write(reply_fd, bytes, size);
    if (sent < 0 && errno == EINTR) continue;
    if (sent < 0) _exit(74); /* The host has gone. */
    bytes += sent;
    size -= (size_t)sent;
  }
}

static void flush(void) {
  write_all(pending, pending_size);
  pending_size = 0;
}

static void put(const void *bytes, size_t size) {
  if (size > sizeof pending - pending_size) flush();
  if (size > sizeof pending) {
    write_all(bytes, size);
  } else if (size > 0) {
    memcpy(pending + pending_size, bytes, size);
    pending_size += size;
  }
}

static inline void store_four_bytes(uint8_t *at, uint32_t value) {
  at[0] = (uint8_t)value;
  at[1] = (uint8_t)(value >> 8);
  at[2] = (uint8_t)(value >> 16);
  at[3] = (uint8_t)(value >> 24);
}

/* It stores all eight bytes, and counts only `width` of them. */
static inline void put_number(uint64_t value, size_t width) {
  if (sizeof value > sizeof pending - pending_size) flush();
  store_four_bytes(pending + pending_size, (uint32_t)value);
  store_four_bytes(pending + pending_size + 4, (uint32_t)(value >> 32));
  pending_size += width;
}

static uint64_t padded(uint64_t size) {
  return (size + DATA_ALIGNMENT - 1) / DATA_ALIGNMENT * DATA_ALIGNMENT;
}

static inline void put_padding(uint64_t size) {
  if (DATA_ALIGNMENT > sizeof pending - pending_size) flush();
  memset(pending + pending_size, 0, DATA_ALIGNMENT);
  pending_size += (size_t)(padded(size) - size);
}

static void put_prefix(crossrig_frame kind, uint64_t head, uint64_t rest) {
  put_number(PREFIX_BYTES + head + rest, 8);
  put_number(kind, 4);
  put_number(head, 4);
}

void crossrig_reply_text(crossrig_frame kind, const char *text) {
  size_t length = strlen(text);
  put_prefix(kind, length, 0);
  put(text, length);
  flush();
}

void crossrig_reply_refusal(crossrig_frame kind, const crossrig_call *call) {
  size_t length = strlen(call->message);
  put_prefix(kind, length, call->output_failure ? 1 : 0);
  put(call->message, length);
  if (call->output_failure) put_number(call->output_failure, 1);
  flush();
}

void crossrig_reply_hello(void) {
  /* Computed at run time and sent as it lies in memory: the host reads the CPU's order off it. */
  volatile uint32_t radix = 256;
  uint32_t proof = ((1 * radix + 2) * radix + 3) * radix + 4;
  uint64_t names = 0;
  for (size_t i = 0; i < crossrig_export_count(); i++) names += strlen(crossrig_export_name(i)) + 1;
  put_prefix(CROSSRIG_FRAME_HELLO, 16 + names, 0);
  put("crossrig", 8);
  put_number(WIRE_VERSION, 2);
  put_number(8 * sizeof(void *), 2);
  put(&proof, sizeof proof);
  for (size_t i = 0; i < crossrig_export_count(); i++) {
    put(crossrig_export_name(i), strlen(crossrig_export_name(i)) + 1);
  }
  flush();
}

void crossrig_reply_outputs(const crossrig_call *call) {
  const crossrig_tensor *tensors = call->outputs.tensors;
  const crossrig_slot *slots = call->outputs.slots;
  int32_t first = call->hidden_outputs, count = call->outputs.count;
  uint64_t head = 0, data = 0;
  for (int32_t i = first; i < count; i++) {
    head += 10 + 8 * (uint64_t)tensors[i].ndim + slots[i].name_length;
    data += padded(slots[i].buffer.size);
  }
  put_prefix(CROSSRIG_FRAME_OUTPUTS, head, padded(head) - head + data);
  for (int32_t i = first; i < count; i++) {
    put_number(tensors[i].dtype.code, 1);
    put_number(tensors[i].dtype.bits, 1);
    put_number(tensors[i].dtype.lanes, 2);
    put_number((uint64_t)tensors[i].ndim, 1);
    put_number(slots[i].name != NULL, 1);
    put_number(slots[i].name_length, 4);
    for (int32_t axis = 0; axis < tensors[i].ndim; axis++) {
      put_number((uint64_t)tensors[i].shape[axis], 8);
    }
    if (slots[i].name) put(slots[i].name, slots[i].name_length);
  }
  put_padding(head);
  for (int32_t i = first; i < count; i++) {
    put(slots[i].buffer.data, slots[i].buffer.size);
    put_padding(slots[i].buffer.size);
  }
  flush();
}
