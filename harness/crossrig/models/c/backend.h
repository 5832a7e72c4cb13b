/* Backends, and the contexts that hold their parts of a lowered graph. */
#ifndef CRM_BACKEND_H
#define CRM_BACKEND_H

#include "graph.h"

/* What is wanted of a node. */
typedef enum {
  CRM_INFERENCE,
  CRM_FORWARD, /* In training, but no gradient passes through it. */
  CRM_GRADIENT
} crm_role;

typedef struct {
  const char *name;
  /* Returns NULL and sets *kernel, or else says why it will not take the node. */
  const char *(*select)(const crm_node *node, crm_role role, crm_kernel *kernel);
} crm_backend;

enum { CRM_CPU, CRM_SIMD, CRM_TRAIN, CRM_BACKEND_COUNT };
extern const crm_backend crm_backends[CRM_BACKEND_COUNT];

typedef struct {
  const crm_node *node;
  crm_kernel kernel;
  crm_role role;
} crm_task;

typedef struct crm_trainer crm_trainer;

typedef struct {
  int32_t task_count;
  crm_task *tasks;      /* The partial graph, in the order in which it runs. */
  crm_trainer *trainer; /* Only in the train backend's context. */
} crm_context;

typedef struct {
  const char *op; /* NULL ends the table. */
  crm_kernel kernel;
} crm_vector_kernel;
extern const crm_vector_kernel crm_vector_kernels[];

/* Adds a node's share to the gradient of one operand, given the gradient of its result. */
typedef void crm_gradient(crm_step *step, const float *of_result, int32_t operand, float *sum);

/* NULL if the node has none. */
crm_gradient *crm_gradient_of(const crm_node *node);

#endif
