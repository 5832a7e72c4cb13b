#define _POSIX_C_SOURCE 200809L
#define _FILE_OFFSET_BITS 64
#include "decode.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "files.h"

enum { TENSOR, BYTES, STORED_FILE, OUT, PATH, SPARSE, VIEW };
enum { DIGEST_LENGTH = 64, MAX_NAME_BYTES = 1 << 20 };

static const crossrig_dtype UINT8 = {CROSSRIG_UINT, 8, 1};

static size_t read_some(int fd, uint8_t *into, size_t size) {
  ssize_t got;
  do {
    got = read(fd, into, size);
  } while (got < 0 && errno == EINTR);
  return got > 0 ? (size_t)got : 0;
}

/* With `into` NULL, the bytes are skipped. */
static bool take(crossrig_source *source, void *into, uint64_t size) {
  uint8_t *at = into;
  while (size > 0) {
    size_t got = (size_t)(source->end - source->next);
    if (got > 0) {
      if (got > size) got = (size_t)size;
      if (at) memcpy(at, source->next, got);
      source->next += got;
    } else if (source->fd < 0) {
      return false;
    } else if (at && size >= source->window_size) {
      if (!(got = read_some(source->fd, at, (size_t)size))) return false;
    } else {
      size_t filled = read_some(source->fd, source->window, source->window_size);
      if (!filled) return false;
      source->next = source->window;
      source->end = source->window + filled;
    }
    if (at) at += got;
    size -= got;
  }
  return true;
}

static inline uint32_t four_bytes(const uint8_t *bytes) {
  return bytes[0] | (uint32_t)bytes[1] << 8 | (uint32_t)bytes[2] << 16 | (uint32_t)bytes[3] << 24;
}

/* `width` is 2, 4 or 8. */
static inline uint64_t little_endian(const uint8_t *bytes, int width) {
  if (width == 2) return bytes[0] | (uint32_t)bytes[1] << 8;
  return four_bytes(bytes) | (width == 8 ? (uint64_t)four_bytes(bytes + 4) << 32 : 0);
}

/* The next `size` bytes, where they lie or else in `spare`. Calls are dear under an emulator. */
static inline const uint8_t *take_few(crossrig_source *source, uint8_t *spare, size_t size) {
  if ((size_t)(source->end - source->next) < size) return take(source, spare, size) ? spare : NULL;
  source->next += size;
  return source->next - size;
}

static inline bool take_number(crossrig_source *source, int width, uint64_t *value) {
  uint8_t spare[8];
  const uint8_t *bytes = take_few(source, spare, (size_t)width);
  if (bytes) *value = little_endian(bytes, width);
  return bytes != NULL;
}

typedef struct {
  int kind;
  crossrig_dtype dtype;
  int32_t ndim;
  int64_t shape[CROSSRIG_MAX_RANK];
  uint64_t payload;
  const char *name;
  size_t name_length;
} header;

static bool take_header(crossrig_source *source, header *h) {
  static char name[MAX_NAME_BYTES + 1];
  uint8_t spare[16];
  const uint8_t *fixed = take_few(source, spare, sizeof spare);
  if (!fixed) return false;
  h->kind = fixed[0];
  h->dtype = (crossrig_dtype){fixed[1], fixed[2], 1};
  h->ndim = fixed[3];
  h->name = name;
  h->name_length = (size_t)little_endian(fixed + 4, 4);
  h->payload = little_endian(fixed + 8, 8);
  if (h->kind > VIEW || h->ndim > CROSSRIG_MAX_RANK || h->name_length > MAX_NAME_BYTES)
    return false;
  for (int32_t axis = 0; axis < h->ndim; axis++) {
    uint64_t extent;
    if (!take_number(source, 8, &extent) || extent > INT64_MAX) return false;
    h->shape[axis] = (int64_t)extent;
  }
  name[h->name_length] = '\0';
  return !h->name_length || take(source, name, h->name_length);
}

static crossrig_slot *add_input(crossrig_call *call, const header *h) {
  return crossrig_list_add(&call->inputs, h->name, h->name_length, h->dtype, h->shape, h->ndim);
}

static crossrig_decoding no_memory(crossrig_call *call, int32_t index) {
  crossrig_error(call, "the device has no memory for input %ld", (long)index);
  return CROSSRIG_NOT_LOADED;
}

/* Adds an input whose data is the next `h->payload` bytes of `source`. */
static crossrig_decoding load(crossrig_source *source, crossrig_call *call, const header *h) {
  int32_t index = call->inputs.count;
  size_t size = 0;
  bool addressable = crossrig_byte_count(h->dtype, h->shape, h->ndim, &size);
  if (addressable && size != h->payload) return CROSSRIG_MALFORMED;
  if (source->fd < 0 && h->payload > (uint64_t)(source->end - source->next)) {
    return CROSSRIG_MALFORMED;
  }
  crossrig_slot *slot = addressable ? add_input(call, h) : NULL;
  uint8_t canary = (uint8_t)(0xB1 + 2 * (index % 16));
  if (!slot || !crossrig_buffer_make(&slot->buffer, size, h->kind != TENSOR, canary)) {
    return take(source, NULL, h->payload) ? no_memory(call, index) : CROSSRIG_MALFORMED;
  }
  if (!take(source, slot->buffer.data, size)) return CROSSRIG_MALFORMED;
  call->inputs.tensors[index].data = slot->buffer.data;
  slot->checksum = crossrig_buffer_checksum(&slot->buffer);
  return CROSSRIG_DECODED;
}

/* Whether every element of a view lies among the `length` of its base. */
static bool view_fits(const header *h, const int64_t *strides, uint64_t first, uint64_t length) {
  size_t size;
  if (!crossrig_byte_count(h->dtype, h->shape, h->ndim, &size)) return false;
  if (size == 0) return true;
  if (first >= length) return false;
  uint64_t room_before = first, room_after = length - 1 - first;
  for (int32_t axis = 0; axis < h->ndim; axis++) {
    bool backwards = strides[axis] < 0;
    uint64_t step = backwards ? 0 - (uint64_t)strides[axis] : (uint64_t)strides[axis];
    uint64_t reach, *room = backwards ? &room_before : &room_after;
    if (__builtin_mul_overflow(step, (uint64_t)h->shape[axis] - 1, &reach)) return false;
    if (reach > *room) return false;
    *room -= reach;
  }
  return true;
}

/* The base is loaded as a flat tensor, so the guards and the checksum cover all of it. */
static crossrig_decoding load_view(crossrig_source *source, crossrig_call *call, const header *h) {
  uint64_t offset, stride, head = 8 + 8 * (uint64_t)h->ndim, width = h->dtype.bits / 8u;
  if (!width || h->payload < head || !take_number(source, 8, &offset)) return CROSSRIG_MALFORMED;
  int64_t layout[2 * CROSSRIG_MAX_RANK];
  for (int32_t axis = 0; axis < h->ndim; axis++) {
    if (!take_number(source, 8, &stride)) return CROSSRIG_MALFORMED;
    layout[axis] = h->shape[axis];
    layout[h->ndim + axis] = (int64_t)stride;
  }
  header base = *h;
  base.kind = TENSOR;
  base.ndim = 1;
  base.payload -= head;
  base.shape[0] = (int64_t)(base.payload / width);
  bool whole = h->dtype.bits % 8 == 0 && offset % width == 0 && base.shape[0] >= 0;
  if (!whole || !view_fits(h, layout + h->ndim, offset / width, base.payload / width)) {
    return CROSSRIG_MALFORMED;
  }
  crossrig_decoding result = load(source, call, &base);
  if (result != CROSSRIG_DECODED) return result;

  int32_t index = call->inputs.count - 1;
  size_t layout_bytes = 2 * (size_t)h->ndim * sizeof *layout;
  int64_t *kept = call->inputs.slots[index].view = malloc(layout_bytes + 1);
  if (!kept) return no_memory(call, index);
  crossrig_tensor *tensor = &call->inputs.tensors[index];
  tensor->ndim = h->ndim;
  tensor->shape = memcpy(kept, layout, layout_bytes);
  tensor->strides = kept + h->ndim;
  tensor->byte_offset = offset;
  return CROSSRIG_DECODED;
}

static crossrig_decoding load_file(crossrig_source *source, crossrig_call *call, header *h) {
  char digest[DIGEST_LENGTH + 1] = {0};
  if (h->payload != DIGEST_LENGTH || !take(source, digest, DIGEST_LENGTH) ||
      strspn(digest, "0123456789abcdef") != DIGEST_LENGTH) {
    return CROSSRIG_MALFORMED;
  }
  struct stat status;
  uint8_t window[4096];
  crossrig_source file = {window, window, open(digest, O_RDONLY), window, sizeof window};
  if (file.fd < 0 || fstat(file.fd, &status) != 0) {
    crossrig_error(call, "cannot read stored file %s: %s", digest, strerror(errno));
    if (file.fd >= 0) close(file.fd);
    return CROSSRIG_UNREADABLE;
  }
  h->dtype = UINT8;
  h->ndim = 1;
  h->shape[0] = status.st_size;
  h->payload = (uint64_t)status.st_size;
  crossrig_decoding result = load(&file, call, h);
  close(file.fd);
  if (result == CROSSRIG_DECODED) call->inputs.slots[call->inputs.count - 1].file = strdup(digest);
  if (result != CROSSRIG_MALFORMED) return result;
  crossrig_error(call, "cannot read all of stored file %s", digest);
  return CROSSRIG_UNREADABLE;
}

static crossrig_decoding make_out(crossrig_call *call, const header *h) {
  int32_t index = call->inputs.count;
  if (h->payload != 0) return CROSSRIG_MALFORMED;
  void *data = crossrig_output(call, h->name_length ? h->name : NULL, h->dtype, h->shape, h->ndim);
  if (!data || !add_input(call, h)) return no_memory(call, index);
  call->inputs.tensors[index].data = data;
  return CROSSRIG_DECODED;
}

static crossrig_decoding make_file(crossrig_source *source, crossrig_call *call, const header *h) {
  if (source->fd < 0 && h->payload > (uint64_t)(source->end - source->next)) {
    return CROSSRIG_MALFORMED;
  }
  size_t size = (size_t)h->payload;
  uint8_t *payload = h->payload < (uint64_t)PTRDIFF_MAX ? malloc(size + 1) : NULL;
  crossrig_decoding result = CROSSRIG_MALFORMED;
  if (take(source, payload, h->payload)) {
    result = !payload          ? no_memory(call, call->inputs.count)
             : h->kind == PATH ? crossrig_add_path(call, h->name, h->name_length, payload, size)
                               : crossrig_add_sparse(call, h->name, h->name_length, payload, size);
  }
  free(payload);
  return result;
}

crossrig_decoding crossrig_decode(crossrig_source *source, crossrig_call *call) {
  uint64_t length, count;
  if (!take_number(source, 2, &length)) return CROSSRIG_NO_MORE;
  if (length >= sizeof call->function || !take(source, call->function, length) ||
      !take_number(source, 4, &count)) {
    return CROSSRIG_MALFORMED;
  }
  call->function_length = (size_t)length;
  call->bounded = count >> 31;
  count &= INT32_MAX;
  crossrig_decoding result = CROSSRIG_DECODED;
  for (; count > 0 && (result == CROSSRIG_DECODED || result == CROSSRIG_NOT_LOADED); count--) {
    header h;
    if (!take_header(source, &h)) return CROSSRIG_MALFORMED;
    if (result == CROSSRIG_NOT_LOADED) {
      if (!take(source, NULL, h.payload)) return CROSSRIG_MALFORMED;
    } else if (h.kind == STORED_FILE) {
      result = load_file(source, call, &h);
    } else if (h.kind == VIEW) {
      result = load_view(source, call, &h);
    } else if (h.kind == PATH || h.kind == SPARSE) {
      result = make_file(source, call, &h);
    } else {
      result = h.kind == OUT ? make_out(call, &h) : load(source, call, &h);
    }
  }
  /* Now, and not after the reply: by then the agent may be putting them back for the next call. */
  for (int32_t i = 0; i < call->inputs.count; i++) {
    if (call->inputs.slots[i].file) unlink(call->inputs.slots[i].file);
  }
  for (int32_t i = 0; i < call->beside.count; i++) {
    if (call->beside.slots[i].file) unlink(call->beside.slots[i].file);
  }
  return result;
}
