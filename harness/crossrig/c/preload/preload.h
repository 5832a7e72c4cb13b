/* A library that is preloaded into a project's programs, and into the host's tools around them.

   It is built for the host and for the target, and does what its variables ask for:

   CROSSRIG_ROOT, CROSSRIG_FOLDERS  On a device that was sent the project, paths into those folders
                                    get that prefix, so that paths compiled into programs work.
   CROSSRIG_ELF, CROSSRIG_OWN       The target, as "CLASS ORDER MACHINE", and the folders of the
                                    project's programs.
   CROSSRIG_EMULATOR                The words that start a program of the target. The program's
                                    argv[0] and its path follow them.
   CROSSRIG_HIDDEN                  Host tools that cannot work on the target's code.
   CROSSRIG_PYTHON                  The build's folder, if its bin/ has the target's python3.
   CROSSRIG_STARTED                 A file that gets a line for each program that is started.
   CROSSRIG_READS                   A file that gets a record of each file that is used.
   CROSSRIG_LOOKS                   If set, that also has each file that is only looked for and is
                                    there, and each folder that is listed.

   A list has a newline after each item. Nothing here may allocate, as it may run after vfork(). */
#ifndef CROSSRIG_PRELOAD_H
#define CROSSRIG_PRELOAD_H

#include <stddef.h>

#pragma GCC visibility push(hidden)

enum { PATH_BYTES = 4096, SHORT_PATH_BYTES = 1024 };

typedef enum {
  ROOT,
  FOLDERS,
  ELF,
  OWN,
  EMULATOR,
  HIDDEN,
  PYTHON,
  STARTED,
  READS,
  LOOKS,
  PRELOAD,
  SETTING_COUNT
} Setting;

/* Its value when the process began, since a test may clear its environment. Empty if unset. */
const char *setting(Setting which);
/* The same as NAME=VALUE, or NULL. */
const char *setting_entry(Setting which);
/* Whether `path` is one of the list's folders, or lies in one. */
int is_within(const char *path, const char *folders);

/* How a path is used. Each is also its letter in $CROSSRIG_READS. */
typedef enum {
  UNNOTED = 0,
  READ = 'r',
  WRITTEN = 'w',
  SOUGHT = 's',
  FOUND = 'f',
  LISTED = 'l'
} Use;

/* The path to hand to the C library. `buffer` has `room_for(path)` bytes. */
const char *used(const char *path, Use use, char *buffer);
size_t room_for(const char *path);
#define USED(path, use) used(path, use, __builtin_alloca(room_for(path)))

/* Each appends one record, if its file is set, and leaves errno alone. */
void note_use(Use use, const char *path);
void note_start(char kind, const char *path);

/* Writes the whole path of an open file, in up to SHORT_PATH_BYTES. */
void path_of(int opened, char *path);

/* The script below CROSSRIG_PYTHON that must start in the place of `path`, or NULL. With
   `*is_script`, it gets `path` as its first argument. */
const char *stand_in_for(const char *path, char *const *argv, char *const *env, int *is_script);
/* Notes a source of the project that this machine's Python reads all the same. */
void note_python_source(const char *path);

#pragma GCC visibility pop

#endif
