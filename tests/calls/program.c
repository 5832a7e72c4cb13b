/* A program for `Device.run`. Its first argument says what to do. */
#define _POSIX_C_SOURCE 200809L
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void copy(FILE *from, FILE *to) {
  char block[4096];
  for (size_t got; (got = fread(block, 1, sizeof block, from)) > 0;) fwrite(block, 1, got, to);
}

int main(int argc, char **argv) {
  const char *what = argc > 1 ? argv[1] : "";
  setvbuf(stdout, NULL, _IONBF, 0);
  if (!strcmp(what, "args")) {
    for (int i = 2; i < argc; i++) printf("[%s]", argv[i]);
  }
  if (!strcmp(what, "env")) fputs(getenv(argv[2]) ? getenv(argv[2]) : "unset", stderr);
  if (!strcmp(what, "cat")) copy(stdin, stdout);
  for (char line[4096]; !strcmp(what, "lines") && fgets(line, sizeof line, stdin);) {
    fputs(line, stdout);
  }
  if (!strcmp(what, "copy")) copy(fopen(argv[2], "rb"), fopen(argv[3], "wb"));
  if (!strcmp(what, "exit")) return atoi(argv[2]);
  if (!strcmp(what, "bus")) raise(SIGBUS);
  if (!strcmp(what, "hang") || !strcmp(what, "spew")) printf("%d\n", (int)getpid());
  while (!strcmp(what, "hang")) pause();
  while (!strcmp(what, "spew")) printf("%01000d\n", 0);
  return 0;
}
