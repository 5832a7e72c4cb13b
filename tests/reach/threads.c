/* Each function returns its argument. It is free of races, unless FAULT is defined. */
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <threads.h>

#ifdef FAULT
#define UNLESS_FAULT(...)
#define IF_FAULT(...) __VA_ARGS__
#else
#define UNLESS_FAULT(...) __VA_ARGS__
#define IF_FAULT(...)
#endif

static int payload, seen;
static atomic_int ready;
static volatile int raised;

static int in_two_threads(void *(*writer)(void *), void *(*reader)(void *)) {
  pthread_t other;
  payload = seen = raised = 0;
  atomic_store(&ready, 0);
  pthread_create(&other, 0, reader, 0);
  writer(0);
  pthread_join(other, 0);
  return seen;
}

static void wait_relaxed(void) {
  while (!atomic_load_explicit(&ready, memory_order_relaxed)) sched_yield();
}

static void *write_then_fence(void *_) {
  UNLESS_FAULT(payload = 1);
  atomic_thread_fence(memory_order_release);
  IF_FAULT(payload = 1);
  atomic_store_explicit(&ready, 1, memory_order_relaxed);
  return _;
}

static void *fence_then_read(void *_) {
  wait_relaxed();
  atomic_thread_fence(memory_order_acquire);
  seen = payload;
  return _;
}

bool fence_too_early(bool x) { return in_two_threads(write_then_fence, fence_then_read) && x; }

static void *write_and_release(void *_) {
  payload = 1;
  atomic_fetch_add_explicit(&ready, 1, memory_order_release);
  return _;
}

static void *read_after_many_loads(void *_) {
  static atomic_int others[600];
  IF_FAULT(atomic_thread_fence(memory_order_acquire));
  wait_relaxed();
  for (int i = 0; i < 600; i++) atomic_load_explicit(&others[i], memory_order_relaxed);
  UNLESS_FAULT(atomic_thread_fence(memory_order_acquire));
  seen = payload;
  return _;
}

bool reader_lacks_fence(bool x) {
  return in_two_threads(write_and_release, read_after_many_loads) && x;
}

static void *raise_flag(void *_) {
  payload = 1;
  __sync_synchronize();
  raised = 1;
  return _;
}

static void *await_flag(void *_) {
  while (!raised) sched_yield();
  __asm__ volatile("" ::: "memory");
  UNLESS_FAULT(__sync_synchronize());
  seen = payload;
  return _;
}

bool volatile_flag(bool x) { return in_two_threads(raise_flag, await_flag) && x; }

static mtx_t mutex;

static int count_one(void *_) {
  UNLESS_FAULT(mtx_lock(&mutex));
  payload++;
  UNLESS_FAULT(mtx_unlock(&mutex));
  return 7 + !!_;
}

bool c11_threads(bool x) {
  thrd_t other;
  int status;
  mtx_init(&mutex, mtx_plain);
  thrd_create(&other, count_one, 0);
  count_one(0);
  thrd_join(other, &status);
  mtx_destroy(&mutex);
  return status == 7 && x;
}
