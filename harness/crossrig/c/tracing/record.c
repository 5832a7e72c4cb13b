/* Records the events of a traced program in the file that $CROSSRIG_TRACE names.
 *
 * The file is mapped, so a crash loses nothing, and it holds the only cursor. So every process and
 * library of a test can have a copy of this code, and all add to one trace. With no such variable,
 * as when a build runs a program that it has made, nothing is recorded.
 *
 * $CROSSRIG_FORCE gives one site other values than its own: see diagnosis/traces/forcing.py.
 * $CROSSRIG_MUTE lists functions that record nothing: see diagnosis/traces/muting.py.
 *
 * toolchain/rewriting/instrument.py adds the calls, and diagnosis/traces/trace.py reads the file.
 * The functions are weak, since a build may give the linker its flags twice. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define ENTRY __attribute__((weak, visibility("hidden")))
#define MUTED UINT32_MAX
#define TABLE_MARK 0x7461626c65217e7eull

enum { MOST_SLOTS = 8 << 20, GROWTH_SLOTS = 1 << 15, VALUE_DIGITS = 16 };

typedef struct {
  uint32_t site, frame; /* A frame is known by the slot of its first event. */
  uint64_t value, address;
} event;

/* It takes the first slot. */
typedef struct {
  uint32_t used, allocated, is_full;
  uint32_t forced_runs; /* How often the forced site has run. */
} header;

/* One for each traced function. */
typedef struct {
  uint32_t slot; /* Where this process has put the text in the trace, or 0, or MUTED. */
  char text[];
} table;

static struct {
  unsigned table, site;  /* The table is known by the hash of its text. */
  unsigned stored_bytes; /* Not 0 if the value is also stored at the site's address. */
  unsigned first, count; /* The runs of the site that have an entry in `values`. */
  const char *values;
} forced;

static event *events;
static char path[4096];
static uint32_t first_own_frame = 1;
static __thread uint64_t thread; /* With its process in the upper half. */

static header *head(void) { return (header *)events; }

/* The calls that were under way at a fork are the parent's to record. */
static void on_fork(void) {
  thread = 0;
  first_own_frame = head()->used + 1;
}

/* Unlike ftruncate, this never shortens the file, and a full disk shows here and not as SIGBUS. */
static int allocate(int fd, uint32_t slots) {
  return posix_fallocate(fd, 0, (off_t)slots * (off_t)sizeof(event)) == 0;
}

static void read_forcing(void) {
  const char *text = getenv("CROSSRIG_FORCE");
  int length = 0;
  if (text && sscanf(text, "%x:%x:%x:%x:%n", &forced.table, &forced.site, &forced.stored_bytes,
                     &forced.first, &length) == 4) {
    forced.values = text + length;
    forced.count = (unsigned)(strlen(forced.values) / VALUE_DIGITS);
  }
}

static void open_trace(void) {
  const char *name = getenv("CROSSRIG_TRACE");
  int fd = name ? open(name, O_RDWR | O_CREAT | O_CLOEXEC, 0600) : -1;
  if (fd < 0) return;
  if (allocate(fd, 1) && realpath(name, path)) {
    void *map = mmap(NULL, MOST_SLOTS * sizeof(event), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (map != MAP_FAILED) {
      events = map;
      pthread_atfork(NULL, NULL, on_fork);
      read_forcing();
    }
  }
  close(fd);
}

static int grow(uint32_t needed) {
  uint32_t slots = (needed / GROWTH_SLOTS + 1) * GROWTH_SLOTS;
  int saved = errno, fd = needed < MOST_SLOTS ? open(path, O_RDWR | O_CLOEXEC) : -1;
  int grown = fd >= 0 && allocate(fd, slots);
  if (fd >= 0) close(fd);
  if (grown) head()->allocated = slots;
  errno = saved;
  return grown;
}

/* The first of `count` slots, or 0 once the trace is full. */
static uint32_t reserve(uint32_t count) {
  if (head()->is_full) return 0;
  uint32_t slot = __sync_fetch_and_add(&head()->used, count) + 1;
  if (slot + count <= head()->allocated || grow(slot + count)) return slot;
  head()->is_full = 1;
  return 0;
}

static uint64_t listed_value(uint64_t own) {
  uint32_t run = __sync_fetch_and_add(&head()->forced_runs, 1) - forced.first;
  if (run >= forced.count || forced.values[run * VALUE_DIGITS] == '-') return own;
  char digits[VALUE_DIGITS + 1] = {0};
  memcpy(digits, forced.values + run * VALUE_DIGITS, VALUE_DIGITS);
  return strtoull(digits, NULL, 16);
}

static uint64_t forced_value(uint64_t own, uint64_t address) {
  uint64_t value = forced.values[0] == 'r'
                       ? __builtin_bswap64(own) >> (64 - 8 * (forced.values[1] - '0'))
                       : listed_value(own);
  if (value == own) return own;
  size_t low_end = __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__ ? 8 - forced.stored_bytes : 0;
  if (forced.stored_bytes) {
    memcpy((void *)(uintptr_t)address, (char *)&value + low_end, forced.stored_bytes);
  }
  return value;
}

/* Returns the value with which the program goes on. */
ENTRY uint64_t crossrig_trace(uint64_t site, uint64_t frame, uint64_t value, uint64_t address) {
  if (frame < first_own_frame) return value;
  if (forced.values) { /* Nobody reads this run's trace, so it keeps only the frames. */
    int is_forced = site == forced.site && events[events[frame].value].site == forced.table;
    return is_forced ? forced_value(value, address) : value;
  }
  uint32_t slot = reserve(1);
  if (slot) events[slot] = (event){(uint32_t)site, (uint32_t)frame, value, address};
  return value;
}

ENTRY void crossrig_trace_source(uint64_t site, uint64_t frame, uint64_t size, uint64_t address) {
  const unsigned char *bytes = (const unsigned char *)(uintptr_t)address;
  uint64_t first = 0;
  for (unsigned at = 0; at < 8 && at < size; at++) first |= (uint64_t)bytes[at] << 8 * at;
  crossrig_trace(site, frame, first, address);
}

static uint32_t hash_of(const char *text) {
  uint32_t hash = 2166136261u;
  while (*text) hash = (hash ^ (unsigned char)*text++) * 16777619u;
  return hash;
}

static int is_muted(uint32_t hash) {
  const char *muted = getenv("CROSSRIG_MUTE");
  char word[16];
  snprintf(word, sizeof word, ":%x:", (unsigned)hash);
  return muted && strstr(muted, word);
}

static uint32_t put_table(const char *text) {
  size_t size = strlen(text);
  if (is_muted(hash_of(text))) return MUTED;
  uint32_t slot = reserve((uint32_t)(2 + size / sizeof(event)));
  if (slot) {
    memcpy(&events[slot + 1], text, size);
    events[slot] = (event){hash_of(text), 0, size, TABLE_MARK};
  }
  return slot;
}

/* Returns the new frame, or 0 if nothing is recorded. */
ENTRY uint64_t crossrig_trace_enter(uint64_t table_address) {
  static int was_opened;
  table *own = (table *)(uintptr_t)table_address;
  if (!was_opened) {
    int saved = errno;
    was_opened = 1;
    open_trace();
    errno = saved;
  }
  if (!events) return 0;
  if (!thread) thread = (uint64_t)getpid() << 32 | (uint32_t)syscall(SYS_gettid);
  if (!own->slot) own->slot = put_table(own->text);
  if (own->slot == MUTED) return 0;
  uint32_t slot = reserve(1);
  if (slot) events[slot] = (event){0, slot, own->slot, thread};
  return slot;
}
