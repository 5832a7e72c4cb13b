/* What the generated table gives the shim. */
#ifndef CROSSRIG_SHIM_H
#define CROSSRIG_SHIM_H

/* The first pointer is where the result goes, or NULL. Each later one is a pointer argument
 * itself, or the address of any other argument. */
typedef void (*crossrig_thunk)(void **);

/* For a thunk whose function returns a pointer. It gives the region times 2^32, plus the offset.
 * One past the end of a buffer counts as in it. NULL is -1. suites/functions/places.py has the
 * numbers for other pointers. */
long long crossrig_place_of(const volatile void *pointer, int is_text);

extern const crossrig_thunk crossrig_thunks[];
extern const int crossrig_thunk_count;
extern const char crossrig_signatures[];

#endif
