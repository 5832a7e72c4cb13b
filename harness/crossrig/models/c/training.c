/* The train backend: plans where gradients flow, and takes optimizer steps.
 *
 * Preparing marks the values that need a gradient, and lowers the graph to suit. A step runs the
 * graph forward and keeps every value, computes the loss and its gradient, walks the nodes backward
 * with the rules in gradients.c, and only then updates the params. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "losses.h"
#include "session.h"

static bool read_options(crm_trainer *trainer, const crossrig_training *given, crm_text *error) {
  if (!strcmp(given->loss, "mse")) {
    trainer->loss = crm_mean_squared_error;
  } else if (!strcmp(given->loss, "softmax_cross_entropy")) {
    trainer->loss = crm_softmax_cross_entropy;
  } else {
    return crm_say(error, "there is no loss '%s'. The losses are 'mse', 'softmax_cross_entropy'",
                   given->loss);
  }
  trainer->adam = !strcmp(given->optimizer, "adam");
  if (!trainer->adam && strcmp(given->optimizer, "sgd")) {
    return crm_say(error, "there is no optimizer '%s'. The optimizers are 'sgd', 'adam'",
                   given->optimizer);
  }
  trainer->rate = given->learning_rate;
  trainer->beta1 = given->beta1;
  trainer->beta2 = given->beta2;
  trainer->epsilon = given->epsilon;
  if (!(trainer->rate >= 0 && isfinite(trainer->rate))) {
    return crm_say(error, "the learning rate is %g, but must be finite and not negative",
                   trainer->rate);
  }
  bool adam_fits = given->beta1 >= 0 && given->beta1 < 1 && given->beta2 >= 0 && given->beta2 < 1 &&
                   given->epsilon > 0;
  return !trainer->adam || adam_fits ||
         crm_say(error, "Adam's betas must be at least 0 and below 1, and its epsilon above 0");
}

static const crm_output *find_output(const crm_model *model, const char *name, crm_text *error) {
  for (int32_t i = 0; i < model->output_count; i++) {
    if (name ? !strcmp(model->outputs[i].name, name) : model->output_count == 1) {
      return &model->outputs[i];
    }
  }
  if (name) {
    crm_say(error, "there is no output '%s'. The outputs are ", name);
  } else {
    crm_say(error, "name the output to train on, one of ");
  }
  for (int32_t i = 0; i < model->output_count; i++) {
    crm_list(error, (size_t)i, model->outputs[i].name);
  }
  return NULL;
}

static bool mark_trainable(const crm_model *model, const crossrig_training *given, bool *varies,
                           crm_text *error) {
  int32_t first = model->input_count, end = crm_params_end(model);
  for (int32_t i = first; !given->trainable && i < end; i++) {
    varies[i] = model->sources[i].type == CROSSRIG_T_FLOAT32;
  }
  for (int32_t i = 0; given->trainable && i < given->trainable_count; i++) {
    const char *name = given->trainable[i];
    int32_t index = crm_find_source(model, first, end, name);
    if (index < 0) {
      crm_say(error, "there is no param '%s'. The params are ", name);
      crm_list_sources(error, model, first, end);
      return false;
    }
    if (model->sources[index].type != CROSSRIG_T_FLOAT32) {
      return crm_say(error, "param '%s' is %s, and only float32 can be trained", name,
                     crm_type_name(model->sources[index].type));
    }
    varies[index] = true;
  }
  return true;
}

/* A value has a gradient if it varies with a trained param, and the output varies with it. */
static bool trace_gradients(const crm_model *model, crm_trainer *trainer, bool *varies,
                            crm_text *error) {
  for (int32_t i = 0; i < model->node_count; i++) {
    const crm_node *node = &model->nodes[i];
    uint8_t code = crossrig_dtype_of(node->type).code;
    if (code != CROSSRIG_FLOAT && code != CROSSRIG_BFLOAT) continue;
    for (int32_t j = 0; j < node->operand_count; j++) {
      int32_t value = node->operands[j].value;
      if (value != CRM_ABSENT && varies[value]) varies[model->source_count + i] = true;
    }
  }
  int32_t last = trainer->output->value;
  if (last < model->source_count || !varies[last]) {
    return crm_say(error, "output '%s' is not computed from any float32 param that is trained",
                   trainer->output->name);
  }
  trainer->has_gradient[last] = true;
  for (int32_t i = last - model->source_count; i >= 0; i--) {
    const crm_node *node = &model->nodes[i];
    if (!trainer->has_gradient[model->source_count + i]) continue;
    for (int32_t j = 0; j < node->operand_count; j++) {
      int32_t value = node->operands[j].value;
      if (value != CRM_ABSENT && varies[value]) trainer->has_gradient[value] = true;
    }
  }
  return true;
}

static bool make_moments(crossrig_session *session, crm_trainer *trainer) {
  for (int32_t i = 0; trainer->adam && i < crm_params_end(session->model); i++) {
    if (!trainer->has_gradient[i]) continue;
    crm_value_state *state = &trainer->states[i];
    size_t count = crm_count(&session->values[i]);
    if (!(state->mean = crm_zeroed(&session->error, count, sizeof(float))) ||
        !(state->mean_square = crm_zeroed(&session->error, count, sizeof(float)))) {
      return false;
    }
  }
  return true;
}

static bool train_prepare(crossrig_session *session, const crossrig_training *given) {
  const crm_model *model = session->model;
  crm_text *error = &session->error;
  size_t values = (size_t)crm_value_count(model);
  bool *varies = NULL;
  crm_trainer *trainer = crm_zeroed(error, 1, sizeof *trainer);
  bool ok = trainer && read_options(trainer, given, error) &&
            (trainer->output = find_output(model, given->output, error)) &&
            (trainer->has_gradient = crm_zeroed(error, values, sizeof(bool))) &&
            (trainer->states = crm_zeroed(error, values, sizeof(crm_value_state))) &&
            (varies = crm_zeroed(error, values, sizeof(bool))) &&
            mark_trainable(model, given, varies, error) &&
            trace_gradients(model, trainer, varies, error) && make_moments(session, trainer) &&
            crm_lower(session, trainer->has_gradient);
  free(varies);
  /* The output's node has a gradient, so the train backend has a context. */
  if (ok) {
    session->contexts[CRM_TRAIN]->trainer = trainer;
  } else {
    crm_free_trainer(model, trainer);
  }
  return ok;
}

crossrig_status crossrig_session_train_prepare(crossrig_session *session,
                                               const crossrig_training *training) {
  return crm_leave(session, crm_enter(session) && train_prepare(session, training));
}

/* Everything that a step needs is allocated first, so that it changes all params or none. */
static bool make_gradients(crossrig_session *session, crm_trainer *trainer) {
  for (int32_t i = 0; i < crm_value_count(session->model); i++) {
    if (!trainer->has_gradient[i]) continue;
    crm_array *value = &session->values[i];
    trainer->states[i].gradient = crm_zeroed(&session->error, crm_count(value), sizeof(float));
    if (!trainer->states[i].gradient || !crm_own(value, &session->error)) return false;
  }
  return true;
}

static void backward(crossrig_session *session, const crm_context *context) {
  const crm_value_state *states = context->trainer->states;
  for (int32_t i = context->task_count - 1; i >= 0; i--) {
    const crm_task *task = &context->tasks[i];
    const crm_node *node = task->node;
    int32_t result = crm_result_of(session->model, node);
    crm_step step = {node, task->kernel, session->values, &session->values[result],
                     &session->error};
    if (task->role != CRM_GRADIENT || !crm_count(step.out)) continue;
    for (int32_t j = 0; j < node->operand_count; j++) {
      int32_t value = node->operands[j].value;
      if (value == CRM_ABSENT || !states[value].gradient) continue;
      crm_gradient_of(node)(&step, states[result].gradient, j, states[value].gradient);
    }
  }
}

static void update(const crm_trainer *trainer, const crm_value_state *state, crm_array *param) {
  float *weights = param->data;
  double beta1 = trainer->beta1, beta2 = trainer->beta2;
  double unbias1 = 1 - pow(beta1, trainer->steps), unbias2 = 1 - pow(beta2, trainer->steps);
  for (size_t i = 0, count = crm_count(param); i < count; i++) {
    double change = state->gradient[i];
    if (trainer->adam) {
      double mean = beta1 * state->mean[i] + (1 - beta1) * change;
      double mean_square = beta2 * state->mean_square[i] + (1 - beta2) * change * change;
      state->mean[i] = (float)mean;
      state->mean_square[i] = (float)mean_square;
      change = mean / unbias1 / (sqrt(mean_square / unbias2) + trainer->epsilon);
    }
    weights[i] = (float)(weights[i] - trainer->rate * change);
  }
}

static bool learn(crossrig_session *session, const crossrig_named_tensor *given, double *loss) {
  const crm_context *context = session->contexts[CRM_TRAIN];
  crm_trainer *trainer = context->trainer;
  const crm_array *output = &session->values[trainer->output->value];
  crm_text *error = &session->error;
  if (!crm_count(output)) {
    return crm_say(error, "output '%s' has shape %s, so there is nothing to train on", given->name,
                   CRM_SHAPE(output));
  }
  crm_array wanted;
  if (!crm_borrow(given, &wanted, error) || !make_gradients(session, trainer) ||
      !trainer->loss(output, &wanted, loss, trainer->states[trainer->output->value].gradient,
                     error)) {
    return false;
  }
  backward(session, context);
  trainer->steps++;
  for (int32_t i = 0; i < crm_params_end(session->model); i++) {
    if (trainer->has_gradient[i]) update(trainer, &trainer->states[i], &session->values[i]);
  }
  return true;
}

static bool train(crossrig_session *session, const crossrig_named_tensor *tensors, int32_t count,
                  double *loss) {
  if (session->mode != CRM_TRAINING) {
    return crm_say(&session->error,
                   "call set_backends with 'train', then train_prepare, before train");
  }
  crm_trainer *trainer = session->contexts[CRM_TRAIN]->trainer;
  const crossrig_named_tensor *wanted = NULL;
  for (int32_t i = 0; i < count; i++) {
    if (!strcmp(tensors[i].name, trainer->output->name)) wanted = &tensors[i];
  }
  if (!wanted) {
    return crm_say(&session->error, "train needs the wanted values under the output's name, '%s'",
                   trainer->output->name);
  }
  bool ok = crm_forward(session, tensors, count, wanted) && learn(session, wanted, loss);
  crm_end_run(session);
  for (int32_t i = 0; i < crm_value_count(session->model); i++) {
    free(trainer->states[i].gradient);
    trainer->states[i].gradient = NULL;
  }
  return ok;
}

crossrig_status crossrig_session_train(crossrig_session *session,
                                       const crossrig_named_tensor *tensors, int32_t count,
                                       double *loss) {
  return crm_leave(session, crm_enter(session) && train(session, tensors, count, loss));
}
