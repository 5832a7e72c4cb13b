/* A library that is preloaded into a project's programs, so that the paths compiled into them work.

   The project's folders lie under $CROSSRIG_ROOT on the device, at their paths on the host, which
   $CROSSRIG_FOLDERS lists with a newline after each. A path into one of them gets that prefix.
   The functions are declared here, and not by headers, which rename them on 32-bit targets. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <stdarg.h>
#include <stddef.h>
#include <string.h>

enum { PATH_BYTES = 4096, FOLDERS_BYTES = 16384 };
char *getenv(const char *name);

static char root[PATH_BYTES], folders[FOLDERS_BYTES], program[PATH_BYTES];

static void keep(char *copy, size_t room, const char *text) {
  if (text && strlen(text) < room) memcpy(copy, text, strlen(text) + 1);
}

/* GoogleTest's death tests call these on a stack of two pages, where dlsym() may not fit. */
static void *real_chdir, *real_execv, *real_execve;

/* Copies, since a test may clear its environment. */
__attribute__((constructor)) static void read_settings(void) {
  if (real_execve) return;
  keep(root, sizeof root, getenv("CROSSRIG_ROOT"));
  keep(folders, sizeof folders, getenv("CROSSRIG_FOLDERS"));
  keep(program, sizeof program, program_invocation_name);
  real_chdir = dlsym(RTLD_NEXT, "chdir");
  real_execv = dlsym(RTLD_NEXT, "execv");
  real_execve = dlsym(RTLD_NEXT, "execve");
}

/* What mapped() needs at most. A whole PATH_BYTES would not fit on such a stack either. */
static size_t room_for(const char *path) {
  read_settings(); /* Another library's constructor may come first. */
  size_t size = strlen(root) + (path ? strlen(path) : 0) + 1;
  return size < PATH_BYTES ? size : PATH_BYTES;
}

static const char *mapped(const char *path, char *buffer) {
  size_t prefix = strlen(root);
  if (!path || *path != '/' || !strncmp(path, root, prefix)) return path;
  for (const char *folder = folders, *end; (end = strchr(folder, '\n')); folder = end + 1) {
    size_t length = (size_t)(end - folder);
    if (strncmp(path, folder, length) || (path[length] && path[length] != '/')) continue;
    if (prefix + strlen(path) >= PATH_BYTES) break;
    memcpy(buffer, root, prefix);
    memcpy(buffer + prefix, path, strlen(path) + 1);
    return buffer;
  }
  return path;
}

/* The loader is what the kernel ran, so it would be named as the program. */
static const char *own_program(const char *path) {
  read_settings();
  return path && *program == '/' && !strcmp(path, "/proc/self/exe") ? program : NULL;
}

#define A (own_program(a) ? program : mapped(a, __builtin_alloca(room_for(a))))
#define B mapped(b, __builtin_alloca(room_for(b)))
#define REAL(type, name, parameters) ((type(*) parameters)dlsym(RTLD_NEXT, #name))
#define WRAP(type, name, parameters, arguments) \
  type name parameters { return REAL(type, name, parameters) arguments; }
#define WRAP_EARLY(type, name, parameters, arguments)  \
  type name parameters {                               \
    read_settings();                                   \
    return ((type(*) parameters)real_##name)arguments; \
  }
#define WRAP64(type, name, parameters, arguments) \
  WRAP(type, name, parameters, arguments) WRAP(type, name##64, parameters, arguments)
/* The mode is read even if none was passed, which is harmless on every target. */
#define WRAP_OPEN(name, parameters, ...)                   \
  int name parameters {                                    \
    va_list rest;                                          \
    va_start(rest, flags);                                 \
    int mode = va_arg(rest, int);                          \
    va_end(rest);                                          \
    return REAL(int, name, parameters)(__VA_ARGS__, mode); \
  }
typedef const char *Path;

/* clang-format off */
WRAP_OPEN(open, (Path a, int flags, ...), A, flags)
WRAP_OPEN(open64, (Path a, int flags, ...), A, flags)
WRAP_OPEN(openat, (int at, Path a, int flags, ...), at, A, flags)
WRAP_OPEN(openat64, (int at, Path a, int flags, ...), at, A, flags)
WRAP(int, __open_2, (Path a, int flags), (A, flags))
WRAP(int, __open64_2, (Path a, int flags), (A, flags))
WRAP64(int, creat, (Path a, unsigned mode), (A, mode))
WRAP64(void *, fopen, (Path a, Path mode), (A, mode))
WRAP64(void *, freopen, (Path a, Path mode, void *file), (A, mode, file))
WRAP64(int, stat, (Path a, void *out), (A, out))
WRAP64(int, lstat, (Path a, void *out), (A, out))
WRAP64(int, fstatat, (int at, Path a, void *out, int flags), (at, A, out, flags))
WRAP64(int, __xstat, (int version, Path a, void *out), (version, A, out))
WRAP64(int, __lxstat, (int version, Path a, void *out), (version, A, out))
WRAP(int, __stat64_time64, (Path a, void *out), (A, out))
WRAP(int, __lstat64_time64, (Path a, void *out), (A, out))
WRAP(int, statx, (int at, Path a, int flags, unsigned mask, void *out), (at, A, flags, mask, out))
WRAP(int, access, (Path a, int mode), (A, mode))
WRAP(int, faccessat, (int at, Path a, int mode, int flags), (at, A, mode, flags))
WRAP(void *, opendir, (Path a), (A))
WRAP64(int, scandir, (Path a, void *out, void *filter, void *order), (A, out, filter, order))
WRAP(char *, realpath, (Path a, char *out), (A, out))
WRAP(char *, __realpath_chk, (Path a, char *out, size_t room), (A, out, room))
WRAP_EARLY(int, chdir, (Path a), (A))
WRAP(int, chmod, (Path a, unsigned mode), (A, mode))
WRAP(int, mkdir, (Path a, unsigned mode), (A, mode))
WRAP(int, rmdir, (Path a), (A))
WRAP(int, unlink, (Path a), (A))
WRAP(int, unlinkat, (int at, Path a, int flags), (at, A, flags))
WRAP(int, remove, (Path a), (A))
WRAP(int, rename, (Path a, Path b), (A, B))
WRAP(int, link, (Path a, Path b), (A, B))
WRAP(int, symlink, (Path a, Path b), (A, B))
WRAP(int, truncate, (Path a, long size), (A, size))
WRAP(int, truncate64, (Path a, long long size), (A, size))
WRAP(void *, dlopen, (Path a, int flags), (A, flags))
WRAP_EARLY(int, execv, (Path a, char *const *argv), (A, argv))
WRAP(int, execvp, (Path a, char *const *argv), (A, argv))
WRAP_EARLY(int, execve, (Path a, char *const *argv, char *const *env), (A, argv, env))
WRAP(int, posix_spawn, (void *pid, Path a, void *actions, void *how, void *argv, void *env),
     (pid, A, actions, how, argv, env))
WRAP(int, posix_spawnp, (void *pid, Path a, void *actions, void *how, void *argv, void *env),
     (pid, A, actions, how, argv, env))
/* clang-format on */

ptrdiff_t readlink(Path a, char *out, size_t room) {
  if (!own_program(a)) return REAL(ptrdiff_t, readlink, (Path, char *, size_t))(A, out, room);
  size_t length = strlen(program) < room ? strlen(program) : room;
  memcpy(out, program, length);
  return (ptrdiff_t)length;
}

/* A shell's command may name the project's folders anywhere. NULL if it is too long to change. */
static const char *mapped_command(const char *command, char *buffer, size_t room) {
  read_settings();
  size_t size = 0, prefix = strlen(root);
  for (const char *at = command; *at; at++) {
    if (size + prefix + 2 > room) return NULL;
    int starts_word = at == command || strchr(" \t\n\"'=<>|;&(", at[-1]);
    for (const char *f = folders, *end; starts_word && (end = strchr(f, '\n')); f = end + 1) {
      if (strncmp(at, f, (size_t)(end - f)) || !strncmp(at, root, prefix)) continue;
      if (!strchr("/ \t\n\"';)", at[end - f])) continue;
      memcpy(buffer + size, root, prefix);
      size += prefix;
      break;
    }
    buffer[size++] = *at;
  }
  buffer[size] = '\0';
  return buffer;
}

int system(const char *command) {
  char buffer[4 * PATH_BYTES];
  const char *changed = command ? mapped_command(command, buffer, sizeof buffer) : NULL;
  return REAL(int, system, (Path))(changed ? changed : command);
}

void *popen(const char *command, const char *mode) {
  char buffer[4 * PATH_BYTES];
  const char *changed = mapped_command(command, buffer, sizeof buffer);
  return REAL(void *, popen, (Path, Path))(changed ? changed : command, mode);
}
