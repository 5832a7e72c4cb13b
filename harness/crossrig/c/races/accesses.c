/* Lets one thread at a time check an access to the same memory.
 *
 * To check an access, the sanitizer reads its records of that word and then adds one, with no lock.
 * Two threads that do so at once see nothing of each other, and their race goes unreported. A page
 * fault between the two steps makes that likely. The sanitizer cannot see the locks here, so they
 * order nothing in its eyes and hide no race.
 *
 * The linker's --wrap sends the compiler's calls here. */
#define _GNU_SOURCE
#include <errno.h>
#include <pthread.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "races.h"

enum { BYTES_A_LOCK = 256, LOCKS = 1021, CACHE_LINE = 64, WORD = 8 };
enum { SPINS = 1000, NAPS = 10000, NAP_NANOSECONDS = 50000 };

typedef struct {
  char is_held;
} __attribute__((aligned(CACHE_LINE))) Lock;

/* Not static, so that a program and its shared libraries have one set between them. */
Lock crossrig_access_locks[LOCKS];

static int try_to_take(Lock *lock) {
  return !__atomic_load_n(&lock->is_held, __ATOMIC_RELAXED) &&
         !__atomic_exchange_n(&lock->is_held, 1, __ATOMIC_ACQUIRE);
}

/* It gives up after about a second. A signal's handler may have left a check by longjmp. */
__attribute__((noinline)) static void wait_for(Lock *lock) {
  int error = errno;
  for (int tries = 0; tries < SPINS + NAPS && !try_to_take(lock); tries++) {
    if (tries >= SPINS) syscall(SYS_nanosleep, &(struct timespec){0, NAP_NANOSECONDS}, NULL);
  }
  errno = error;
}

static Lock *take_lock_of(const void *address) {
  Lock *lock = &crossrig_access_locks[(uint32_t)((uintptr_t)address / BYTES_A_LOCK) % LOCKS];
  if (!try_to_take(lock)) wait_for(lock);
  return lock;
}

static void give_back(Lock *lock) { __atomic_store_n(&lock->is_held, 0, __ATOMIC_RELEASE); }

/* The threads that held them do not exist in the child of a fork. */
static void give_all_back(void) {
  for (Lock *lock = crossrig_access_locks; lock < crossrig_access_locks + LOCKS; lock++) {
    if (lock->is_held) give_back(lock);
  }
}

__attribute__((constructor(101))) static void prepare_for_forks(void) {
  pthread_atfork(NULL, NULL, give_all_back);
}

/* The sanitizer's checks of a plain access, by its size. A report names the caller's line. */
typedef void Check(void *address, void *caller);
Check __tsan_read1_pc, __tsan_read2_pc, __tsan_read4_pc, __tsan_read8_pc;
Check __tsan_write1_pc, __tsan_write2_pc, __tsan_write4_pc, __tsan_write8_pc;
static Check *const checks[][WORD + 1] = {[READ] = {[1] = __tsan_read1_pc,
                                                    [2] = __tsan_read2_pc,
                                                    [4] = __tsan_read4_pc,
                                                    [8] = __tsan_read8_pc},
                                          [WRITE] = {[1] = __tsan_write1_pc,
                                                     [2] = __tsan_write2_pc,
                                                     [4] = __tsan_write4_pc,
                                                     [8] = __tsan_write8_pc}};

static inline void check_within_a_word(Access access, void *address, size_t size, void *caller) {
  Lock *lock = take_lock_of(address);
  checks[access][size](address, caller);
  give_back(lock);
}

void crossrig_check_access(Access access, void *address, size_t size, void *caller) {
  for (char *at = address, *end = at + size; at < end; at += size) {
    size = WORD;
    while (at + size > end || (uintptr_t)at % WORD + size > WORD) size /= 2;
    check_within_a_word(access, at, size, caller);
  }
}

#define HOOK(name, check, access, size)                        \
  void __wrap___tsan_##name##size(void *address) {             \
    check(access, address, size, __builtin_return_address(0)); \
  }
#define HOOKS(prefix, check, size)      \
  HOOK(prefix##read, check, READ, size) \
  HOOK(prefix##write, check, WRITE, size)

HOOKS(, check_within_a_word, 1)
HOOKS(, check_within_a_word, 2)
HOOKS(, check_within_a_word, 4)
HOOKS(, check_within_a_word, 8)
HOOKS(, crossrig_check_access, 16)
HOOKS(unaligned_, crossrig_check_access, 2)
HOOKS(unaligned_, crossrig_check_access, 4)
HOOKS(unaligned_, crossrig_check_access, 8)
HOOKS(unaligned_, crossrig_check_access, 16)

typedef void RangeCheck(void *address, size_t size, void *caller);
RangeCheck __tsan_read_range_pc, __tsan_write_range_pc;

static void check_range(RangeCheck *check, const void *address, size_t size, void *caller) {
  for (char *at = (char *)address; size;) {
    size_t piece = BYTES_A_LOCK - (uintptr_t)at % BYTES_A_LOCK;
    if (piece > size) piece = size;
    Lock *lock = take_lock_of(at);
    check(at, piece, caller);
    give_back(lock);
    at += piece;
    size -= piece;
  }
}

void __wrap___tsan_read_range(void *address, size_t size) {
  check_range(__tsan_read_range_pc, address, size, __builtin_return_address(0));
}

void __wrap___tsan_write_range(void *address, size_t size) {
  check_range(__tsan_write_range_pc, address, size, __builtin_return_address(0));
}

/* Compilers copy and clear structs with these. The sanitizer's own then check the same bytes again.
 * Code that was built without it may call them in a thread that it has never seen. */
#define COPY(name)                                                                \
  void *__real_##name(void *to, const void *from, size_t size);                   \
  void *__wrap_##name(void *to, const void *from, size_t size) {                  \
    if (crossrig_is_instrumented_thread()) {                                      \
      check_range(__tsan_read_range_pc, from, size, __builtin_return_address(0)); \
      check_range(__tsan_write_range_pc, to, size, __builtin_return_address(0));  \
    }                                                                             \
    return __real_##name(to, from, size);                                         \
  }

COPY(memcpy)
COPY(memmove)

void *__real_memset(void *to, int byte, size_t size);

void *__wrap_memset(void *to, int byte, size_t size) {
  if (crossrig_is_instrumented_thread()) {
    check_range(__tsan_write_range_pc, to, size, __builtin_return_address(0));
  }
  return __real_memset(to, byte, size);
}
