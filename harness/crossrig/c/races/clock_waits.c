/* Waits that name their clock, on top of the older ones that ThreadSanitizer knows.
 *
 * C++'s `try_lock_for` calls these. The sanitizer would miss the lock, and report what it guards.
 */
#define _GNU_SOURCE
#include <pthread.h>
#include <semaphore.h>
#include <stdint.h>
#include <time.h>

enum { NANOSECONDS = 1000000000 };

/* The same moment by the clock that the older functions use. One that is far off stays so. */
static struct timespec in_real_time(clockid_t clock, const struct timespec *until) {
  struct timespec now, moment;
  if (clock == CLOCK_REALTIME || until->tv_sec > INT64_MAX / 2) return *until;
  clock_gettime(clock, &now);
  clock_gettime(CLOCK_REALTIME, &moment);
  long fraction = NANOSECONDS + moment.tv_nsec + until->tv_nsec - now.tv_nsec;
  moment.tv_sec += until->tv_sec - now.tv_sec - 1 + fraction / NANOSECONDS;
  moment.tv_nsec = fraction % NANOSECONDS;
  return moment;
}

#define WAIT(name, older, Object)                                           \
  int name(Object *object, clockid_t clock, const struct timespec *until) { \
    struct timespec moment = in_real_time(clock, until);                    \
    return older(object, &moment);                                          \
  }

WAIT(pthread_mutex_clocklock, pthread_mutex_timedlock, pthread_mutex_t)
WAIT(pthread_rwlock_clockrdlock, pthread_rwlock_timedrdlock, pthread_rwlock_t)
WAIT(pthread_rwlock_clockwrlock, pthread_rwlock_timedwrlock, pthread_rwlock_t)
WAIT(sem_clockwait, sem_timedwait, sem_t)

#ifdef __GLIBC__
int pthread_clockjoin_np(pthread_t thread, void **result, clockid_t clock,
                         const struct timespec *until) {
  if (!until) return pthread_join(thread, result);
  struct timespec moment = in_real_time(clock, until);
  return pthread_timedjoin_np(thread, result, &moment);
}
#endif
