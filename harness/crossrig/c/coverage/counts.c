/* Brings the compiler's coverage counts back through the runner's own pipe, from any device.
 *
 * The counts are written to files, as ever, and the files are sent as text: when the host asks, and
 * at the end of a crash's report. They add up over a runner's life, so the host keeps only the
 * latest from each runner. reach/gcov.py reads the text. */
#define _GNU_SOURCE
#define _FILE_OFFSET_BITS 64 /* Or readdir fails on 32-bit targets. */
#include <dirent.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "crossrig.h"
#include "reply.h"

void __gcov_dump(void);
void __gcov_reset(void);
void __real_crossrig_reply_text(crossrig_frame kind, const char *text);
void __wrap_crossrig_reply_text(crossrig_frame kind, const char *text);

enum { LONGEST_PATH = 4096, CRASH_SECONDS = 20 };

static char folder[LONGEST_PATH];

__attribute__((constructor(102))) static void choose_folder(void) {
  if (!getcwd(folder, sizeof folder - 32)) strcpy(folder, ".");
  strcat(folder, "/crossrig-counts");
  setenv("GCOV_PREFIX", folder, 1);
  unsetenv("GCOV_PREFIX_STRIP");
}

static void put_hex(FILE *text, const char *bytes, size_t size) {
  static const char DIGITS[] = "0123456789abcdef";
  for (size_t i = 0; i < size; i++) {
    putc_unlocked(DIGITS[(unsigned char)bytes[i] >> 4], text);
    putc_unlocked(DIGITS[bytes[i] & 15], text);
  }
}

static void put_file(FILE *text, const char *path) {
  static char block[4096];
  FILE *file = fopen(path, "rb");
  if (!file) return;
  const char *name = path + strlen(folder);
  fputs("\ncounts ", text);
  put_hex(text, name, strlen(name));
  putc(' ', text);
  for (size_t size; (size = fread(block, 1, sizeof block, file)) > 0;) put_hex(text, block, size);
  fclose(file);
}

/* `path` has room for LONGEST_PATH bytes, and is as it was afterwards. */
static void put_tree(FILE *text, char *path) {
  DIR *listing = opendir(path);
  if (!listing) {
    put_file(text, path);
    return;
  }
  size_t length = strlen(path);
  for (struct dirent *entry; (entry = readdir(listing));) {
    if (!strcmp(entry->d_name, ".") || !strcmp(entry->d_name, "..")) continue;
    snprintf(path + length, LONGEST_PATH - length, "/%s", entry->d_name);
    put_tree(text, path);
  }
  path[length] = 0;
  closedir(listing);
}

/* `start`, and then the counts. NULL if there is no memory for them. */
static char *with_counts(const char *start) {
  static char path[LONGEST_PATH];
  static unsigned long sequence;
  char *whole = NULL;
  size_t size;
  FILE *text = open_memstream(&whole, &size);
  if (!text) return NULL;
  __gcov_dump();
  __gcov_reset();
  fprintf(text, "%s\ncounted-by ", start);
  put_hex(text, folder, strlen(folder));
  fprintf(text, " %lu", ++sequence);
  put_tree(text, strcpy(path, folder));
  return fclose(text) ? NULL : whole;
}

static crossrig_status counts(crossrig_call *call, const crossrig_tensor *inputs, int32_t count) {
  (void)inputs, (void)count;
  char *text = with_counts("");
  int64_t size = text ? (int64_t)strlen(text) : 0;
  void *output = crossrig_output(call, NULL, (crossrig_dtype){CROSSRIG_UINT, 8, 1}, &size, 1);
  if (text && output) memcpy(output, text, (size_t)size);
  free(text);
  return size && output ? CROSSRIG_OK : crossrig_error(call, "no memory for the counts");
}
CROSSRIG_EXPORT("crossrig.counts", counts)

/* The linker sends the runner's calls of crossrig_reply_text here. */
void __wrap_crossrig_reply_text(crossrig_frame kind, const char *text) {
  const char *longer = NULL;
  if (kind == CROSSRIG_FRAME_CRASH) {
    /* The crash may have damaged the heap. Then the runner dies with its counts untold. */
    signal(SIGSEGV, SIG_DFL);
    signal(SIGABRT, SIG_DFL);
    signal(SIGALRM, SIG_DFL);
    alarm(CRASH_SECONDS);
    longer = with_counts(text);
  }
  __real_crossrig_reply_text(kind, longer ? longer : text);
}
