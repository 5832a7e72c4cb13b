#include <crossrig.h>
#include <pthread.h>
#include <stdlib.h>

static void *store(void *place) {
  *(volatile int *)place = 1;
  return NULL;
}

static crossrig_status crash_in_threads(crossrig_call *call, const crossrig_tensor *in, int32_t n) {
  pthread_t threads[4];
  (void)in, (void)n;
  for (int i = 0; i < 4; i++) pthread_create(&threads[i], NULL, store, NULL);
  pthread_join(threads[0], NULL);
  return crossrig_error(call, "survived");
}

/* Once there has been a second thread, glibc aborts with the heap's lock held. */
static crossrig_status free_twice(crossrig_call *call, const crossrig_tensor *in, int32_t n) {
  pthread_t thread;
  (void)in;
  pthread_create(&thread, NULL, store, &n);
  pthread_join(thread, NULL);
  char *volatile block = malloc(5000), *volatile next = malloc(5000);
  free(block);
  free(block);
  return crossrig_error(call, "survived with %p", (void *)next);
}

CROSSRIG_EXPORT("crash_in_threads", crash_in_threads)
CROSSRIG_EXPORT("free_twice", free_twice)
