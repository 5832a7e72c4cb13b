#define _GNU_SOURCE
#define _FILE_OFFSET_BITS 64
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "driver.h"

static char *reply;
static size_t reply_size, reply_room;

void fail(const char *doing, const char *what) {
  fprintf(stderr, "cannot %s %s: %s\n", doing, what, strerror(errno));
  exit(1);
}

void *allocate(size_t count, size_t size) {
  void *memory = calloc(count + 1, size);
  if (!memory) fail("allocate", "memory");
  return memory;
}

char *read_word(FILE *input) {
  char *word = NULL;
  size_t room = 0;
  if (getdelim(&word, &room, '\0', input) > 0) return word;
  free(word);
  return NULL;
}

char *need_word(FILE *input) {
  char *word = read_word(input);
  if (!word) fail("read", "a whole request");
  return word;
}

long long need_number(FILE *input) {
  char *word = need_word(input);
  long long number = strtoll(word, NULL, 10);
  free(word);
  return number;
}

static char *extend(size_t size) {
  if (reply_size + size > reply_room) {
    reply_room = 2 * reply_size + size;
    reply = realloc(reply, reply_room);
    if (!reply) fail("allocate", "a reply");
  }
  reply_size += size;
  return reply + reply_size - size;
}

void reply_word(const char *word) { memcpy(extend(strlen(word) + 1), word, strlen(word) + 1); }

void reply_number(long long number) {
  char text[24];
  snprintf(text, sizeof text, "%lld", number);
  reply_word(text);
}

/* A file that has shrunk meanwhile is filled up with zeros. */
static void send_bytes(FILE *file, long long left) {
  static char block[1 << 16];
  while (left > 0) {
    size_t size = left < (long long)sizeof block ? (size_t)left : sizeof block;
    size_t got = fread(block, 1, size, file);
    memset(block + got, 0, size - got);
    fwrite(block, 1, size, stdout);
    left -= (long long)size;
  }
}

void send_reply(const char *const *paths, int count) {
  FILE *files[4];
  long long sizes[4];
  unsigned long long length = 8;
  for (int at = 0; at < count; at++) {
    struct stat status;
    int has_bytes = stat(paths[at], &status) == 0 && S_ISREG(status.st_mode) && status.st_size;
    files[at] = has_bytes ? fopen(paths[at], "rb") : NULL;
    sizes[at] = files[at] ? status.st_size : 0;
    reply_number(sizes[at]);
    length += (unsigned long long)sizes[at];
  }
  length += reply_size;
  for (int at = 0; at < 8; at++) putchar((int)(length >> 8 * at & 255));
  if (reply_size) fwrite(reply, 1, reply_size, stdout);
  for (int at = 0; at < count; at++) {
    send_bytes(files[at], sizes[at]);
    if (files[at]) fclose(files[at]);
  }
  if (fflush(stdout)) fail("send", "a reply");
  reply_size = 0;
}
