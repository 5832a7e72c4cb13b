/* Has one race, of two writes that ThreadSanitizer checks at the same instant. The argument chooses
 * the kind of write.
 *
 * The page with the sanitizer's records of that memory is made read-only. So each thread faults
 * after it has looked for the other's record and before it adds its own, and waits there. */
#define _GNU_SOURCE
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define UNSEEN __attribute__((no_sanitize("thread"), noinline))

/* glibc's own, which the sanitizer does not intercept. */
__typeof__(sigaction) __sigaction;

typedef struct {
  char bytes[40];
} Record;

static struct __attribute__((aligned(4096))) {
  long neighbour, plain;
  volatile long marked;
  Record record;
  struct __attribute__((packed)) {
    char before;
    short value;
  } packed;
} shared;
static Record blank;
static size_t one = 1;

static void *plain(void *_) { return shared.plain = 1, _; }
static void *marked(void *_) { return shared.marked = 1, _; }
static void *unaligned(void *_) { return shared.packed.value = 1, _; }
static void *assigned(void *_) { return shared.record = blank, _; }
static void *moved(void *_) { return memmove(&shared.record, &blank, one), _; }
static void *cleared(void *_) { return memset(&shared.record, 0, one), _; }
static void *(*const writes[])(void *) = {plain, marked, unaligned, assigned, moved, cleared};

static uintptr_t huge_from[16], huge_to[16], page;
static volatile int waiting;

UNSEEN static void protect_huge_mappings(int protection) {
  for (int at = 0; huge_to[at]; at++) {
    syscall(SYS_mprotect, huge_from[at], huge_to[at] - huge_from[at], protection);
  }
}

UNSEEN static void on_fault(int number, siginfo_t *fault, void *context) {
  (void)number, (void)context;
  if (!page) {
    page = (uintptr_t)fault->si_addr & -(uintptr_t)getpagesize();
    protect_huge_mappings(PROT_READ | PROT_WRITE);
    return;
  }
  waiting++;
  for (int naps = 0; naps < 50 && waiting < 2; naps++) {
    syscall(SYS_nanosleep, &(struct timespec){0, 1000000}, NULL);
  }
  syscall(SYS_mprotect, page, 1, PROT_READ | PROT_WRITE);
}

/* The records are in the huge mappings, at the place where a write to a neighbour faults. */
static void find_the_page(void) {
  FILE *maps = fopen("/proc/self/maps", "r");
  uintptr_t from, to;
  char mode[5];
  for (int at = 0; fscanf(maps, "%lx-%lx %4s%*[^\n]", &from, &to, mode) == 3;) {
    if (to - from > 1UL << 36 && mode[1] == 'w') huge_from[at] = from, huge_to[at++] = to;
  }
  protect_huge_mappings(PROT_READ);
  shared.neighbour = 1;
}

int main(int count, char **arguments) {
  void *(*racing_write)(void *) = writes[atoi(arguments[count - 1])];
  struct sigaction action = {.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO};
  __sigaction(SIGSEGV, &action, NULL);
  find_the_page();
  if (!page || syscall(SYS_mprotect, page, 1, PROT_READ)) return 2;
  pthread_t other;
  pthread_create(&other, NULL, racing_write, NULL);
  racing_write(NULL);
  return pthread_join(other, NULL);
}
