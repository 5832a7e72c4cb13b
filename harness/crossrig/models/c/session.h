/* A session's state, shared by the files that implement crossrig_model.h. */
#ifndef CRM_SESSION_H
#define CRM_SESSION_H

#include "backend.h"
#include "losses.h"
#include "step.h"

typedef enum { CRM_UNPREPARED, CRM_RUNNING, CRM_TRAINING } crm_mode;

/* Sees each node's result as it is made. Returning false stops the run. */
typedef bool crm_watcher(void *context, const crm_node *node, const crm_array *result);

typedef struct {
  crm_array array;
  crossrig_tensor tensor;
} crm_result;

typedef struct {
  float *gradient;           /* Only during a step. */
  float *mean, *mean_square; /* Adam's, for a trained param. */
} crm_value_state;

struct crm_trainer {
  crm_loss *loss;
  bool adam;
  double rate, beta1, beta2, epsilon;
  double steps;
  const crm_output *output;
  bool *has_gradient;      /* By value. */
  crm_value_state *states; /* By value. */
};

struct crossrig_session {
  const crm_model *model; /* NULL if it failed to open. */
  crm_text error;
  crm_array *values;   /* Only params and constants are kept between runs. */
  crm_result *results; /* The last run's outputs, or NULL. */

  const crm_backend *priority[CRM_BACKEND_COUNT];
  int32_t priority_count;
  const crm_backend **overrides; /* By node, or NULL. */

  crm_mode mode;
  crm_context *contexts[CRM_BACKEND_COUNT]; /* NULL for a backend that was given no node. */
  const crm_task **schedule;                /* By node. */

  crm_watcher *watcher;
  void *watcher_context;
};

/* Each public function starts with crm_enter() and ends with crm_leave(). */
bool crm_enter(crossrig_session *session);
crossrig_status crm_leave(crossrig_session *session, bool ok);

/* Searches sources `first` up to `end` by name. Returns -1 if none has it. */
int32_t crm_find_source(const crm_model *model, int32_t first, int32_t end, const char *name);
void crm_list_sources(crm_text *text, const crm_model *model, int32_t first, int32_t end);

static inline int32_t crm_params_end(const crm_model *model) {
  return model->input_count + model->param_count;
}

static inline int32_t crm_value_count(const crm_model *model) {
  return model->source_count + model->node_count;
}

static inline int32_t crm_result_of(const crm_model *model, const crm_node *node) {
  return model->source_count + (int32_t)(node - model->nodes);
}

/* Fails, with their names, if some params are neither embedded nor loaded. */
bool crm_require_params(crossrig_session *session);

/* Gives each node a backend. `has_gradient` is by value, and NULL for inference. */
bool crm_lower(crossrig_session *session, const bool *has_gradient);
void crm_drop_contexts(crossrig_session *session);
void crm_free_trainer(const crm_model *model, crm_trainer *trainer);

/* Checks a caller's tensor, and points `array` at it. */
bool crm_borrow(const crossrig_named_tensor *given, crm_array *array, crm_text *error);

/* Binds the inputs, skipping `except`, and runs each node. crm_end_run() must follow. */
bool crm_forward(crossrig_session *session, const crossrig_named_tensor *inputs, int32_t count,
                 const crossrig_named_tensor *except);
void crm_end_run(crossrig_session *session);
void crm_free_results(const crm_model *model, crm_result *results);

#endif
