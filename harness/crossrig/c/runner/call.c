/* The functions of crossrig.h that a subject uses during a call, and the checks after it. */
#define _POSIX_C_SOURCE 200809L
#include "call.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "files.h"

/* No input has this canary, so an overrun that copies an input's guard still shows. */
enum { OUTPUT_CANARY = 0x5C };
enum { HUGE_BYTES = 1 << 26 };

bool crossrig_byte_count(crossrig_dtype dtype, const int64_t *shape, int32_t ndim, size_t *size) {
  if (ndim < 0 || ndim > CROSSRIG_MAX_RANK || (ndim > 0 && !shape)) return false;
  uint64_t bytes = ((uint64_t)dtype.bits * dtype.lanes + 7) / 8;
  bool empty = false, overflowed = false;
  for (int32_t axis = 0; axis < ndim; axis++) {
    if (shape[axis] < 0) return false;
    empty |= shape[axis] == 0;
    overflowed |= __builtin_mul_overflow(bytes, (uint64_t)shape[axis], &bytes);
  }
  *size = (size_t)bytes;
  return empty || (!overflowed && bytes <= (uint64_t)PTRDIFF_MAX);
}

static bool make_room(crossrig_list *list) {
  if (list->count < list->capacity) return true;
  if (list->capacity >= 1 << 24) return false;
  size_t capacity = list->capacity ? 2 * (size_t)list->capacity : 8;
  crossrig_tensor *tensors = realloc(list->tensors, capacity * sizeof *tensors);
  if (tensors) list->tensors = tensors;
  crossrig_slot *slots = realloc(list->slots, capacity * sizeof *slots);
  if (slots) list->slots = slots;
  if (!tensors || !slots) return false;
  list->capacity = (int32_t)capacity;
  return true;
}

crossrig_slot *crossrig_list_add(crossrig_list *list, const char *name, size_t name_length,
                                 crossrig_dtype dtype, const int64_t *shape, int32_t ndim) {
  size_t shape_bytes = (size_t)ndim * sizeof *shape;
  char *owned = make_room(list) ? malloc(shape_bytes + name_length + 1) : NULL;
  if (!owned) return NULL;
  char *copy = owned + shape_bytes;
  if (ndim) memcpy(owned, shape, shape_bytes);
  if (name && name_length) memcpy(copy, name, name_length);
  copy[name_length] = '\0';
  list->tensors[list->count] =
      (crossrig_tensor){.device_type = 1, .ndim = ndim, .dtype = dtype, .shape = (void *)owned};
  list->slots[list->count] =
      (crossrig_slot){.name = name ? copy : NULL, .name_length = name_length, .owned = owned};
  return &list->slots[list->count++];
}

static uint64_t times(uint64_t a, uint64_t b) {
  uint64_t product;
  return __builtin_mul_overflow(a, b, &product) ? UINT64_MAX : product;
}

/* The most that an output can take if it is a file's contents unpacked, or the inputs broadcast. */
static uint64_t plausible_bytes(const crossrig_list *inputs) {
  enum { LEAST = 1 << 20, UNPACKING = 32, WIDEST_ELEMENT = 16 };
  uint64_t unpacked = LEAST, broadcast = WIDEST_ELEMENT;
  for (int32_t i = 0; i < inputs->count; i++) {
    const crossrig_slot *slot = &inputs->slots[i];
    unpacked += times(slot->buffer.size, UNPACKING) + times(slot->file_bytes, UNPACKING);
  }
  for (int32_t back = 1; back <= CROSSRIG_MAX_RANK; back++) {
    int64_t longest = 1;
    for (int32_t i = 0; i < inputs->count; i++) {
      const crossrig_tensor *input = &inputs->tensors[i];
      int64_t extent = input->ndim < back ? 1 : input->shape[input->ndim - back];
      if (extent > longest) longest = extent;
    }
    broadcast = times(broadcast, (uint64_t)longest);
  }
  return unpacked > broadcast ? unpacked : broadcast;
}

/* The subject will now return an error, which the host must not take for a check of its own. */
static void *no_output(crossrig_call *call, crossrig_dtype dtype, const int64_t *shape,
                       int32_t ndim) {
  bool valid = ndim >= 0 && ndim <= CROSSRIG_MAX_RANK && (ndim == 0 || shape);
  uint64_t bytes = ((uint64_t)dtype.bits * dtype.lanes + 7) / 8;
  for (int32_t axis = 0; valid && axis < ndim; axis++) {
    valid = shape[axis] >= 0;
    bytes = times(bytes, (uint64_t)shape[axis]);
  }
  crossrig_output_failure failure = valid && bytes <= plausible_bytes(&call->inputs)
                                        ? CROSSRIG_NO_MEMORY
                                        : CROSSRIG_IMPOSSIBLE_SHAPE;
  if (failure > call->output_failure) call->output_failure = failure;
  return NULL;
}

void *crossrig_output(crossrig_call *call, const char *name, crossrig_dtype dtype,
                      const int64_t *shape, int32_t ndim) {
  size_t size;
  crossrig_buffer buffer;
  if (!crossrig_byte_count(dtype, shape, ndim, &size)) return no_output(call, dtype, shape, ndim);
  void *filler = call->holes ? crossrig_filler(name, size) : NULL;
  if (filler) return filler;
  bool absurd = call->bounded && size > HUGE_BYTES && size > plausible_bytes(&call->inputs);
  if (absurd || !crossrig_buffer_make(&buffer, size, false, OUTPUT_CANARY)) {
    return no_output(call, dtype, shape, ndim);
  }
  crossrig_list *outputs = &call->outputs;
  crossrig_slot *slot =
      crossrig_list_add(outputs, name, name ? strlen(name) : 0, dtype, shape, ndim);
  if (!slot) {
    crossrig_buffer_free(&buffer);
    return no_output(call, dtype, shape, ndim);
  }
  slot->buffer = buffer;
  if (!call->unpoisoned) memset(buffer.data, CROSSRIG_POISON, size);
  return outputs->tensors[outputs->count - 1].data = buffer.data;
}

const char *crossrig_input_name(crossrig_call *call, int32_t index) {
  if (index < 0 || index >= call->inputs.count - call->first_input) return "";
  return call->inputs.slots[call->first_input + index].name;
}

crossrig_status crossrig_error(crossrig_call *call, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  int length = vsnprintf(call->message, sizeof call->message, format, arguments);
  va_end(arguments);
  if (length >= CROSSRIG_MESSAGE_BYTES) strcpy(call->message + CROSSRIG_MESSAGE_BYTES - 4, "...");
  call->refused = true;
  call->hidden_outputs = call->outputs.count;
  return CROSSRIG_ERROR;
}

int32_t crossrig_output_count(const crossrig_call *call) { return call->outputs.count; }

const crossrig_tensor *crossrig_output_at(const crossrig_call *call, int32_t index) {
  return &call->outputs.tensors[index];
}

const char *crossrig_output_name(const crossrig_call *call, int32_t index) {
  return call->outputs.slots[index].name;
}

void crossrig_hide_outputs(crossrig_call *call, int32_t count) { call->hidden_outputs = count; }

crossrig_status crossrig_forward(crossrig_call *call, crossrig_function function, int32_t first) {
  call->first_input += first;
  crossrig_status status = function(call, call->inputs.tensors + call->first_input,
                                    call->inputs.count - call->first_input);
  call->first_input -= first;
  return status;
}

static bool describe(crossrig_call *call, const char *verb, const char *where,
                     const crossrig_list *list, int32_t index) {
  snprintf(call->message, sizeof call->message, "%s %s %s %ld (%lu bytes)", verb, where,
           list == &call->inputs ? "input" : "output", (long)index,
           (unsigned long)list->slots[index].buffer.size);
  return true;
}

bool crossrig_call_misused_memory(crossrig_call *call) {
  const crossrig_list *lists[] = {&call->outputs, &call->inputs};
  for (int which = 0; which < 2; which++) {
    const crossrig_list *list = lists[which];
    for (int32_t i = 0; i < list->count; i++) {
      const crossrig_slot *slot = &list->slots[i];
      if (!slot->buffer.data) continue;
      const char *where =
          slot->overrun ? "past the end of" : crossrig_buffer_overrun(&slot->buffer);
      if (where) return describe(call, "wrote", where, list, i);
      if (list == &call->inputs && crossrig_buffer_checksum(&slot->buffer) != slot->checksum) {
        return describe(call, "changed", "its read-only", list, i);
      }
    }
  }
  return false;
}

bool (*crossrig_other_guards)(crossrig_call *call, const void *address);

bool crossrig_call_hit_guard(crossrig_call *call, const void *address) {
  if (crossrig_other_guards && crossrig_other_guards(call, address)) return true;
  const crossrig_list *lists[] = {&call->outputs, &call->inputs};
  for (int which = 0; which < 2; which++) {
    for (int32_t i = 0; i < lists[which]->count; i++) {
      const char *where = crossrig_buffer_guards(&lists[which]->slots[i].buffer, address);
      if (where) return describe(call, "read or wrote", where, lists[which], i);
    }
  }
  return false;
}

/* The tests spare calls that would do nothing, which are dear under an emulator. */
static inline void shorten(crossrig_list *list, int32_t kept) {
  while (list->count > kept) {
    crossrig_slot *slot = &list->slots[--list->count];
    if (slot->view) free(slot->view);
    if (slot->file) free((char *)slot->file);
    if (slot->mapping || slot->path) crossrig_release_file(slot);
    crossrig_buffer_free(&slot->buffer);
    free(slot->owned);
  }
}

void crossrig_call_drop_outputs(crossrig_call *call, int32_t kept) {
  shorten(&call->outputs, kept);
}

void crossrig_call_reset(crossrig_call *call) {
  shorten(&call->outputs, 0);
  shorten(&call->inputs, 0);
  shorten(&call->beside, 0);
  crossrig_buffers_recycle();
  call->first_input = call->hidden_outputs = 0;
  call->refused = call->unpoisoned = call->holes = false;
  call->output_failure = CROSSRIG_NO_FAILURE;
  call->message[0] = '\0';
}
