/* The C library's functions that take a path.

   They are declared here, and not by headers, which rename them on 32-bit targets. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <stdarg.h>
#include <string.h>
#include <sys/syscall.h>

#include "preload.h"

enum { CURRENT_FOLDER = -100, ACCESS_MODE = 3 };

/* GoogleTest's death tests run on a stack of two pages, where a whole PATH_BYTES would not fit. */
size_t room_for(const char *path) {
  size_t size = strlen(setting(ROOT)) + (path ? strlen(path) : 0) + 1;
  return size < PATH_BYTES ? size : PATH_BYTES;
}

static int is_hidden(const char *path) {
  const char *slash = strrchr(path, '/');
  int in_bin = slash && slash - path >= 3 && !strncmp(slash - 3, "bin", 3);
  return in_bin && is_within(slash + 1, setting(HIDDEN)) && !is_within(path, setting(OWN));
}

/* Where a device was sent the program, the kernel ran the loader, which would be named as it. */
static int names_own_program(const char *path) {
  return path && *setting(ROOT) && *program_invocation_name == '/' &&
         !strcmp(path, "/proc/self/exe");
}

const char *used(const char *path, Use use, char *buffer) {
  if (!path) return path;
  if (is_hidden(path)) {
    note_start('V', path);
    return "/nonexistent/tool";
  }
  note_use(use, path);
  if (use == READ) note_python_source(path);
  const char *root = setting(ROOT);
  size_t prefix = strlen(root);
  if (names_own_program(path)) return program_invocation_name;
  if (!strncmp(path, root, prefix) || !is_within(path, setting(FOLDERS))) return path;
  if (prefix + strlen(path) >= PATH_BYTES) return path;
  memcpy(buffer, root, prefix);
  memcpy(buffer + prefix, path, strlen(path) + 1);
  return buffer;
}

typedef const char *Path;

/* A path that starts from another folder than the current one cannot be noted. */
static Use from(int folder, Path path, Use use) {
  return folder == CURRENT_FOLDER || (path && *path == '/') ? use : UNNOTED;
}

#define BY_FLAGS (flags & ACCESS_MODE ? WRITTEN : READ)
#define BY_MODE (*mode == 'r' ? READ : WRITTEN)
#define A(use) USED(a, use)
#define A_AT(use) USED(a, from(at, a, use))
#define B USED(b, WRITTEN)
#define WRAP(type, name, parameters, arguments) \
  type name parameters {                        \
    static void *real;                          \
    if (!real) real = dlsym(RTLD_NEXT, #name);  \
    return ((type(*) parameters)real)arguments; \
  }
#define WRAP64(type, name, parameters, arguments) \
  WRAP(type, name, parameters, arguments) WRAP(type, name##64, parameters, arguments)
/* The mode is read even if none was passed, which is harmless on every target. */
#define WRAP_OPEN(name, parameters, ...)                 \
  int name parameters {                                  \
    static void *real;                                   \
    if (!real) real = dlsym(RTLD_NEXT, #name);           \
    va_list rest;                                        \
    va_start(rest, flags);                               \
    int mode = va_arg(rest, int);                        \
    va_end(rest);                                        \
    return ((int(*) parameters)real)(__VA_ARGS__, mode); \
  }

/* clang-format off */
WRAP_OPEN(open, (Path a, int flags, ...), A(BY_FLAGS), flags)
WRAP_OPEN(open64, (Path a, int flags, ...), A(BY_FLAGS), flags)
WRAP_OPEN(openat, (int at, Path a, int flags, ...), at, A_AT(BY_FLAGS), flags)
WRAP_OPEN(openat64, (int at, Path a, int flags, ...), at, A_AT(BY_FLAGS), flags)
WRAP(int, __open_2, (Path a, int flags), (A(BY_FLAGS), flags))
WRAP(int, __open64_2, (Path a, int flags), (A(BY_FLAGS), flags))
WRAP(int, __openat_2, (int at, Path a, int flags), (at, A_AT(BY_FLAGS), flags))
WRAP(int, __openat64_2, (int at, Path a, int flags), (at, A_AT(BY_FLAGS), flags))
WRAP64(int, creat, (Path a, unsigned mode), (A(WRITTEN), mode))
WRAP64(void *, fopen, (Path a, Path mode), (A(BY_MODE), mode))
WRAP64(void *, freopen, (Path a, Path mode, void *file), (A(BY_MODE), mode, file))
WRAP64(int, stat, (Path a, void *out), (A(SOUGHT), out))
WRAP64(int, lstat, (Path a, void *out), (A(SOUGHT), out))
WRAP64(int, fstatat, (int at, Path a, void *out, int flags), (at, A_AT(SOUGHT), out, flags))
WRAP64(int, __xstat, (int version, Path a, void *out), (version, A(SOUGHT), out))
WRAP64(int, __lxstat, (int version, Path a, void *out), (version, A(SOUGHT), out))
WRAP(int, __stat64_time64, (Path a, void *out), (A(SOUGHT), out))
WRAP(int, __lstat64_time64, (Path a, void *out), (A(SOUGHT), out))
WRAP(int, statx, (int at, Path a, int flags, unsigned mask, void *out),
     (at, A_AT(SOUGHT), flags, mask, out))
WRAP(int, access, (Path a, int mode), (A(SOUGHT), mode))
WRAP(int, eaccess, (Path a, int mode), (A(SOUGHT), mode))
WRAP(int, faccessat, (int at, Path a, int mode, int flags), (at, A_AT(SOUGHT), mode, flags))
WRAP(void *, opendir, (Path a), (A(LISTED)))
WRAP64(int, scandir, (Path a, void *out, void *filter, void *order), (A(LISTED), out, filter, order))
WRAP(char *, realpath, (Path a, char *out), (A(SOUGHT), out))
WRAP(char *, __realpath_chk, (Path a, char *out, size_t room), (A(SOUGHT), out, room))
WRAP(int, chmod, (Path a, unsigned mode), (A(UNNOTED), mode))
WRAP(int, mkdir, (Path a, unsigned mode), (A(UNNOTED), mode))
WRAP(int, rmdir, (Path a), (A(UNNOTED)))
WRAP(int, unlink, (Path a), (A(UNNOTED)))
WRAP(int, unlinkat, (int at, Path a, int flags), (at, A(UNNOTED), flags))
WRAP(int, remove, (Path a), (A(UNNOTED)))
WRAP(int, rename, (Path a, Path b), (A(UNNOTED), B))
WRAP(int, link, (Path a, Path b), (A(READ), B))
WRAP(int, symlink, (Path a, Path b), (A(UNNOTED), B))
WRAP(int, truncate, (Path a, long size), (A(WRITTEN), size))
WRAP(int, truncate64, (Path a, long long size), (A(WRITTEN), size))
#ifdef CROSSRIG_SENT
/* The loader searches the RUNPATH of dlopen()'s caller, so this is wrapped only where it must be. */
WRAP(void *, dlopen, (Path a, int flags), (A(UNNOTED), flags))
#endif
/* clang-format on */

/* Death tests call this too, and dlsym() may not fit on their stack. */
long syscall(long number, ...);
int chdir(Path a) { return (int)syscall(SYS_chdir, A(SOUGHT)); }

#ifdef CROSSRIG_SENT
#define REAL(type, name, parameters) ((type(*) parameters)dlsym(RTLD_NEXT, #name))

ptrdiff_t readlink(Path a, char *out, size_t room) {
  if (!names_own_program(a)) {
    return REAL(ptrdiff_t, readlink, (Path, char *, size_t))(A(UNNOTED), out, room);
  }
  size_t length = strlen(program_invocation_name);
  if (length > room) length = room;
  memcpy(out, program_invocation_name, length);
  return (ptrdiff_t)length;
}

/* A shell's command may name the project's folders anywhere. NULL if it is too long to change. */
static const char *mapped_command(const char *command, char *buffer, size_t room) {
  const char *root = setting(ROOT), *folders = setting(FOLDERS);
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
#endif
