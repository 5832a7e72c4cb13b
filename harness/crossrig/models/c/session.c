/* Opens a session, frees its parts, and keeps its error. Lowering, running and training call
 * this file, and it calls none of them. */
#include "session.h"

#include <stdlib.h>
#include <string.h>

const char *crossrig_library_model(const crossrig_library *library, int32_t index) {
  return index >= 0 && index < library->model_count ? library->models[index]->name : NULL;
}

static const crm_model *find_model(const crossrig_library *library, const char *name,
                                   crm_text *error) {
  if (library->version != CRM_TABLES_VERSION) {
    crm_say(error,
            "this program links libraries from different versions of crossrig; "
            "export them again with one version");
    return NULL;
  }
  for (int32_t i = 0; i < library->model_count; i++) {
    if (!strcmp(library->models[i]->name, name)) return library->models[i];
  }
  crm_say(error, "there is no model '%s'. The models are ", name);
  for (int32_t i = 0; i < library->model_count; i++) {
    crm_list(error, (size_t)i, library->models[i]->name);
  }
  return NULL;
}

static bool start(crossrig_session *session, const crm_model *model) {
  session->values = crm_zeroed(&session->error, (size_t)crm_value_count(model), sizeof(crm_array));
  if (!session->values) return false;
  for (int32_t i = model->input_count; i < model->source_count; i++) {
    const crm_source *source = &model->sources[i];
    crm_array *array = &session->values[i];
    *array = (crm_array){.type = source->type, .rank = source->rank, .data = (void *)source->data};
    for (int32_t axis = 0; axis < source->rank; axis++) array->shape[axis] = source->shape[axis];
  }
  session->priority[session->priority_count++] = &crm_backends[CRM_CPU];
  session->model = model;
  return true;
}

crossrig_status crossrig_session_open(const crossrig_library *library, const char *model,
                                      crossrig_session **session) {
  *session = calloc(1, sizeof **session);
  if (!*session) return CROSSRIG_ERROR;
  const crm_model *found = find_model(library, model, &(*session)->error);
  return found && start(*session, found) ? CROSSRIG_OK : CROSSRIG_ERROR;
}

void crm_free_trainer(const crm_model *model, crm_trainer *trainer) {
  if (!trainer) return;
  for (int32_t i = 0; trainer->states && i < crm_value_count(model); i++) {
    free(trainer->states[i].mean);
    free(trainer->states[i].mean_square);
  }
  free(trainer->states);
  free(trainer->has_gradient);
  free(trainer);
}

void crm_drop_contexts(crossrig_session *session) {
  for (int backend = 0; backend < CRM_BACKEND_COUNT; backend++) {
    crm_context *context = session->contexts[backend];
    if (!context) continue;
    crm_free_trainer(session->model, context->trainer);
    free(context->tasks);
    free(context);
    session->contexts[backend] = NULL;
  }
  free(session->schedule);
  session->schedule = NULL;
  session->mode = CRM_UNPREPARED;
}

void crm_free_results(const crm_model *model, crm_result *results) {
  for (int32_t i = 0; results && i < model->output_count; i++) crm_release(&results[i].array);
  free(results);
}

void crossrig_session_close(crossrig_session *session) {
  if (!session) return;
  if (session->model) {
    crm_drop_contexts(session);
    crm_free_results(session->model, session->results);
    for (int32_t i = 0; i < session->model->source_count; i++) crm_release(&session->values[i]);
  }
  crm_text_clear(&session->error);
  free(session->values);
  free(session->overrides);
  free(session);
}

const char *crossrig_session_error(const crossrig_session *session) {
  if (!session) return "the device is out of memory";
  return session->error.data ? session->error.data : "";
}

bool crm_enter(crossrig_session *session) {
  /* A session that failed to open keeps saying why. */
  if (!session || !session->model) return false;
  crm_text_clear(&session->error);
  return true;
}

crossrig_status crm_leave(crossrig_session *session, bool ok) {
  if (ok) return CROSSRIG_OK;
  if (session && session->model) {
    crm_text whole = {0};
    crm_say(&whole, "model '%s': %s", session->model->name, crossrig_session_error(session));
    crm_text_clear(&session->error);
    session->error = whole;
  }
  return CROSSRIG_ERROR;
}

int32_t crm_find_source(const crm_model *model, int32_t first, int32_t end, const char *name) {
  for (int32_t i = first; i < end; i++) {
    if (!strcmp(model->sources[i].name, name)) return i;
  }
  return -1;
}

void crm_list_sources(crm_text *text, const crm_model *model, int32_t first, int32_t end) {
  if (first == end) crm_say(text, "none");
  for (int32_t i = first; i < end; i++) crm_list(text, (size_t)(i - first), model->sources[i].name);
}
