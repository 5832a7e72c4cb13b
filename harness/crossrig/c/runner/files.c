#define _GNU_SOURCE
#define _FILE_OFFSET_BITS 64
#include "files.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

/* calls/files.py has the same. */
enum { PIECES, STORED, TO_BE_WRITTEN, SEVERAL };
enum { DIGEST_LENGTH = 64, FILLER_BYTES = 32 << 20, PATH_CANARY = 0xD7 };
/* Well under the 16 MiB of the smallest file with fillers in suites/params/sparse.py. */
enum { MANY_ZEROS = 8 << 20 };

#define FOLDER "crossrig-files"

static const crossrig_dtype UINT8 = {CROSSRIG_UINT, 8, 1};
static int64_t memory_held;

/* A size, and then each piece's offset, length and bytes. All else is zero. */
typedef struct {
  const uint8_t *next, *end;
  uint64_t size, offset, length;
  const uint8_t *bytes;
} pieces;

static bool take_u64(pieces *p, uint64_t *value) {
  if (p->end - p->next < 8) return false;
  *value = 0;
  for (int at = 7; at >= 0; at--) *value = *value << 8 | p->next[at];
  p->next += 8;
  return true;
}

static bool next_piece(pieces *p) {
  pieces q = *p;
  if (!take_u64(&q, &q.offset) || !take_u64(&q, &q.length) ||
      q.length > (uint64_t)(q.end - q.next) || q.offset > q.size || q.length > q.size - q.offset) {
    return false;
  }
  q.bytes = q.next;
  q.next += q.length;
  *p = q;
  return true;
}

/* False if they are malformed. `holes` says whether much of the size is in no piece. */
static bool open_pieces(pieces *p, const uint8_t *payload, size_t size, bool *holes) {
  *p = (pieces){.next = payload, .end = payload + size};
  if (!take_u64(p, &p->size) || p->size > INT64_MAX) return false;
  pieces rest = *p;
  while (next_piece(&rest)) continue;
  *holes = p->size > (uint64_t)size + MANY_ZEROS;
  return rest.next == rest.end;
}

static void expect_holes(crossrig_call *call) {
  call->holes = true;
  memory_held = 0;
}

static crossrig_decoding cannot(crossrig_call *call, const char *what, const char *why) {
  crossrig_error(call, "the device cannot %s: %s", what, why);
  return CROSSRIG_NOT_LOADED;
}

/* Returns what went wrong, or NULL. */
static const char *write_pieces(int fd, pieces p, bool holes) {
  struct rlimit limit;
  struct stat status;
  if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY &&
      p.size > limit.rlim_cur) {
    return strerror(EFBIG);
  }
  if (holes) { /* A file system without holes would write out every zero. */
    if (ftruncate(fd, MANY_ZEROS) != 0 || fstat(fd, &status) != 0) return strerror(errno);
    if (status.st_blocks >= MANY_ZEROS / 512) return "its file system has no sparse files";
  }
  if (ftruncate(fd, (off_t)p.size) != 0) return strerror(errno);
  while (next_piece(&p)) {
    for (uint64_t done = 0; done < p.length;) {
      ssize_t put = pwrite(fd, p.bytes + done, (size_t)(p.length - done), (off_t)(p.offset + done));
      if (put < 0 && errno != EINTR) return strerror(errno);
      if (put > 0) done += (uint64_t)put;
    }
  }
  return NULL;
}

static crossrig_decoding make_file(crossrig_call *call, const char *path, const uint8_t *payload,
                                   size_t size) {
  pieces p;
  bool holes;
  if (!open_pieces(&p, payload, size, &holes)) return CROSSRIG_MALFORMED;
  int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
  const char *why = fd < 0 ? strerror(errno) : write_pieces(fd, p, holes);
  if (fd >= 0 && close(fd) != 0 && !why) why = strerror(errno);
  if (holes) expect_holes(call);
  return why ? cannot(call, "make a file", why) : CROSSRIG_DECODED;
}

static crossrig_decoding name_stored(crossrig_call *call, crossrig_slot *slot,
                                     const uint8_t *payload, size_t size) {
  char digest[DIGEST_LENGTH + 1] = {0};
  if (size == DIGEST_LENGTH) memcpy(digest, payload, size);
  if (strspn(digest, "0123456789abcdef") != DIGEST_LENGTH) return CROSSRIG_MALFORMED;
  /* A link leaves it there for another input, but Android allows none. */
  if (link(digest, slot->path) != 0 && rename(digest, slot->path) != 0) {
    crossrig_error(call, "cannot read stored file %s: %s", digest, strerror(errno));
    return CROSSRIG_UNREADABLE;
  }
  slot->file = strdup(digest);
  return CROSSRIG_DECODED;
}

static crossrig_decoding add_path(crossrig_call *call, crossrig_list *list, const char *keyword,
                                  size_t keyword_length, const uint8_t *payload, size_t size) {
  if (size < 2 || payload[0] > TO_BE_WRITTEN || size - 2 < payload[1]) return CROSSRIG_MALFORMED;
  const uint8_t *name = payload + 2;
  size_t length = payload[1], rest = size - 2 - length;
  if (!length || name[0] == '.' || memchr(name, '/', length) || memchr(name, 0, length)) {
    return CROSSRIG_MALFORMED;
  }
  char path[sizeof FOLDER + 256];
  int64_t extent = snprintf(path, sizeof path, FOLDER "/%.*s", (int)length, (const char *)name);
  crossrig_slot *slot = crossrig_list_add(list, keyword, keyword_length, UINT8, &extent, 1);
  if (!slot || !(slot->path = strdup(path)) ||
      !crossrig_buffer_make(&slot->buffer, (size_t)extent + 1, true, PATH_CANARY)) {
    return cannot(call, "make a file", strerror(ENOMEM));
  }
  list->tensors[list->count - 1].data = memcpy(slot->buffer.data, path, (size_t)extent + 1);
  slot->checksum = crossrig_buffer_checksum(&slot->buffer);
  if (mkdir(FOLDER, 0700) != 0 && errno != EEXIST) {
    return cannot(call, "make a folder", strerror(errno));
  }
  slot->collected = payload[0] == TO_BE_WRITTEN;
  if (slot->collected) return rest ? CROSSRIG_MALFORMED : CROSSRIG_DECODED;
  crossrig_decoding result = payload[0] == PIECES ? make_file(call, path, name + length, rest)
                                                  : name_stored(call, slot, name + length, rest);
  struct stat status;
  if (stat(path, &status) == 0) slot->file_bytes = (uint64_t)status.st_size;
  return result;
}

crossrig_decoding crossrig_add_path(crossrig_call *call, const char *keyword, size_t keyword_length,
                                    const uint8_t *payload, size_t size) {
  crossrig_list *list = &call->inputs;
  if (size < 2 || payload[0] != SEVERAL) {
    return add_path(call, list, keyword, keyword_length, payload, size);
  }
  pieces rest = {.next = payload + 1, .end = payload + size};
  crossrig_decoding result = CROSSRIG_DECODED;
  for (; result == CROSSRIG_DECODED && rest.next < rest.end; list = &call->beside) {
    uint64_t length;
    if (!take_u64(&rest, &length) || length > (uint64_t)(rest.end - rest.next)) {
      return CROSSRIG_MALFORMED;
    }
    result = add_path(call, list, keyword, keyword_length, rest.next, (size_t)length);
    rest.next += length;
  }
  return result;
}

/* The pages that no piece touches are the kernel's one page of zeros. It is all read-only, which
 * spares a checksum, and it ends at a page that faults. */
crossrig_decoding crossrig_add_sparse(crossrig_call *call, const char *keyword,
                                      size_t keyword_length, const uint8_t *payload, size_t size) {
  static const char WHAT[] = "map so large an input";
  pieces p;
  bool holes;
  if (!open_pieces(&p, payload, size, &holes)) return CROSSRIG_MALFORMED;
  size_t page = (size_t)sysconf(_SC_PAGESIZE);
  int64_t extent = (int64_t)p.size;
  crossrig_slot *slot =
      crossrig_list_add(&call->inputs, keyword, keyword_length, UINT8, &extent, 1);
  if (!slot || p.size > SIZE_MAX - 4 * page) return cannot(call, WHAT, strerror(ENOMEM));
  size_t span = ((size_t)p.size + page - 1) / page * page, lead = span - (size_t)p.size;
  uint8_t *base = mmap(NULL, span + page, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (base == MAP_FAILED) return cannot(call, WHAT, strerror(errno));
  slot->mapping = base;
  slot->mapped_bytes = span + page;
  bool made = mprotect(base + span, page, PROT_NONE) == 0;
  while (made && next_piece(&p)) {
    size_t start = lead + (size_t)p.offset, first = start / page * page;
    size_t touched = start - first + (size_t)p.length;
    if (!p.length) continue;
    made = mprotect(base + first, touched, PROT_READ | PROT_WRITE) == 0 &&
           memcpy(base + start, p.bytes, (size_t)p.length) &&
           mprotect(base + first, touched, PROT_READ) == 0;
  }
  if (!made) return cannot(call, WHAT, strerror(errno));
  call->inputs.tensors[call->inputs.count - 1].data = base + lead;
  expect_holes(call);
  return CROSSRIG_DECODED;
}

static bool collect(crossrig_call *call, int fd) {
  struct stat status;
  if (fd < 0 || fstat(fd, &status) != 0) return false;
  int64_t size = status.st_size;
  uint8_t *out = crossrig_output(call, NULL, UINT8, &size, 1);
  for (int64_t done = 0; out && done < size;) {
    errno = EIO;
    ssize_t got = read(fd, out + done, (size_t)(size - done));
    if (got <= 0 && errno != EINTR) return false;
    if (got > 0) done += got;
  }
  errno = ENOMEM;
  return out != NULL;
}

void crossrig_collect_files(crossrig_call *call) {
  for (int32_t i = 0; i < call->inputs.count && !call->refused; i++) {
    const crossrig_slot *slot = &call->inputs.slots[i];
    if (!slot->collected) continue;
    int fd = open(slot->path, O_RDONLY | O_CLOEXEC);
    if (!collect(call, fd)) {
      crossrig_error(call, "it returned CROSSRIG_OK, but %s cannot be read: %s", slot->path,
                     strerror(errno));
    }
    if (fd >= 0) close(fd);
  }
}

/* Mapping a hole in a tmpfs fills it, with memory that the kernel cannot drop. */
static int64_t tmpfs_bytes(void) {
  char line[128];
  long long kib = 0;
  FILE *file = fopen("/proc/self/status", "r");
  if (!file) return 0;
  while (fgets(line, sizeof line, file) && sscanf(line, "RssShmem: %lld", &kib) != 1) continue;
  fclose(file);
  return kib * 1024;
}

/* A loader that reads a whole file into memory holds it while it makes its outputs. */
static void note_memory(void) {
  long long resident, shared;
  FILE *file = fopen("/proc/self/statm", "r");
  if (!file) return;
  if (fscanf(file, "%*s %lld %lld", &resident, &shared) == 2) {
    int64_t own = (resident - shared) * sysconf(_SC_PAGESIZE) + tmpfs_bytes();
    if (own > memory_held) memory_held = own;
  }
  fclose(file);
}

void *crossrig_filler(const char *name, size_t size) {
  static void *shared;
  note_memory();
  if (!name || strncmp(name, "filler.", 7) != 0 || size > FILLER_BYTES) return NULL;
  if (!shared && posix_memalign(&shared, 64, FILLER_BYTES) != 0) shared = NULL;
  return shared;
}

void crossrig_release_file(crossrig_slot *slot) {
  if (slot->mapping) munmap(slot->mapping, slot->mapped_bytes);
  if (!slot->path) return;
  unlink(slot->path);
  rmdir(FOLDER); /* Once the last is gone. */
  free(slot->path);
}

crossrig_status crossrig_memory_held(crossrig_call *call, const crossrig_tensor *inputs,
                                     int32_t count) {
  (void)inputs;
  (void)count;
  int64_t *out = crossrig_output(call, NULL, (crossrig_dtype){CROSSRIG_INT, 64, 1}, NULL, 0);
  if (!out) return crossrig_error(call, "the device has no memory left");
  *out = memory_held;
  return CROSSRIG_OK;
}
