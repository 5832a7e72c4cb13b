/* Tells ThreadSanitizer how GCC's OpenMP library orders its threads.
 *
 * libgomp waits on futexes, which the sanitizer cannot see, so it would report every correct
 * parallel loop. These functions stand before the library's own, and add a release and an acquire
 * wherever OpenMP promises an order. reach/threads.py names the constructs that are missing here.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdbool.h>
#include <stddef.h>
#include <string.h>

#include "races.h"

typedef void (*Body)(void *);

/* Each char is only an address to release and acquire. */
typedef struct {
  Body body;
  void *data;
  char start, end, barriers[2], ordered, copied, finished_tasks;
} Team;

typedef struct {
  Team *team;
  unsigned barriers_passed;
} Member;

static Team outside_any_region;
static __thread Member self = {&outside_any_region, 0};
static int running_teams, had_two_teams;

static void count_teams(int change) {
  if (__atomic_add_fetch(&running_teams, change, __ATOMIC_RELAXED) > 1) {
    __atomic_store_n(&had_two_teams, 1, __ATOMIC_RELAXED);
  }
}

int crossrig_is_in_the_only_team(void) {
  return self.team != &outside_any_region && !__atomic_load_n(&had_two_teams, __ATOMIC_RELAXED);
}

/* The linker may have dropped the library, since this file defines all that was asked of it. */
static void *find(const char *name) {
  void *found = dlsym(RTLD_NEXT, name);
  return found ? found : dlsym(dlopen("libgomp.so.1", RTLD_NOW), name);
}

#define REAL(name)                        \
  static __typeof__(name) *volatile real; \
  if (!real) real = (__typeof__(name) *)find(#name)

extern int omp_get_max_threads(void) __attribute__((weak));
extern void omp_set_num_threads(int count) __attribute__((weak));

/* A team of one has no races, as on one core or with OMP_NUM_THREADS=1. */
__attribute__((constructor)) static void ask_for_two_threads(void) {
  if (omp_get_max_threads && omp_get_max_threads() < 2) omp_set_num_threads(2);
}

static void run_member(void *team) {
  Member outer = self;
  self = (Member){team, 0};
  __tsan_acquire(&self.team->start);
  self.team->body(self.team->data);
  __tsan_release(&self.team->end);
  self = outer;
}

#define UNPACK(...) __VA_ARGS__
#define REGION(name, parameters, arguments)                             \
  void name(Body body, void *data, UNPACK parameters, unsigned flags) { \
    REAL(name);                                                         \
    Team team = {.body = body, .data = data};                           \
    count_teams(1);                                                     \
    __tsan_release(&team.start);                                        \
    real(run_member, &team, UNPACK arguments, flags);                   \
    count_teams(-1);                                                    \
    __tsan_acquire(&team.end);                                          \
    __tsan_acquire(&team.finished_tasks);                               \
  }
#define LOOP(schedule)                                                                           \
  REGION(GOMP_parallel_loop_##schedule, (unsigned n, long from, long to, long step, long chunk), \
         (n, from, to, step, chunk))
#define RUNTIME_LOOP(schedule)                                                       \
  REGION(GOMP_parallel_loop_##schedule, (unsigned n, long from, long to, long step), \
         (n, from, to, step))

REGION(GOMP_parallel, (unsigned n), (n))
REGION(GOMP_parallel_sections, (unsigned n, unsigned sections), (n, sections))
LOOP(static)
LOOP(dynamic)
LOOP(guided)
LOOP(nonmonotonic_dynamic)
LOOP(nonmonotonic_guided)
RUNTIME_LOOP(runtime)
RUNTIME_LOOP(nonmonotonic_runtime)
RUNTIME_LOOP(maybe_nonmonotonic_runtime)

/* Two addresses take turns, since a quick thread may reach the next barrier before a slow one has
 * left this. */
#define BARRIER(name)                                                 \
  void name(void) {                                                   \
    REAL(name);                                                       \
    char *barrier = &self.team->barriers[self.barriers_passed++ % 2]; \
    __tsan_release(barrier);                                          \
    real();                                                           \
    __tsan_acquire(barrier);                                          \
    __tsan_acquire(&self.team->finished_tasks);                       \
  }

BARRIER(GOMP_barrier)
BARRIER(GOMP_loop_end)
BARRIER(GOMP_sections_end)

#define ACQUIRES(name, parameters, arguments, address) \
  void name parameters {                               \
    REAL(name);                                        \
    real arguments;                                    \
    __tsan_acquire(address);                           \
  }
#define RELEASES(name, parameters, arguments, address) \
  void name parameters {                               \
    REAL(name);                                        \
    __tsan_release(address);                           \
    real arguments;                                    \
  }
#define LOCK(take, give, parameters, arguments, address) \
  ACQUIRES(take, parameters, arguments, address)         \
  RELEASES(give, parameters, arguments, address)
#define TRIES(name)                  \
  int name(void *lock) {             \
    REAL(name);                      \
    int taken = real(lock);          \
    if (taken) __tsan_acquire(lock); \
    return taken;                    \
  }

static char critical, atomic;

LOCK(GOMP_critical_start, GOMP_critical_end, (void), (), &critical)
LOCK(GOMP_critical_name_start, GOMP_critical_name_end, (void *name), (name), name)
LOCK(GOMP_atomic_start, GOMP_atomic_end, (void), (), &atomic)
LOCK(GOMP_ordered_start, GOMP_ordered_end, (void), (), &self.team->ordered)
LOCK(omp_set_lock, omp_unset_lock, (void *lock), (lock), lock)
LOCK(omp_set_nest_lock, omp_unset_nest_lock, (void *lock), (lock), lock)
TRIES(omp_test_lock)
TRIES(omp_test_nest_lock)
RELEASES(GOMP_single_copy_end, (void *data), (data), &self.team->copied)

void *GOMP_single_copy_start(void) {
  REAL(GOMP_single_copy_start);
  void *data = real();
  if (data) __tsan_acquire(&self.team->copied);
  return data;
}

/* A wait for some tasks counts as one for all of the team's that have finished by then. */
ACQUIRES(GOMP_taskwait, (void), (), &self.team->finished_tasks)
ACQUIRES(GOMP_taskwait_depend, (void *depend), (depend), &self.team->finished_tasks)
ACQUIRES(GOMP_taskgroup_end, (void), (), &self.team->finished_tasks)

enum { DEPENDS = 1 << 3, DETACHES = 1 << 13 };

/* libgomp copies this for each task, with the task's own data `offset` bytes after it. */
typedef struct {
  Team *team;
  Body body;
  void *data;
  void (*copy)(void *, void *);
  long size, offset;
  bool has_dependences;
} Task;

static void copy_task(void *to, void *from) {
  Task *task = to;
  *task = *(Task *)from;
  char *data = (char *)to + task->offset;
  if (task->copy) {
    task->copy(data, task->data);
  } else if (task->size) {
    memcpy(data, task->data, (size_t)task->size);
  }
  __tsan_release(task);
}

static void run_task(void *copy) {
  Task *task = copy;
  Team *outer = self.team;
  self.team = task->team;
  __tsan_acquire(task);
  if (task->has_dependences) __tsan_acquire(&task->team->finished_tasks);
  task->body((char *)copy + task->offset);
  __tsan_release(&task->team->finished_tasks);
  self.team = outer;
}

void GOMP_task(Body body, void *data, void (*copy)(void *, void *), long size, long alignment,
               bool may_defer, unsigned flags, void **depend, int priority, void *detach) {
  REAL(GOMP_task);
  if (flags & DETACHES) { /* libgomp then writes into the task's own data. */
    real(body, data, copy, size, alignment, may_defer, flags, depend, priority, detach);
    return;
  }
  if (alignment < (long)sizeof(void *)) alignment = sizeof(void *);
  long offset = ((long)sizeof(Task) + alignment - 1) / alignment * alignment;
  Task task = {self.team, body, data, copy, size, offset, flags & DEPENDS};
  real(run_task, &task, copy_task, offset + size, alignment, may_defer, flags, depend, priority,
       detach);
}
