/* Does what its first argument says, for the tests that every transport must pass. */
#define _POSIX_C_SOURCE 200809L
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static void put_field(const char *text) { fwrite(text, 1, strlen(text) + 1, stdout); }

static void copy(FILE *from, FILE *to) {
  char buffer[4096];
  size_t size;
  while ((size = fread(buffer, 1, sizeof buffer, from)) > 0) fwrite(buffer, 1, size, to);
}

static void hang(void) {
  for (;;) pause();
}

/* Leaves a child in its process group and a daemon outside it, and says when both are there. */
static void spawn(void) {
  int ready[2];
  char byte;
  if (pipe(ready)) exit(1);
  signal(SIGTERM, SIG_IGN);
  signal(SIGHUP, SIG_IGN);
  for (int daemon = 0; daemon < 2; daemon++) {
    if (fork() == 0) {
      if (daemon) setsid();
      if (write(ready[1], "", 1) == 1) hang();
    }
    if (read(ready[0], &byte, 1) != 1) exit(1);
  }
  puts("ready");
  fflush(stdout);
}

/* Nests folders, each with a link, and takes away the permissions of every tenth. */
static int nest(int depth, const char *name) {
  for (int i = 0; i < depth; i++) {
    if (mkdir(name, 0700) || chdir(name) || symlink("/proc", "door")) return 1;
    if (i % 10 == 9 && chmod("..", 0)) return 1;
  }
  return 0;
}

int main(int argc, char **argv) {
  const char *mode = argv[1];
  if (!strcmp(mode, "args")) {
    for (int i = 2; i < argc; i++) put_field(argv[i]);
  } else if (!strcmp(mode, "env")) {
    for (int i = 2; i < argc; i++) put_field(getenv(argv[i]) ? getenv(argv[i]) : "(unset)");
  } else if (!strcmp(mode, "cat")) {
    FILE *from = argc > 2 ? fopen(argv[2], "rb") : stdin;
    if (!from) return 1;
    copy(from, stdout);
  } else if (!strcmp(mode, "lines")) {
    for (int c; (c = getchar()) != EOF; fflush(stdout)) putchar(c);
  } else if (!strcmp(mode, "bytes")) {
    for (int i = 0; i < 256; i++) putchar(i), fputc(255 - i, stderr);
  } else if (!strcmp(mode, "save")) {
    FILE *to = fopen(argv[2], "wb");
    if (!to) return 1;
    copy(stdin, to);
    return fclose(to);
  } else if (!strcmp(mode, "traps")) {
    return symlink("/proc/version", "outside") || symlink("/proc", "door") ||
           symlink("loop", "loop") || mkfifo("fifo", 0600) || mkdir("locked", 0700) ||
           mkdir("empty", 0700) || mkdir("locked/inner", 0700) || chmod("locked", 0);
  } else if (!strcmp(mode, "nest")) {
    return nest(atoi(argv[2]), argv[3]);
  } else if (!strcmp(mode, "exit")) {
    return atoi(argv[2]);
  } else if (!strcmp(mode, "abort")) {
    abort();
  } else if (!strcmp(mode, "segv")) {
    raise(SIGSEGV);
  } else if (!strcmp(mode, "spawn")) {
    spawn();
    if (!strcmp(argv[2], "hang")) hang();
  } else {
    return 2;
  }
  return 0;
}
