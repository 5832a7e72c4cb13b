/* Visits the output of a broadcast in row-major order, a run of elements at a time.
 *
 * A run holds several rows if they are short, since a call costs an emulator more than a row. */
#ifndef CROSSRIG_WALK_H
#define CROSSRIG_WALK_H

#include "block.h"

enum { CROSSRIG_MAX_OPERANDS = 3 };

typedef struct {
  char *out;
  crossrig_rows in[CROSSRIG_MAX_OPERANDS];
  size_t rows, length; /* The length is that of each row. */
} crossrig_run;

typedef void (*crossrig_visitor)(const crossrig_run *run, const void *context);

/* Adds an output of the operands' broadcast shape and calls `visit` on runs of at most `longest`
 * elements. Shapes that do not broadcast are an error that names them all. */
crossrig_status crossrig_walk(crossrig_call *call, const crossrig_tensor *operands, int32_t count,
                              crossrig_dtype result, size_t longest, crossrig_visitor visit,
                              const void *context);

#endif
