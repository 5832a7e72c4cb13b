/* Canaries round the arrays that a subject makes itself, as most Python kernels do their outputs.
 *
 * NumPy lets a program replace the allocator of its arrays' data. This one checks the canaries when
 * an array is freed, which for a result is before its call ends. */
#ifndef CROSSRIG_OWN_ARRAYS_H
#define CROSSRIG_OWN_ARRAYS_H

#include <stdbool.h>

#include "stable_abi.h"

/* Takes NumPy's `_ARRAY_API`, of version 1.22 or later. False if that raised an exception. */
bool crossrig_guard_own_arrays(PyObject *array_api);

#endif
