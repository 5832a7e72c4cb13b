/* Commands print to files, not pipes, so a server that a fixture leaves running holds nothing up.
 */
#define _GNU_SOURCE
#define _FILE_OFFSET_BITS 64
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <regex.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "driver.h"

enum { RUNAWAY_BYTES = 256 << 20, TICK_MS = 100, NAME_BYTES = 40 };

typedef struct {
  long long index, limit_ms, errors_apart;
  char *folder, *input, *log, **argv, **env; /* Each line in the log renews the limit. */
  long long later_limit_ms, searched; /* The limit from the first line that matches `pattern`. */
  char *pattern;
  pid_t pid;
  long long started, deadline, logged;
  const char *stopped; /* Why the driver killed it. */
} Command;

static char home_folder[PATH_MAX];

static long long now_ms(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000LL + now.tv_nsec / 1000000;
}

static const char *signal_name(int number) {
#define NAMED(name) \
  if (number == name) return #name;
  NAMED(SIGSEGV) NAMED(SIGABRT) NAMED(SIGBUS) NAMED(SIGILL) NAMED(SIGFPE) NAMED(SIGTRAP);
  NAMED(SIGKILL) NAMED(SIGTERM) NAMED(SIGINT) NAMED(SIGHUP) NAMED(SIGQUIT) NAMED(SIGPIPE);
  NAMED(SIGALRM) NAMED(SIGSYS) NAMED(SIGUSR1) NAMED(SIGUSR2) NAMED(SIGXCPU) NAMED(SIGXFSZ);
  return "a signal";
}

/* Leaves room for the three variables that `become` adds. */
static char **read_list(FILE *input) {
  size_t count = (size_t)need_number(input);
  char **list = allocate(count + 3, sizeof *list);
  for (size_t at = 0; at < count; at++) list[at] = need_word(input);
  return list;
}

static void free_list(char **list) {
  for (char **word = list; *word; word++) free(*word);
  free(list);
}

static char *file_of(const Command *command, const char *stream, char *name) {
  snprintf(name, NAME_BYTES, "%s.%lld", stream, command->index);
  return name;
}

static int redirect(int to, const char *path, int flags) {
  int opened = open(path, flags, 0600);
  return opened < 0 || dup2(opened, to) < 0 || close(opened);
}

/* Adds the variables by which the agent finds what must not outlive the lease, and its record. */
static void complete_environment(Command *command) {
  extern char **environ;
  char name[NAME_BYTES], **end = command->env;
  while (*end) end++;
  for (char **each = environ, **full = end + 2; *each && end < full; each++) {
    if (!strncmp(*each, "CROSSRIG_JOB=", 13) || !strncmp(*each, "CROSSRIG_PROCESS=", 17)) {
      *end++ = strdup(*each);
    }
  }
  if (asprintf(end, "CROSSRIG_STARTED=%s/%s", home_folder, file_of(command, "ran", name)) < 0) {
    fail("allocate", "a variable");
  }
}

/* In the child, which does little, as an emulator translates its code anew each time. If it cannot
   start, it leaves a file that says why. */
static void become(const Command *command) {
  extern char **environ;
  const int writing = O_WRONLY | O_CREAT | O_APPEND;
  const struct rlimit no_core = {0, 0};
  char name[NAME_BYTES];
  int home = open(".", O_RDONLY | O_CLOEXEC);
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, NULL);
  setpgid(0, 0);
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  setrlimit(RLIMIT_CORE, &no_core);
  const char *what = "its output";
  if (!redirect(0, command->input, O_RDONLY) &&
      !redirect(1, file_of(command, "out", name), writing) &&
      !redirect(2, file_of(command, command->errors_apart ? "err" : "out", name), writing) &&
      !chdir(what = command->folder)) {
    environ = command->env;
    execvp(what = command->argv[0], command->argv);
  }
  const char *why = strerror(errno);
  dprintf(openat(home, file_of(command, "why", name), writing, 0600), "%s: %s", what, why);
  _exit(127);
}

static void start(Command *command) {
  complete_environment(command);
  command->started = now_ms();
  command->deadline = command->started + command->limit_ms;
  command->pid = fork();
  if (command->pid < 0) fail("start", command->argv[0]);
  if (command->pid == 0) become(command);
  setpgid(command->pid, command->pid);
}

static void finish(Command *command, int status) {
  static const char *const streams[] = {"why", "ran", "out", "err"};
  char names[4][NAME_BYTES];
  const char *paths[4];
  reply_number(command->index);
  reply_number(WIFEXITED(status) ? WEXITSTATUS(status) : 0);
  reply_word(WIFSIGNALED(status) ? signal_name(WTERMSIG(status)) : "");
  reply_word(command->stopped ? command->stopped : "");
  reply_number(now_ms() - command->started);
  for (int at = 0; at < 4; at++) paths[at] = file_of(command, streams[at], names[at]);
  send_reply(paths, 4);
  for (int at = 0; at < 4; at++) unlink(paths[at]);
  free(command->pattern);
  free(command->folder);
  free(command->input);
  free(command->log);
  free_list(command->argv);
  free_list(command->env);
}

/* Reads the whole lines that it has printed since the last look. */
static int printed_pattern(Command *command) {
  char name[NAME_BYTES], *line = NULL;
  size_t room = 0;
  regex_t pattern;
  int found = 0;
  if (regcomp(&pattern, command->pattern, REG_EXTENDED | REG_NOSUB)) return 0;
  FILE *output = fopen(file_of(command, "out", name), "rb");
  if (output && fseeko(output, command->searched, SEEK_SET) == 0) {
    ssize_t length;
    while (!found && (length = getline(&line, &room, output)) > 0 && line[length - 1] == '\n') {
      command->searched += length;
      line[strcspn(line, "\r\n")] = '\0';
      found = regexec(&pattern, line, 0, NULL, 0) == 0;
    }
  }
  if (output) fclose(output);
  free(line);
  regfree(&pattern);
  return found;
}

static void watch(Command *command) {
  char name[NAME_BYTES];
  struct stat status;
  if (*command->pattern && printed_pattern(command)) {
    *command->pattern = '\0';
    command->deadline = now_ms() + command->later_limit_ms;
  }
  if (*command->log && stat(command->log, &status) == 0 && status.st_size != command->logged) {
    command->logged = status.st_size;
    command->deadline = now_ms() + command->limit_ms;
  }
  for (int at = 0; at <= command->errors_apart; at++) {
    int exists = stat(file_of(command, at ? "err" : "out", name), &status) == 0;
    if (exists && status.st_size > RUNAWAY_BYTES) command->stopped = "output";
  }
  if (now_ms() > command->deadline) command->stopped = "time";
  if (command->stopped) kill(-command->pid, SIGKILL);
}

void run_commands(FILE *input) {
  size_t parallel = (size_t)need_number(input), count = (size_t)need_number(input);
  Command *commands = allocate(count, sizeof *commands);
  Command **running = allocate(parallel, sizeof *running);
  for (size_t at = 0; at < count; at++) {
    Command *command = &commands[at];
    command->index = (long long)at;
    command->limit_ms = need_number(input);
    command->later_limit_ms = need_number(input);
    command->pattern = need_word(input);
    command->errors_apart = need_number(input);
    command->folder = need_word(input);
    command->input = need_word(input);
    command->log = need_word(input);
    command->argv = read_list(input);
    command->env = read_list(input);
  }
  if (!getcwd(home_folder, sizeof home_folder)) fail("find", "the working folder");
  sigset_t child;
  sigemptyset(&child);
  sigaddset(&child, SIGCHLD);
  sigprocmask(SIG_BLOCK, &child, NULL);
  for (size_t next = 0, done = 0; done < count;) {
    size_t done_before = done;
    for (size_t at = 0; at < parallel; at++) {
      int status;
      if (running[at] && waitpid(running[at]->pid, &status, WNOHANG) > 0) {
        finish(running[at], status);
        running[at] = NULL;
        done++;
      }
      if (running[at]) {
        watch(running[at]);
      } else if (next < count) {
        start(running[at] = &commands[next++]);
      }
    }
    const struct timespec tick = {0, TICK_MS * 1000000L};
    if (done == done_before) sigtimedwait(&child, NULL, &tick);
  }
  free(running);
  free(commands);
}
