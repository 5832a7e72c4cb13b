/* Keeps a test's Python code off this machine's Python, when that is named by its whole path. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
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

/* A tool of this machine's, which may need its own Python's packages. */
static int is_installed(const char *real) {
  return !strncmp(real, "/usr/", 5) || strstr(real, "/bin/") || strstr(real, "-packages/");
}

typedef enum { UNREADABLE, INSTALLED, OF_THE_PROJECT, OTHER } Origin;

/* Unless the file is unreadable or installed, gives its first line in `line`. */
__attribute__((noinline)) static Origin origin_of(const char *path, char *line) {
  char real[SHORT_PATH_BYTES];
  int opened = (int)syscall(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (opened < 0) return UNREADABLE;
  path_of(opened, real);
  Origin origin = is_installed(real) ? INSTALLED : OTHER;
  if (is_below(real, "/work/src/") || is_below(real, "/work/build/")) origin = OF_THE_PROJECT;
  if (is_below(real, "/work/tmp/")) origin = OTHER;
  /* Reading at an offset takes nothing from a pipe. */
  long size = origin == INSTALLED ? 0 : pread(opened, line, LINE_BYTES - 1, 0);
  syscall(SYS_close, opened);
  line[size < 0 ? 0 : size] = '\0';
  line[strcspn(line, "\r\n")] = '\0';
  return origin;
}

/* Whether this process is this machine's Python, and the target is another. */
static int is_hosts_python(void) {
  unsigned short own_machine;
  memcpy(&own_machine, __ehdr_start + MACHINE_AT, sizeof own_machine);
  const char *last_word = strrchr(setting(ELF), ' ');
  long machine = last_word ? strtol(last_word, NULL, 10) : 0;
  return machine && own_machine != machine && names_python(program_invocation_name);
}

/* Whether Python is given a test's code by these arguments, and not a tool's own. */
static int runs_code_of_a_test(char *const *word, int is_started_by_a_tool) {
  for (; *word && **word == '-' && (*word)[1]; word++) {
    const char *flag = *word + strcspn(*word, "cmWX");
    if ((*word)[1] == '-' || !*flag) continue;
    const char *value = flag[1] ? flag + 1 : *++word;
    if (!value) return 0;
    if (*flag == 'm' && (!strcmp(value, "pytest") || !strcmp(value, "unittest"))) return 1;
    if (*flag == 'c' || *flag == 'm') return !is_started_by_a_tool;
  }
  if (!*word || **word == '-') return !is_started_by_a_tool; /* It reads its standard input. */
  char line[LINE_BYTES];
  Origin origin = origin_of(*word, line);
  return origin == OF_THE_PROJECT || (origin == OTHER && !is_started_by_a_tool);
}

/* The stand-ins start this machine's Python for their own ends with the variable emptied. */
static int is_turned_off(char *const *env) {
  while (*env && strcmp(*env, "CROSSRIG_PYTHON=")) env++;
  return *env != NULL;
}

const char *stand_in_for(const char *path, char *const *argv, char *const *env, int *is_script) {
  char line[LINE_BYTES];
  *is_script = 0;
  if (!*setting(PYTHON) || is_below(path, "/bin/") || !argv || !*argv) return NULL;
  if (is_turned_off(env) || syscall(SYS_faccessat, AT_FDCWD, path, X_OK, 0)) return NULL;
  if (names_python(path)) {
    return runs_code_of_a_test(argv + 1, is_hosts_python()) ? "/bin/python3" : NULL;
  }
  Origin origin = origin_of(path, line);
  if (origin == UNREADABLE) return NULL;
  if (origin == INSTALLED) return !strcmp(last_part(path), "pytest") ? "/bin/pytest" : NULL;
  if (strncmp(line, "#!", 2)) return NULL;
  char *interpreter = line + 2 + strspn(line + 2, " \t");
  interpreter[strcspn(interpreter, " \t")] = '\0';
  *is_script = names_python(interpreter);
  return *is_script ? "/bin/python3" : NULL;
}

static int is_child_of_qemu(void) {
  char link[LINE_BYTES], parent[SHORT_PATH_BYTES];
  snprintf(link, sizeof link, "/proc/%ld/exe", (long)getppid());
  long size = syscall(SYS_readlinkat, AT_FDCWD, link, parent, sizeof parent - 1);
  parent[size < 0 ? 0 : size] = '\0';
  return !strncmp(last_part(parent), "qemu-", 5);
}

/* This library is in no static program of the target, such as Go's. So the Python that one starts
   hands over to the stand-in itself. */
__attribute__((constructor)) static void leave_hosts_python(int count, char **argv) {
  if (!*setting(PYTHON) || !is_hosts_python() || count < 1) return;
  if (!is_child_of_qemu() || !runs_code_of_a_test(argv + 1, 0)) return;
  char path[strlen(setting(PYTHON)) + sizeof "/bin/python3"], *own_name = argv[0];
  argv[0] = strcat(strcpy(path, setting(PYTHON)), "/bin/python3");
  execv(path, argv);
  argv[0] = own_name;
}

__attribute__((noinline)) static void note_if_the_projects(const char *path) {
  char line[LINE_BYTES];
  int saved = errno;
  if (origin_of(path, line) == OF_THE_PROJECT) note_start('Y', path);
  errno = saved;
}

void note_python_source(const char *path) {
  const char *dot = strrchr(path, '.');
  if (dot && !strcmp(dot, ".py") && *setting(PYTHON) && is_hosts_python()) {
    note_if_the_projects(path);
  }
}
