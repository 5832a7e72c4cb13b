/* The C library's functions that start a program. The target's programs go to the emulator.

   Each start is noted with a letter, which suites/projects/evidence.py reads. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "preload.h"

/* GoogleTest's death tests exec on a stack of two pages, so buffers are small, and execve() is not
   looked up with dlsym(). Nor is anything done at the start, which an emulator makes dear. */
enum { HEADER_BYTES = 20 };
enum { NOT_ELF = 0, TARGET = 'T', HOST_BUILT = 'H', HOST_TOOL = 'X' };

typedef char *const *Words;
typedef int (*Spawn)(pid_t *, const char *, const posix_spawn_file_actions_t *,
                     const posix_spawnattr_t *, Words, Words);
typedef struct {
  pid_t *pid;
  const posix_spawn_file_actions_t *actions;
  const posix_spawnattr_t *attributes;
} Spawning;

static long target_class, target_order, target_machine;
static int host_is_target;

static void read_target(void) {
  char *rest;
  target_class = strtol(setting(ELF), &rest, 10);
  target_order = strtol(rest, &rest, 10);
  target_machine = strtol(rest, &rest, 10);
  host_is_target = strstr(rest, "host") != NULL;
}

void path_of(int opened, char *path) {
  char link[32] = "/proc/self/fd/", digits[12];
  size_t count = 0, end = strlen(link);
  do digits[count++] = (char)('0' + opened % 10);
  while (opened /= 10);
  while (count) link[end++] = digits[--count];
  long length = syscall(SYS_readlinkat, AT_FDCWD, link, path, SHORT_PATH_BYTES - 1);
  path[length > 0 ? length : 0] = '\0';
}

static int is_own(int opened) {
  char path[SHORT_PATH_BYTES];
  path_of(opened, path);
  return is_within(path, setting(OWN));
}

__attribute__((noinline)) static int kind_of(const char *path) {
  unsigned char header[HEADER_BYTES];
  if (!target_machine || syscall(SYS_faccessat, AT_FDCWD, path, X_OK, 0)) return NOT_ELF;
  int opened = (int)syscall(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (opened < 0) return NOT_ELF;
  int kind = NOT_ELF;
  if (syscall(SYS_read, opened, header, sizeof header) == HEADER_BYTES &&
      !memcmp(header, "\177ELF", 4)) {
    int big = header[5] == 2, machine = header[19 - big] << 8 | header[18 + big];
    int fits = header[4] == target_class && header[5] == target_order && machine == target_machine;
    if (fits && !host_is_target) {
      kind = TARGET;
    } else if (is_own(opened)) {
      kind = fits ? TARGET : HOST_BUILT;
    } else {
      kind = HOST_TOOL;
    }
  }
  syscall(SYS_close, opened);
  return kind;
}

static size_t count_of(Words words) {
  size_t count = 0;
  while (words && words[count]) count++;
  return count;
}

/* Copies `given`, and adds the library's variables that it lacks, as after `env -i`. */
static void keep_settings(Words given, char **env, char *preload) {
  size_t count = count_of(given), size = count;
  if (count) memcpy(env, given, count * sizeof *env);
  for (int which = ELF; which < SETTING_COUNT && target_machine; which++) {
    const char *entry = setting_entry((Setting)which);
    if (!entry) continue;
    size_t name = strcspn(entry, "=") + 1, at = 0;
    while (at < count && strncmp(env[at], entry, name)) at++;
    if (at == count) {
      env[size++] = (char *)entry;
    } else if (which == PRELOAD && !strstr(env[at], entry + name)) {
      env[at] = strcat(strcat(strcpy(preload, env[at]), ":"), entry + name);
    }
  }
  env[size] = NULL;
}

static size_t room_for_preload(Words env) {
  size_t size = strlen(setting(PRELOAD)) + 2;
  for (size_t at = 0; env && env[at]; at++) {
    if (!strncmp(env[at], "LD_PRELOAD=", 11)) size += strlen(env[at]);
  }
  return size;
}

static int start(const char *named, Words argv, Words given_env, const Spawning *spawning);

static int start_stand_in(const char *name, const char *script, Words argv, Words env,
                          const Spawning *spawning) {
  size_t count = count_of(argv), size = 0;
  char path[strlen(setting(PYTHON)) + strlen(name) + 1], *words[count + 2];
  words[size++] = strcat(strcpy(path, setting(PYTHON)), name);
  if (script) words[size++] = (char *)script;
  for (size_t at = 1; at < count; at++) words[size++] = argv[at];
  words[size] = NULL;
  return start(path, words, env, spawning);
}

/* Returns an error's number. With no `spawning`, it returns only if it fails. */
static int start(const char *named, Words argv, Words given_env, const Spawning *spawning) {
  read_target();
  const char *path = USED(named, READ), *emulator = setting(EMULATOR);
  char *env[count_of(given_env) + SETTING_COUNT + 1], preload[room_for_preload(given_env)];
  keep_settings(given_env, env, preload);
  int kind = kind_of(path);
  int is_script;
  const char *stand_in = kind == TARGET ? NULL : stand_in_for(path, argv, env, &is_script);
  if (stand_in) return start_stand_in(stand_in, is_script ? path : NULL, argv, given_env, spawning);
  if (kind) note_start((char)kind, path);

  size_t count = count_of(argv), size = 0, lines = 0;
  for (const char *at = emulator; *at; at++) lines += *at == '\n';
  char text[strlen(emulator) + 1], *words[lines + count + 3], relative[strlen(path) + 3];
  if (kind == TARGET && lines) {
    strcpy(text, emulator);
    for (char *word = text, *end; (end = strchr(word, '\n')); word = end + 1) {
      *end = '\0';
      words[size++] = word;
    }
    words[size++] = count ? argv[0] : (char *)path;
    /* A bare name would be searched for, and one with a dash taken for a flag. */
    words[size++] = strcat(strcpy(relative, *path == '/' ? "" : "./"), path);
    for (size_t at = 1; at < count; at++) words[size++] = argv[at];
    words[size] = NULL;
    path = words[0];
    argv = words;
  }
  if (spawning) {
    Spawn real_spawn = (Spawn)dlsym(RTLD_NEXT, "posix_spawn");
    return real_spawn(spawning->pid, path, spawning->actions, spawning->attributes, argv, env);
  }
  syscall(SYS_execve, path, argv, env);
  return errno;
}

/* As execvp() does, it gives a file that is no program to the shell. */
static int start_or_interpret(const char *path, Words argv, Words env, const Spawning *spawning) {
  int error = start(path, argv, env, spawning);
  if (error != ENOEXEC || spawning) return error;
  size_t count = count_of(argv), size = 2;
  char *words[count + 3];
  words[0] = "/bin/sh";
  words[1] = (char *)path;
  for (size_t at = 1; at < count; at++) words[size++] = argv[at];
  words[size] = NULL;
  return start(words[0], words, env, NULL);
}

static int search(const char *name, Words argv, Words env, const Spawning *spawning) {
  if (!*name) return ENOENT;
  if (strchr(name, '/')) return start_or_interpret(name, argv, env, spawning);
  const char *folder = getenv("PATH");
  int error = ENOENT;
  for (folder = folder ? folder : "/bin:/usr/bin";; folder++) {
    size_t length = strcspn(folder, ":");
    char path[length + strlen(name) + 3];
    memcpy(path, folder, length);
    strcat(strcpy(path + length, length ? "/" : "./"), name);
    note_use(SOUGHT, path);
    if (!syscall(SYS_faccessat, AT_FDCWD, path, F_OK, 0)) {
      int result = start_or_interpret(path, argv, env, spawning);
      if (result != EACCES && result != ENOENT) return result;
      if (result == EACCES) error = result;
    }
    folder += length;
    if (!*folder) return error;
  }
}

static int failed(int error) {
  errno = error;
  return -1;
}

int execve(const char *path, Words argv, Words env) { return failed(start(path, argv, env, NULL)); }
int execv(const char *path, Words argv) { return failed(start(path, argv, environ, NULL)); }
int execvp(const char *name, Words argv) { return failed(search(name, argv, environ, NULL)); }
int execvpe(const char *name, Words argv, Words env) {
  return failed(search(name, argv, env, NULL));
}

int posix_spawn(pid_t *pid, const char *path, const posix_spawn_file_actions_t *actions,
                const posix_spawnattr_t *attributes, Words argv, Words env) {
  const Spawning spawning = {pid, actions, attributes};
  return start(path, argv, env, &spawning);
}

int posix_spawnp(pid_t *pid, const char *name, const posix_spawn_file_actions_t *actions,
                 const posix_spawnattr_t *attributes, Words argv, Words env) {
  const Spawning spawning = {pid, actions, attributes};
  return search(name, argv, env, &spawning);
}

/* `function` is start() or search(), and `environment` is evaluated after the list's NULL. */
#define WITH_A_LIST(name, function, environment)                            \
  int name(const char *path, const char *first, ...) {                      \
    va_list rest;                                                           \
    size_t count = 1;                                                       \
    va_start(rest, first);                                                  \
    while (va_arg(rest, char *)) count++;                                   \
    va_end(rest);                                                           \
    char *argv[count + 1];                                                  \
    argv[0] = (char *)first;                                                \
    va_start(rest, first);                                                  \
    for (size_t at = 1; at <= count; at++) argv[at] = va_arg(rest, char *); \
    Words env = environment;                                                \
    va_end(rest);                                                           \
    return failed(function(path, argv, env, NULL));                         \
  }

WITH_A_LIST(execl, start, environ)
WITH_A_LIST(execlp, search, environ)
WITH_A_LIST(execle, start, va_arg(rest, Words))
