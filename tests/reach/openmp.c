/* Each function returns its argument. It is free of races, unless FAULT is defined. */
#include <omp.h>
#include <stdbool.h>

enum { COUNT = 64 };

bool reduces(bool x) {
  int values[COUNT], sum = 0;
  long double wide = 0;
#pragma omp parallel for schedule(dynamic)
  for (int i = 0; i < COUNT; i++) values[i] = 1;
#ifdef FAULT
#pragma omp parallel for reduction(+ : wide)
#else
#pragma omp parallel for reduction(+ : sum, wide)
#endif
  for (int i = 0; i < COUNT; i++) sum += values[i], wide += values[i];
  return sum > 0 && wide == COUNT && x;
}

bool waits(bool x) {
  int first[COUNT] = {0}, second[COUNT];
#pragma omp parallel
  for (int round = 0; round < 3; round++) {
#ifdef FAULT
#pragma omp for nowait
#else
#pragma omp for
#endif
    for (int i = 0; i < COUNT; i++) first[i] = round;
#pragma omp for
    for (int i = 0; i < COUNT; i++) second[i] = first[COUNT - 1 - i];
  }
  return second[0] >= 0 && x;
}

bool locks(bool x) {
  int named = 0, plain = 0, locked = 0, ordered = 0;
  omp_lock_t lock;
  omp_init_lock(&lock);
#pragma omp parallel
  {
    int step;
#pragma omp single copyprivate(step)
    step = 1;
#pragma omp for ordered schedule(static, 1)
    for (int i = 0; i < COUNT; i++) {
#pragma omp ordered
      ordered += step;
    }
#ifndef FAULT
#pragma omp critical(name)
#endif
    named += step;
#pragma omp barrier
#pragma omp critical
    plain += step;
    omp_set_lock(&lock);
    locked += step;
    omp_unset_lock(&lock);
  }
  omp_destroy_lock(&lock);
  return named && plain == locked && ordered == COUNT && x;
}

static int fibonacci(int n) {
  int a, b;
  if (n < 2) return n;
#pragma omp task shared(a)
  a = fibonacci(n - 1);
#pragma omp task shared(b)
  b = fibonacci(n - 2);
#pragma omp taskwait
  return a + b;
}

bool has_tasks(bool x) {
  int found = 0, copied = 0;
#pragma omp parallel
  {
#pragma omp single
    {
#pragma omp task depend(out : found)
      found = fibonacci(10);
#pragma omp task depend(in : found)
      copied = found;
    }
#ifdef FAULT
    found++;
#endif
  }
  return found && copied == 55 && x;
}
