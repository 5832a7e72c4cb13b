/* Checks a run's inputs, runs the schedule, and keeps the outputs. */
#include <stdlib.h>
#include <string.h>

#include "session.h"

bool crm_borrow(const crossrig_named_tensor *given, crm_array *array, crm_text *error) {
  static const int64_t nothing;
  const crossrig_tensor *tensor = &given->tensor;
  crm_array seen = {.type = crossrig_type_of(tensor->dtype), .rank = tensor->ndim};
  if (seen.type == CROSSRIG_T_OTHER) {
    return crm_say(error, "'%s' has a dtype that models do not use (DLPack code %d, %d bits)",
                   given->name, tensor->dtype.code, tensor->dtype.bits);
  }
  if (seen.rank < 0 || seen.rank > CRM_MAX_RANK) {
    return crm_say(error, "'%s' has rank %d; the limit is %d", given->name, (int)seen.rank,
                   CRM_MAX_RANK);
  }
  for (int32_t axis = 0; axis < seen.rank; axis++) seen.shape[axis] = tensor->shape[axis];
  if (!crm_shape_fits(&seen)) {
    return crm_say(error, "'%s' has the impossible shape %s", given->name, CRM_SHAPE(&seen));
  }
  if (!crm_count(&seen)) {
    seen.data = (void *)&nothing;
  } else if (tensor->data && !tensor->strides) {
    seen.data = (char *)tensor->data + tensor->byte_offset;
  } else {
    return crm_say(error, "'%s' must have data, and NULL for strides", given->name);
  }
  *array = seen;
  return true;
}

static void say_declared_shape(crm_text *text, const crm_model *model, const crm_source *input) {
  crm_say(text, "(");
  for (int32_t axis = 0; axis < input->rank; axis++) {
    int64_t size = input->shape[axis];
    if (axis) crm_say(text, ", ");
    if (size >= 0) {
      crm_say(text, "%lld", (long long)size);
    } else {
      crm_say(text, "%s", size == CRM_ANY ? "Any" : model->dimensions[CRM_NAMED(size)]);
    }
  }
  crm_say(text, "%s", input->rank == 1 ? ",)" : ")");
}

/* Where a named dimension was first seen in this run. */
typedef struct {
  const char *input;
  int64_t size;
} sighting;

/* Kernels rely on these checks: operands were marked compact by their declared shapes. */
static bool check_input(crossrig_session *session, int32_t index, sighting *sightings) {
  const crm_model *model = session->model;
  const crm_source *input = &model->sources[index];
  const crm_array *array = &session->values[index];
  crm_text *error = &session->error;
  if (array->type != input->type) {
    return crm_say(error, "input '%s' is %s, but must be %s", input->name,
                   crm_type_name(array->type), crm_type_name(input->type));
  }
  bool fits = input->rank < 0 || array->rank == input->rank;
  for (int32_t axis = 0; fits && axis < input->rank; axis++) {
    int64_t declared = input->shape[axis], size = array->shape[axis];
    fits = declared < 0 || declared == size;
    if (declared >= CRM_ANY) continue;
    sighting *first = &sightings[CRM_NAMED(declared)];
    if (!first->input) *first = (sighting){input->name, size};
    if (first->size != size) {
      return crm_say(error, "dimension '%s' is %lld in input '%s', but %lld in input '%s'",
                     model->dimensions[CRM_NAMED(declared)], (long long)first->size, first->input,
                     (long long)size, input->name);
    }
  }
  if (!fits) {
    crm_say(error, "input '%s' has shape %s, but must have ", input->name, CRM_SHAPE(array));
    say_declared_shape(error, model, input);
  }
  return fits;
}

static bool bind_inputs(crossrig_session *session, const crossrig_named_tensor *inputs,
                        int32_t count, const crossrig_named_tensor *except) {
  const crm_model *model = session->model;
  crm_text *error = &session->error;
  for (int32_t i = 0; i < count; i++) {
    if (&inputs[i] == except) continue;
    const char *name = inputs[i].name;
    int32_t index = crm_find_source(model, 0, model->input_count, name);
    if (index < 0) {
      crm_say(error, "there is no input '%s'. The inputs are ", name);
      crm_list_sources(error, model, 0, model->input_count);
      return false;
    }
    if (session->values[index].data) return crm_say(error, "input '%s' is given twice", name);
    if (!crm_borrow(&inputs[i], &session->values[index], error)) return false;
  }
  size_t missing = 0;
  for (int32_t i = 0; i < model->input_count; i++) {
    if (session->values[i].data) continue;
    if (!missing) crm_say(error, "missing inputs: ");
    crm_list(error, missing++, model->sources[i].name);
  }
  if (missing) return false;
  sighting *sightings = crm_zeroed(error, (size_t)model->dimension_count, sizeof *sightings);
  bool ok = sightings != NULL;
  for (int32_t i = 0; ok && i < model->input_count; i++) ok = check_input(session, i, sightings);
  free(sightings);
  return ok;
}

static bool run_task(crossrig_session *session, const crm_task *task) {
  const crm_node *node = task->node;
  crm_array *out = &session->values[crm_result_of(session->model, node)];
  crm_text reason = {0};
  crm_step step = {node, task->kernel, session->values, out, &reason};
  *out = (crm_array){.type = node->type};
  if (!node->operation(&step)) {
    crm_say(&session->error, "node '%s' (%s): %s", node->name, node->op,
            reason.data ? reason.data : "the device is out of memory");
    crm_text_clear(&reason);
    return false;
  }
  if (session->watcher && !session->watcher(session->watcher_context, node, out)) {
    return crm_say(&session->error, "there is no room to keep the result of '%s'", node->name);
  }
  /* Training needs every value again on its way back. */
  for (int32_t i = 0; session->mode == CRM_RUNNING && i < node->operand_count; i++) {
    if (node->operands[i].flags & CRM_LAST_USE) {
      crm_release(&session->values[node->operands[i].value]);
    }
  }
  return true;
}

bool crm_forward(crossrig_session *session, const crossrig_named_tensor *inputs, int32_t count,
                 const crossrig_named_tensor *except) {
  bool ok = crm_require_params(session) && bind_inputs(session, inputs, count, except);
  for (int32_t i = 0; ok && i < session->model->node_count; i++) {
    ok = run_task(session, session->schedule[i]);
  }
  return ok;
}

void crm_end_run(crossrig_session *session) {
  const crm_model *model = session->model;
  for (int32_t i = 0; i < crm_value_count(model); i++) {
    if (i < model->input_count || i >= model->source_count) crm_release(&session->values[i]);
  }
}

static crm_result *take_results(crossrig_session *session) {
  const crm_model *model = session->model;
  crm_result *results = crm_zeroed(&session->error, (size_t)model->output_count, sizeof *results);
  for (int32_t i = 0; results && i < model->output_count; i++) {
    int32_t value = model->outputs[i].value;
    crm_array *array = &results[i].array;
    *array = session->values[value];
    /* A node's result is moved, once. Anything else is copied. */
    if (value >= model->source_count) {
      session->values[value].owned = false;
    } else {
      array->owned = false;
    }
    if (!crm_own(array, &session->error)) {
      crm_free_results(model, results);
      return NULL;
    }
    results[i].tensor = crm_as_tensor(array);
  }
  return results;
}

static bool run(crossrig_session *session, const crossrig_named_tensor *inputs, int32_t count) {
  crm_result *results = NULL;
  if (session->mode == CRM_UNPREPARED) {
    crm_say(&session->error, "call prepare before run, and again after set_backends");
  } else if (session->mode == CRM_TRAINING) {
    crm_say(&session->error,
            "the session is prepared for training. "
            "Call set_backends with 'cpu', then prepare, before run");
  } else if (crm_forward(session, inputs, count, NULL)) {
    results = take_results(session);
  }
  crm_end_run(session);
  /* Only now, since the last run's outputs may be this one's inputs. */
  crm_free_results(session->model, session->results);
  session->results = results;
  return results != NULL;
}

crossrig_status crossrig_session_run(crossrig_session *session, const crossrig_named_tensor *inputs,
                                     int32_t count) {
  return crm_leave(session, crm_enter(session) && run(session, inputs, count));
}

const crossrig_tensor *crossrig_session_output(const crossrig_session *session, const char *name) {
  for (int32_t i = 0; session && session->results && i < session->model->output_count; i++) {
    if (!strcmp(session->model->outputs[i].name, name)) return &session->results[i].tensor;
  }
  return NULL;
}
