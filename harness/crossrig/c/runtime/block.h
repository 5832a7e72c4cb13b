/* Runs of elements, widened so that four versions of an op serve thirteen dtypes. */
#ifndef CROSSRIG_BLOCK_H
#define CROSSRIG_BLOCK_H

#include "tensor.h"

enum { CROSSRIG_BLOCK_LENGTH = 128 };

/* What an op computes in. Each names a member of the union below. */
typedef enum {
  CROSSRIG_AS_SIGNED,
  CROSSRIG_AS_UNSIGNED,
  CROSSRIG_AS_FLOAT,
  CROSSRIG_AS_DOUBLE,
  CROSSRIG_DOMAINS
} crossrig_domain;

typedef union {
  int64_t i[CROSSRIG_BLOCK_LENGTH];
  uint64_t u[CROSSRIG_BLOCK_LENGTH];
  float f[CROSSRIG_BLOCK_LENGTH];
  double d[CROSSRIG_BLOCK_LENGTH];
} crossrig_block;

/* Bool counts as unsigned, and the 16-bit floats as float, which is how NumPy computes them. */
crossrig_domain crossrig_domain_of(crossrig_type type);

typedef struct {
  const char *data;
  size_t step, row_step; /* In elements; 0 for one that is repeated. */
} crossrig_rows;

/* Reads `rows` rows of `length` elements, end to end, into the type's own domain. */
void crossrig_load_block(crossrig_block *block, crossrig_type type, const crossrig_rows *from,
                         size_t rows, size_t length);

/* Writes adjacent elements from the type's own domain. Integers wrap. */
void crossrig_store_block(void *data, crossrig_type type, const crossrig_block *block,
                          size_t count);

#endif
