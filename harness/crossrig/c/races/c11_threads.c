/* C11's threads, on top of the POSIX functions that ThreadSanitizer knows.
 *
 * glibc's own call those by inner names. The sanitizer then misses each lock, and crashes in a
 * thread whose start it did not see. glibc lays out both sets of types alike. */
#define _GNU_SOURCE
#include <errno.h>
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>

#if defined(__GLIBC__) && __has_include(<threads.h>)
#include <threads.h>

/* This file's own use must not count as the program's: see library/starter.c. */
__typeof__(pthread_create) __real_pthread_create;

static int result_of(int error) {
  switch (error) {
    case 0:
      return thrd_success;
    case EBUSY:
      return thrd_busy;
    case ENOMEM:
      return thrd_nomem;
    case ETIMEDOUT:
      return thrd_timedout;
    default:
      return thrd_error;
  }
}

typedef struct {
  thrd_start_t function;
  void *argument;
} Start;

static void *run(void *allocated) {
  Start start = *(Start *)allocated;
  free(allocated);
  return (void *)(intptr_t)start.function(start.argument);
}

int thrd_create(thrd_t *thread, thrd_start_t function, void *argument) {
  Start *start = malloc(sizeof *start);
  if (!start) return thrd_nomem;
  *start = (Start){function, argument};
  int error = __real_pthread_create(thread, NULL, run, start);
  if (error) free(start);
  return result_of(error);
}

int thrd_join(thrd_t thread, int *status) {
  void *returned;
  int error = pthread_join(thread, &returned);
  if (!error && status) *status = (int)(intptr_t)returned;
  return result_of(error);
}

int thrd_detach(thrd_t thread) { return result_of(pthread_detach(thread)); }
void thrd_exit(int status) { pthread_exit((void *)(intptr_t)status); }
void call_once(once_flag *flag, void (*function)(void)) { pthread_once((void *)flag, function); }

int mtx_init(mtx_t *mutex, int type) {
  pthread_mutexattr_t attributes;
  pthread_mutexattr_init(&attributes);
  if (type & mtx_recursive) pthread_mutexattr_settype(&attributes, PTHREAD_MUTEX_RECURSIVE);
  return result_of(pthread_mutex_init((void *)mutex, &attributes));
}

int mtx_lock(mtx_t *mutex) { return result_of(pthread_mutex_lock((void *)mutex)); }
int mtx_trylock(mtx_t *mutex) { return result_of(pthread_mutex_trylock((void *)mutex)); }
int mtx_unlock(mtx_t *mutex) { return result_of(pthread_mutex_unlock((void *)mutex)); }
void mtx_destroy(mtx_t *mutex) { pthread_mutex_destroy((void *)mutex); }

int mtx_timedlock(mtx_t *mutex, const struct timespec *until) {
  return result_of(pthread_mutex_timedlock((void *)mutex, until));
}

int cnd_wait(cnd_t *condition, mtx_t *mutex) {
  return result_of(pthread_cond_wait((void *)condition, (void *)mutex));
}

int cnd_timedwait(cnd_t *condition, mtx_t *mutex, const struct timespec *until) {
  return result_of(pthread_cond_timedwait((void *)condition, (void *)mutex, until));
}
#endif
