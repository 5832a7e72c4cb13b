/* Keeps a project's Python code off this machine's Python, when that is named by its whole path. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "preload.h"

enum { LINE_BYTES = 256, MACHINE_AT = 18 };

extern const unsigned char __ehdr_start[] __attribute__((visibility("hidden")));

static const char *last_part(const char *path) {
  const char *slash = strrchr(path, '/');
  return slash ? slash + 1 : path;
}

/* Such as python3.11, and unlike python3-config. */
static int names_python(const char *path) {
  const char *name = last_part(path);
  return !strncmp(name, "python", 6) && !name[6 + strspn(name + 6, "0123456789.")];
}

static int is_below(const char *path, const char *inner) {
  size_t length = strlen(setting(PYTHON));
  return !strncmp(path, setting(PYTHON), length) && !strncmp(path + length, inner, strlen(inner));
}

/* If the file is in the project's copy or its build, gives its first line in `line`. */
__attribute__((noinline)) static int is_the_projects(const char *path, char *line) {
  char real[SHORT_PATH_BYTES];
  int opened = (int)syscall(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (opened < 0) return 0;
  path_of(opened, real);
  int is_inside = is_below(real, "/work/src/") || is_below(real, "/work/build/");
  long size = is_inside ? syscall(SYS_read, opened, line, LINE_BYTES - 1) : -1;
  syscall(SYS_close, opened);
  if (size < 0) return 0;
  line[size] = '\0';
  line[strcspn(line, "\r\n")] = '\0';
  return 1;
}

const char *stand_in_for(const char *path, char *const *argv, int *is_script) {
  char line[LINE_BYTES];
  *is_script = 0;
  if (!*setting(PYTHON) || is_below(path, "/bin/") || !argv || !*argv) return NULL;
  if (syscall(SYS_faccessat, AT_FDCWD, path, X_OK, 0)) return NULL;
  if (names_python(path)) {
    char *const *word = argv + 1;
    while (*word && **word == '-') word++;
    if (!*word) return NULL;
    int runs_tests = !strcmp(*word, "pytest") || !strcmp(*word, "unittest");
    return runs_tests || is_the_projects(*word, line) ? "/bin/python3" : NULL;
  }
  if (!is_the_projects(path, line)) {
    return !strcmp(last_part(path), "pytest") ? "/bin/pytest" : NULL;
  }
  if (strncmp(line, "#!", 2)) return NULL;
  char *interpreter = line + 2 + strspn(line + 2, " \t");
  interpreter[strcspn(interpreter, " \t")] = '\0';
  *is_script = names_python(interpreter);
  return *is_script ? "/bin/python3" : NULL;
}

__attribute__((noinline)) static void note_if_the_projects(const char *path) {
  char line[LINE_BYTES];
  unsigned short own_machine;
  memcpy(&own_machine, __ehdr_start + MACHINE_AT, sizeof own_machine);
  const char *machine = strrchr(setting(ELF), ' ');
  int saved = errno;
  if (machine && own_machine != strtol(machine, NULL, 10) && is_the_projects(path, line)) {
    note_start('Y', path);
  }
  errno = saved;
}

void note_python_source(const char *path) {
  const char *dot = strrchr(path, '.');
  if (dot && !strcmp(dot, ".py") && *setting(PYTHON) && names_python(program_invocation_name)) {
    note_if_the_projects(path);
  }
}
