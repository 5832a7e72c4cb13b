/* What is linked into a build with ThreadSanitizer, so that it follows more ways to order memory.
 *
 * None of it is itself compiled with the sanitizer. */
#ifndef CROSSRIG_RACES_H
#define CROSSRIG_RACES_H

/* The sanitizer's own. What a thread did before a release of some address comes before what
 * another does after a later acquire of it. */
void __tsan_acquire(void *address);
void __tsan_release(void *address);

/* True while the sanitizer checks a volatile access of this thread's. */
extern __thread int crossrig_in_volatile_access;

#endif
