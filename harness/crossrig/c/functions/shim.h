/* What the generated table gives the shim. */
#ifndef CROSSRIG_SHIM_H
#define CROSSRIG_SHIM_H

/* The first pointer is where the result goes, or NULL. Each later one is a pointer argument
 * itself, or the address of any other argument. */
typedef void (*crossrig_thunk)(void **);

extern const crossrig_thunk crossrig_thunks[];
extern const int crossrig_thunk_count;
extern const char crossrig_signatures[];

#endif
