/* What is linked into a build with ThreadSanitizer, so that it follows more ways to order memory.
 *
 * None of it is itself compiled with the sanitizer. */
#ifndef CROSSRIG_RACES_H
#define CROSSRIG_RACES_H

#include <stddef.h>

/* The sanitizer's own. What a thread did before a release of some address comes before what
 * another does after a later acquire of it. */
void __tsan_acquire(void *address);
void __tsan_release(void *address);

/* Has the sanitizer check a plain access of up to 16 bytes, which the code at `caller` makes. */
typedef enum { READ, WRITE } Access;
void crossrig_check_access(Access access, void *address, size_t size, void *caller);

/* True while the sanitizer checks a volatile access of this thread's. */
extern __thread int crossrig_in_volatile_access;

/* True once this thread has entered an instrumented function. */
int crossrig_is_instrumented_thread(void);

/* True once a thread other than the first has entered an instrumented function. */
extern volatile unsigned char crossrig_other_thread_has_run;

/* Adds a line to the record of the test that started this program, if one did. */
void crossrig_note(char letter);
enum { RACED = 'R', HID_RACES = 'Z', CAN_START_THREADS = 'W', RAN_THREADS = 'O' };

/* True in an OpenMP team, if the program has never had two of those at once. */
int crossrig_is_in_the_only_team(void);

#endif
