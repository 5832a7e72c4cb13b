#define _GNU_SOURCE
#define _FILE_OFFSET_BITS 64
#include <errno.h>
#include <ftw.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <unistd.h>

#include "driver.h"

/* Every file that is sent gets this date, so one with another was written on the device. */
enum { SENT_AT = 1000000000 };

static void make_parents(char *path) {
  static char last[PATH_MAX];
  const char *end = strrchr(path, '/');
  size_t length = end ? (size_t)(end - path) : 0;
  if (length >= sizeof last || (strlen(last) == length && !memcmp(last, path, length))) return;
  for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
    *slash = '\0';
    if (mkdir(path, 0755) && errno != EEXIST) fail("make the folder", path);
    *slash = '/';
  }
  memcpy(last, path, length);
  last[length] = '\0';
}

static void write_file(FILE *input, char *path) {
  static char block[1 << 16];
  mode_t mode = (mode_t)need_number(input);
  long long left = need_number(input);
  make_parents(path);
  unlink(path);
  FILE *file = fopen(path, "wb");
  if (!file) fail("write", path);
  while (left > 0) {
    size_t size = left < (long long)sizeof block ? (size_t)left : sizeof block;
    if (fread(block, 1, size, input) != size) fail("receive", path);
    if (fwrite(block, 1, size, file) != size) fail("write", path);
    left -= (long long)size;
  }
  const struct timeval dates[2] = {{SENT_AT, 0}, {SENT_AT, 0}};
  if (fclose(file) || chmod(path, mode) || utimes(path, dates)) fail("write", path);
}

static void write_link(FILE *input, char *path) {
  char *target = need_word(input);
  make_parents(path);
  unlink(path);
  if (symlink(target, path)) fail("make the link", path);
  free(target);
}

/* Each entry is two words: its path, which ends in a slash for a folder, and a link's target. */
static int list_if_written(const char *path, const struct stat *status, int kind, struct FTW *at) {
  char text[PATH_MAX + 2] = "";
  (void)at;
  if (kind == FTW_D) {
    snprintf(text, sizeof text, "%s/", path);
    reply_word(text);
    reply_word("");
  } else if (kind == FTW_SL ? readlink(path, text, PATH_MAX) > 0
                            : S_ISREG(status->st_mode) && status->st_mtime != SENT_AT) {
    reply_word(path);
    reply_word(text);
  }
  return 0;
}

static void serve(FILE *input);

/* A pack is a file of requests. */
static void unpack(const char *path) {
  FILE *pack = fopen(path, "rb");
  if (!pack) fail("read", path);
  serve(pack);
  fclose(pack);
  unlink(path);
}

static void become(FILE *input);
static void greet(void);

/* Lets a driver that needs no emulator take this one's place. Either way, one of them greets. */
static void hand_over(char *path) {
  char *argv[] = {path, NULL};
  execv(path, argv);
  greet();
}

static void limit_addresses(long long bytes) {
  struct rlimit limit;
  if (getrlimit(RLIMIT_AS, &limit) || limit.rlim_cur <= (rlim_t)bytes) return;
  limit.rlim_cur = (rlim_t)bytes;
  if (setrlimit(RLIMIT_AS, &limit)) fail("limit", "the address space");
}

static void serve(FILE *input) {
  for (char *request; (request = read_word(input)); free(request)) {
    if (!strcmp(request, "run")) {
      run_commands(input);
      continue;
    }
    if (!strcmp(request, "mount")) {
      mount_folders(input);
      continue;
    }
    if (!strcmp(request, "limit addresses")) {
      limit_addresses(need_number(input));
      continue;
    }
    if (!strcmp(request, "exec")) become(input);
    char *path = need_word(input);
    if (!strcmp(request, "file")) {
      write_file(input, path);
    } else if (!strcmp(request, "link")) {
      write_link(input, path);
    } else if (!strcmp(request, "folder")) { /* Its path ends in a slash. */
      make_parents(path);
    } else if (!strcmp(request, "unpack")) {
      unpack(path);
    } else if (!strcmp(request, "hand over")) {
      hand_over(path);
    } else if (!strcmp(request, "read")) {
      const char *paths[] = {path};
      send_reply(paths, 1);
    } else if (!strcmp(request, "written")) {
      nftw(path, list_if_written, 16, FTW_PHYS);
      send_reply(NULL, 0);
    } else {
      errno = EINVAL;
      fail("understand", request);
    }
    free(path);
  }
}

/* qemu-user cannot exec foreign code, so each command needs the words that started the driver.
   qemu hides them in /proc/self/cmdline, but not in the thread's own. */
static void each_emulator_word(void (*take)(const char *word)) {
  if (!getenv("CROSSRIG_UNDER_QEMU")) return;
  FILE *words = fopen("/proc/thread-self/cmdline", "rb");
  if (!words) fail("read", "the emulator's command line");
  char *word = read_word(words);
  for (char *next; word && (next = read_word(words)); word = next) { /* The last is the driver. */
    take(word);
    free(word);
  }
  free(word);
  fclose(words);
}

static char **list;
static size_t listed;

/* The list ends in NULL. A word that starts with "./" gets the working folder's whole path. */
static void add_to_list(const char *word) {
  char folder[PATH_MAX] = "";
  if (!strncmp(word, "./", 2) && getcwd(folder, sizeof folder)) word++;
  list = realloc(list, (listed + 2) * sizeof *list);
  if (!list || asprintf(&list[listed], "%s%s", folder, word) < 0) fail("allocate", "memory");
  list[++listed] = NULL;
}

static char **end_list(FILE *input) {
  for (long long count = need_number(input); count > 0; count--) add_to_list(need_word(input));
  char **whole = list;
  list = NULL;
  listed = 0;
  return whole;
}

/* Reads a command line and an environment, and lets that program take over the driver's pipes. */
static void become(FILE *input) {
  extern char **environ;
  each_emulator_word(add_to_list);
  char **argv = end_list(input);
  for (char **each = environ; *each; each++) {
    if (!strncmp(*each, "QEMU_", 5) || !strncmp(*each, "PATH=", 5)) add_to_list(*each);
  }
  execve(argv[0], argv, end_list(input));
  fail("start", argv[0]);
}

static void greet(void) {
  char folder[PATH_MAX];
  if (!getcwd(folder, sizeof folder)) fail("find", "the working folder");
  reply_word(folder);
  each_emulator_word(reply_word);
  send_reply(NULL, 0);
}

/* A Python subject's artifact is the driver with the name of a pack, which ends in "exec". */
extern const char crossrig_script[] __attribute__((weak));

int main(void) {
  char byte;
  umask(022);
  /* One byte of input says that the agent has put the packs in the folder. */
  if (crossrig_script && read(STDIN_FILENO, &byte, 1) == 1) unpack(crossrig_script);
  greet();
  serve(stdin);
  return 0;
}
