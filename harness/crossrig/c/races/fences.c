/* Makes ThreadSanitizer follow fences, which by itself it ignores.
 *
 * In C11, a relaxed store after a release fence publishes what the thread did before the fence, and
 * a relaxed load before an acquire fence takes effect at the fence. So a thread needs two more
 * clocks, and the sanitizer's fibers provide them. One stands still at the thread's last release
 * fence, and makes a release for each later store. The other collects what the thread's loads
 * would have acquired, until its next acquire fence.
 *
 * Code from before C11 has a volatile flag where the relaxed atomic would be. The first volatile
 * write after a release fence is therefore taken for such a store. Every other volatile access is
 * checked as a plain one is.
 *
 * The linker's --wrap sends the compiler's calls here. */
#include <pthread.h>
#include <stdint.h>

#include "races.h"

void *__tsan_get_current_fiber(void);
void *__tsan_create_fiber(unsigned flags);
void __tsan_destroy_fiber(void *fiber);
void __tsan_switch_to_fiber(void *fiber, unsigned flags);
void __real___tsan_atomic_thread_fence(int order);

enum { WITH_SYNC = 0, WITHOUT_SYNC = 1, MOST_LOADS = 256, STAND_INS = 1 << 14 };

typedef struct {
  void *at_release_fence, *acquiring; /* The two fibers, each made when it is first needed. */
  void *loads[MOST_LOADS];            /* Their addresses, since `acquiring` last took them. */
  int load_count;
  int flag_is_next;
  void *last_volatile_read; /* Since the last fence. */
} Thread;

static __thread Thread self;
static pthread_key_t at_thread_exit;
__thread int crossrig_in_volatile_access;

static void destroy_fibers(void *unused) {
  (void)unused;
  if (self.at_release_fence) __tsan_destroy_fiber(self.at_release_fence);
  if (self.acquiring) __tsan_destroy_fiber(self.acquiring);
  self.at_release_fence = self.acquiring = NULL;
}

__attribute__((constructor(101))) static void create_key(void) {
  pthread_key_create(&at_thread_exit, destroy_fibers);
}

/* Returns the fiber to go back to. */
static void *enter(void **fiber, unsigned flags) {
  void *own = __tsan_get_current_fiber();
  if (!*fiber) {
    *fiber = __tsan_create_fiber(0);
    pthread_setspecific(at_thread_exit, &self);
  }
  __tsan_switch_to_fiber(*fiber, flags);
  return own;
}

/* The upper bits of an order are GCC's hints. */
static int acquires(int order) {
  return (order & 7) != __ATOMIC_RELAXED && (order & 7) != __ATOMIC_RELEASE;
}

static int releases(int order) { return (order & 7) >= __ATOMIC_RELEASE; }

static void acquire_loads(void) {
  while (self.load_count) __tsan_acquire(self.loads[--self.load_count]);
}

static void before_load(const volatile void *address, int order) {
  if (acquires(order)) return;
  if (self.load_count && self.loads[self.load_count - 1] == address) return;
  if (self.load_count == MOST_LOADS) {
    void *own = enter(&self.acquiring, WITHOUT_SYNC);
    acquire_loads();
    __tsan_switch_to_fiber(own, WITHOUT_SYNC);
  }
  self.loads[self.load_count++] = (void *)address;
}

static void before_store(volatile void *address, int order) {
  if (releases(order) || !self.at_release_fence) return;
  void *own = enter(&self.at_release_fence, WITHOUT_SYNC);
  __tsan_release((void *)address);
  __tsan_switch_to_fiber(own, WITHOUT_SYNC);
}

void __wrap___tsan_atomic_thread_fence(int order) {
  __real___tsan_atomic_thread_fence(order);
  if (acquires(order)) {
    acquire_loads();
    if (self.acquiring) __tsan_switch_to_fiber(enter(&self.acquiring, WITHOUT_SYNC), WITH_SYNC);
  }
  if (releases(order)) {
    __tsan_switch_to_fiber(enter(&self.at_release_fence, WITH_SYNC), WITHOUT_SYNC);
    self.flag_is_next = 1;
  }
  self.last_volatile_read = NULL;
}

/* Each wrapper ends in a tail call, so that a report names the subject's line. */
#define WRAPPER(Result, name, parameters)       \
  Result __real___tsan_atomic##name parameters; \
  Result __wrap___tsan_atomic##name parameters

#define UPDATE(T, name)                                     \
  WRAPPER(T, name, (volatile T * at, T value, int order)) { \
    before_load(at, order);                                 \
    before_store(at, order);                                \
    return __real___tsan_atomic##name(at, value, order);    \
  }

#define EXCHANGE_IF(Result, T, Expected, name)                                                  \
  WRAPPER(Result, name, (volatile T * at, Expected expected, T value, int order, int if_not)) { \
    before_load(at, if_not);                                                                    \
    before_store(at, order);                                                                    \
    return __real___tsan_atomic##name(at, expected, value, order, if_not);                      \
  }

#define ATOMICS(T, bits)                                               \
  WRAPPER(T, bits##_load, (const volatile T *at, int order)) {         \
    before_load(at, order);                                            \
    return __real___tsan_atomic##bits##_load(at, order);               \
  }                                                                    \
  WRAPPER(void, bits##_store, (volatile T * at, T value, int order)) { \
    before_store(at, order);                                           \
    __real___tsan_atomic##bits##_store(at, value, order);              \
  }                                                                    \
  UPDATE(T, bits##_exchange)                                           \
  UPDATE(T, bits##_fetch_add)                                          \
  UPDATE(T, bits##_fetch_sub)                                          \
  UPDATE(T, bits##_fetch_and)                                          \
  UPDATE(T, bits##_fetch_or)                                           \
  UPDATE(T, bits##_fetch_xor)                                          \
  UPDATE(T, bits##_fetch_nand)                                         \
  EXCHANGE_IF(int, T, T *, bits##_compare_exchange_strong)             \
  EXCHANGE_IF(int, T, T *, bits##_compare_exchange_weak)               \
  EXCHANGE_IF(T, T, T, bits##_compare_exchange_val)

ATOMICS(uint8_t, 8)
ATOMICS(uint16_t, 16)
ATOMICS(uint32_t, 32)
ATOMICS(uint64_t, 64)
#ifdef __SIZEOF_INT128__
ATOMICS(__uint128_t, 128)
#endif

static void volatile_read(void *address, size_t size, void *caller) {
  before_load(address, __ATOMIC_RELAXED);
  self.last_volatile_read = address;
  crossrig_in_volatile_access = 1;
  crossrig_check_access(READ, address, size, caller);
  crossrig_in_volatile_access = 0;
}

/* Others may read a flag at any time, but two threads that both do `flag++` lose updates. So such a
 * write is checked at another address, which nobody reads. */
static void *stand_in_for(void *flag) {
  static uint64_t stand_ins[STAND_INS];
  return &stand_ins[(uintptr_t)flag % (STAND_INS - 3)];
}

static void volatile_write(void *address, size_t size, void *caller) {
  before_store(address, __ATOMIC_RELAXED);
  crossrig_in_volatile_access = 1;
  if (!self.flag_is_next) {
    crossrig_check_access(WRITE, address, size, caller);
  } else if (self.last_volatile_read == address) {
    crossrig_check_access(WRITE, stand_in_for(address), 1, caller);
  }
  crossrig_in_volatile_access = self.flag_is_next = 0;
}

#define ACCESS(prefix, access, size)                               \
  void __tsan_##prefix##volatile_##access##size(void *address) {   \
    volatile_##access(address, size, __builtin_return_address(0)); \
  }

#define VOLATILES(size)          \
  ACCESS(, read, size)           \
  ACCESS(, write, size)          \
  ACCESS(unaligned_, read, size) \
  ACCESS(unaligned_, write, size)

VOLATILES(1)
VOLATILES(2)
VOLATILES(4)
VOLATILES(8)
VOLATILES(16)
