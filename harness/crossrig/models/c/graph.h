/* The constant tables that describe models. crossrig.models.codegen writes them. */
#ifndef CRM_GRAPH_H
#define CRM_GRAPH_H

#include "crossrig_model.h"
#include "tensor.h"

/* Libraries that are linked together share one copy of this runtime, so raise this number with
 * any change to these tables or to what a kernel or operation means. */
#define CRM_TABLES_VERSION 1

#define CRM_MAX_RANK 16

/* In an input's shape, besides sizes. */
#define CRM_ANY (-1)
#define CRM_NAMED(index) (-2 - (index))

/* Kernels see only compact arrays. Shapes, strides and errors belong to operations. */
typedef void crm_map_kernel(void *out, const void *const *in, int32_t count, size_t length);

/* Works along the middle axis of an (outer, length, inner) array. */
typedef void crm_axis_kernel(void *out, const void *in, size_t outer, size_t length, size_t inner);

/* out (m, n) = alpha * a (m, k) @ b (k, n) + beta * c (m, n), where c may be NULL. */
typedef struct {
  void *out;
  const void *a, *b, *c;
  size_t m, n, k;
  size_t a_row, a_column; /* Steps through a, in elements. */
  float alpha, beta;
} crm_product;
typedef void crm_product_kernel(const crm_product *product);

typedef union {
  crm_map_kernel *map;
  crm_axis_kernel *axis;
  crm_product_kernel *product;
} crm_kernel;

typedef struct crm_step crm_step;
typedef bool crm_operation(crm_step *step);

crm_operation crm_concat, crm_elementwise, crm_expand, crm_flatten, crm_gather, crm_identity,
    crm_matmul, crm_reduce, crm_reshape, crm_shape, crm_slice, crm_softmax, crm_squeeze,
    crm_transpose, crm_unsqueeze;

/* Values are numbered: inputs, params, constants, then one for each node. */
#define CRM_ABSENT (-1)

enum {
  CRM_COMPACT = 1,  /* Known at build time to have the result's shape. */
  CRM_LAST_USE = 2, /* A node's result that is not needed after this. */
  CRM_DOMINANT = 4  /* The other operands broadcast to this one, and never the reverse. */
};

typedef struct {
  int32_t value;
  uint8_t flags;
} crm_operand;

typedef struct {
  const char *name, *op;
  crm_operation *operation;
  crm_kernel kernel; /* The portable one. */
  crossrig_type type;
  int32_t operand_count;
  const crm_operand *operands;
  /* Attributes, named as in ONNX. */
  int64_t axis, start, end;
  bool allowzero, keepdims, noop_with_empty_axes, transA, transB;
  bool flatten; /* Softmax takes all the axes from `axis` on as one. */
  float alpha, beta;
} crm_node;

/* An input, param or constant. */
typedef struct {
  const char *name;
  crossrig_type type;
  int32_t rank; /* -1 for an input of any rank. */
  const int64_t *shape;
  const void *data; /* NULL unless it is embedded. */
  bool fixed;       /* A param whose values were used to work out shapes. */
} crm_source;

typedef struct {
  const char *name;
  int32_t value;
} crm_output;

typedef struct {
  const char *name;
  int32_t input_count, param_count, source_count, node_count, output_count, dimension_count;
  const crm_source *sources;
  const crm_node *nodes;
  const crm_output *outputs;
  const char *const *dimensions;
} crm_model;

struct crossrig_library {
  int32_t version;
  int32_t model_count;
  const crm_model *const *models;
};

#endif
