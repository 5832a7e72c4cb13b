/* A small ONNX runtime, to show what crossrig needs of yours. Only export.c knows of crossrig. */
#ifndef TINY_H
#define TINY_H

#include <setjmp.h>
#include <stddef.h>
#include <stdint.h>

enum { MAX_RANK = 8 };
/* ONNX's own numbers. */
enum { F32 = 1, U8 = 2, I8 = 3, I32 = 6, I64 = 7, BOOL = 9, F16 = 10, F64 = 11 };
enum { TINY_INVALID = 1, TINY_UNSUPPORTED = 2 };

/* Memory that is freed all together. */
typedef struct block *arena;

typedef struct {
  const uint8_t *at, *end;
} span;

typedef struct tensor {
  struct tensor *next;
  const char *name;
  int type, rank;
  int64_t dims[MAX_RANK];
  size_t count;
  void *data;
} tensor;

typedef struct attribute {
  struct attribute *next;
  const char *name, *text;
  float real;
  int count; /* of ints, which holds a single one too */
  int64_t ints[2 * MAX_RANK];
  span value; /* a TensorProto */
} attribute;

typedef struct node {
  struct node *next;
  const char *op, *inputs[5], *output;
  int input_count;
  attribute *attributes;
} node;

typedef struct {
  int64_t opset;
  node *nodes;
  tensor *weights;
  tensor *outputs; /* names alone */
} model;

/* Every error jumps here, with TINY_INVALID or TINY_UNSUPPORTED. */
extern jmp_buf tiny_escape;
extern const char *tiny_reason;
void require(int holds, const char *reason);
void offered(int holds);

void *allocate(arena *memory, size_t bytes);
void release(arena *memory);
size_t type_size(int type);
tensor *new_tensor(arena *memory, int type, int rank, const int64_t *dims);
tensor *find(tensor *list, const char *name);

tensor *load_tensor(arena *memory, span message);
model *load_model(arena *memory, span file);
/* Gives the inputs, with every tensor that was computed from them. */
tensor *run(arena *memory, const model *loaded, tensor *inputs);

#endif
