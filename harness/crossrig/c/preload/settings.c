/* The library's variables, and the two files that it writes. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "preload.h"

static const char *const names[SETTING_COUNT] = {
    "CROSSRIG_ROOT=",     "CROSSRIG_FOLDERS=", "CROSSRIG_ELF=",    "CROSSRIG_OWN=",
    "CROSSRIG_EMULATOR=", "CROSSRIG_HIDDEN=",  "CROSSRIG_PYTHON=", "CROSSRIG_STARTED=",
    "CROSSRIG_READS=",    "CROSSRIG_LOOKS=",   "LD_PRELOAD="};
static const char *entries[SETTING_COUNT];

__attribute__((constructor)) static void read_settings(void) {
  static char copies[1 << 16];
  static int done;
  if (done || !environ) return;
  done = 1;
  char *free_space = copies;
  for (char **entry = environ; *entry; entry++) {
    for (int which = 0; which < SETTING_COUNT && (**entry == 'C' || **entry == 'L'); which++) {
      if (strncmp(*entry, names[which], strlen(names[which]))) continue;
      size_t size = strlen(*entry) + 1;
      if (size > (size_t)(copies + sizeof copies - free_space)) continue;
      entries[which] = memcpy(free_space, *entry, size);
      free_space += size;
    }
  }
}

const char *setting_entry(Setting which) {
  read_settings(); /* Another library's constructor may come first. */
  return entries[which];
}

const char *setting(Setting which) {
  const char *entry = setting_entry(which);
  return entry ? entry + strlen(names[which]) : "";
}

int is_within(const char *path, const char *folders) {
  for (const char *folder = folders, *end; (end = strchr(folder, '\n')); folder = end + 1) {
    size_t length = (size_t)(end - folder);
    if (!strncmp(path, folder, length) && (!path[length] || path[length] == '/')) return 1;
  }
  return 0;
}

/* One write, so that the records of several processes do not mix. The file is not kept open, as
   programs close or count their descriptors. */
static void append(const char *file, struct iovec *parts, int count) {
  int opened = (int)syscall(SYS_openat, AT_FDCWD, file,
                            O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | O_LARGEFILE, 0600);
  if (opened < 0) return;
  syscall(SYS_writev, opened, parts, count);
  syscall(SYS_close, opened);
}

void note_start(char kind, const char *path) {
  if (!*setting(STARTED)) return;
  int saved = errno;
  char heading[] = {kind, ' '};
  struct iovec parts[] = {{heading, 2}, {(char *)path, strlen(path)}, {"\n", 1}};
  append(setting(STARTED), parts, 3);
  errno = saved;
}

/* Not inlined, so that a process that notes nothing needs no stack for it. */
__attribute__((noinline)) static void write_use(char letter, const char *path) {
  char folder[PATH_BYTES] = "";
  if (*path != '/' && syscall(SYS_getcwd, folder, sizeof folder) < 0) return;
  struct iovec parts[] = {{&letter, 1},
                          {folder, strlen(folder)},
                          {"/", *path != '/'},
                          {(char *)path, strlen(path) + 1}};
  append(setting(READS), parts, 4);
}

void note_use(Use use, const char *path) {
  if (!use || !*path || !*setting(READS)) return;
  int saved = errno;
  /* Of a file that is only looked for, it matters most that it was not there. */
  if (use != SOUGHT && use != LISTED) {
    write_use((char)use, path);
  } else if (syscall(SYS_faccessat, AT_FDCWD, path, F_OK, 0)) {
    write_use(SOUGHT, path);
  } else if (*setting(LOOKS)) {
    write_use(use == SOUGHT ? FOUND : LISTED, path);
  }
  errno = saved;
}
