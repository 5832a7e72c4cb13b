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

static void reply_bytes(FILE *file, size_t size) {
  char *place = extend(size);
  size_t got = fread(place, 1, size, file);
  memset(place + got, 0, size - got);
}

void reply_file(const char *path, long long limit) {
  static const char cut[] = "\n[crossrig: the middle of this output was dropped]\n";
  struct stat status;
  FILE *file = stat(path, &status) == 0 && S_ISREG(status.st_mode) ? fopen(path, "rb") : NULL;
  if (!file) {
    reply_number(-1);
    return;
  }
  if (status.st_size <= limit) {
    reply_number(status.st_size);
    reply_bytes(file, (size_t)status.st_size);
  } else {
    size_t half = (size_t)(limit / 2);
    reply_number((long long)(2 * half + strlen(cut)));
    reply_bytes(file, half);
    memcpy(extend(strlen(cut)), cut, strlen(cut));
    fseeko(file, status.st_size - (off_t)half, SEEK_SET);
    reply_bytes(file, half);
  }
  fclose(file);
}

void send_reply(void) {
  unsigned long long length = reply_size + 8ULL;
  for (int at = 0; at < 8; at++) putchar((int)(length >> 8 * at & 255));
  if (reply_size) fwrite(reply, 1, reply_size, stdout);
  if (fflush(stdout)) fail("send", "a reply");
  reply_size = 0;
}
