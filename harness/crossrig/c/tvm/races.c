#include "races.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "../runner/crash.h"

/* Each watched task costs a pass over the tensors, and a serial loop may launch thousands. */
enum { LOOPS_WATCHED = 16 };

typedef struct watched {
  struct watched *next;
  uint8_t *copy;
  const void *original;
  size_t size;
  uint8_t *before, *changed; /* Before the running task; by an earlier task of its loop. */
} watched;

static watched *tensors;
static int loops;
static bool is_rerun;

bool crossrig_races_watch(void *copy, const void *original, size_t size) {
  watched *added = size < SIZE_MAX / 4 ? malloc(sizeof *added + 2 * size) : NULL;
  if (!added) return false;
  uint8_t *room = (uint8_t *)(added + 1);
  *added = (watched){tensors, copy, original, size, room, room + size};
  tensors = added;
  return true;
}

static void nowhere(char *text, size_t room) { (void)text, (void)room; }

/* The race is over by the time that it is seen, so the stack would only name this file. */
static void stop(const char *what) {
  crossrig_locate_crash = nowhere;
  crossrig_trap_undefined(what, NULL);
}

static bool is_watching(void) { return !is_rerun && loops <= LOOPS_WATCHED; }

void crossrig_races_begin_loop(void) {
  if (tensors && is_watching()) loops++;
  for (watched *w = tensors; w && is_watching(); w = w->next) {
    memcpy(w->before, w->copy, w->size);
    memset(w->changed, 0, w->size);
  }
}

void crossrig_races_end_task(void) {
  for (watched *w = tensors; w && is_watching(); w = w->next) {
    if (!memcmp(w->before, w->copy, w->size)) continue;
    for (size_t at = 0; at < w->size; at++) {
      if (w->before[at] == w->copy[at]) continue;
      if (w->changed[at]) stop("data race\ttwo tasks write one element\ta parallel loop");
      w->before[at] = w->copy[at];
      w->changed[at] = 1;
    }
  }
}

bool crossrig_races_run_forward(void) { return is_rerun; }

bool crossrig_races_prepare_rerun(void) {
  is_rerun = loops > 0;
  for (watched *w = tensors; w && is_rerun; w = w->next) {
    memcpy(w->before, w->copy, w->size);
    memcpy(w->copy, w->original, w->size);
  }
  return is_rerun;
}

void crossrig_races_compare(void) {
  for (const watched *w = tensors; w; w = w->next) {
    if (!memcmp(w->before, w->copy, w->size)) continue;
    stop("data race\tthe order of its tasks changes the answer\ta parallel loop");
  }
}

void crossrig_races_forget(void) {
  while (tensors) {
    watched *next = tensors->next;
    free(tensors);
    tensors = next;
  }
  loops = 0;
  is_rerun = false;
}
