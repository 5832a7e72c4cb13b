/* Loads and saves a session's params. */
#include <stdlib.h>
#include <string.h>

#include "params/params.h"
#include "session.h"

/* Starts the next complaint in a list of them. */
static crm_text *complaint(crm_text *error) {
  if (error->length) crm_say(error, "; ");
  return error;
}

bool crm_require_params(crossrig_session *session) {
  size_t missing = 0;
  for (int32_t i = session->model->input_count; i < crm_params_end(session->model); i++) {
    if (session->values[i].data) continue;
    if (!missing) crm_say(&session->error, "call load_params first: there are no values for ");
    crm_list(&session->error, missing++, session->model->sources[i].name);
  }
  return !missing;
}

/* Fills `found`, which is by value, and complains of the names that are left over. */
static bool match_names(crossrig_session *session, const crossrig_params *file,
                        const crossrig_param **found, bool partial) {
  const crm_model *model = session->model;
  crm_text *error = &session->error;
  size_t unknown = 0, missing = 0;
  for (size_t i = 0; i < file->count; i++) {
    const char *name = file->items[i].name;
    int32_t index = crm_find_source(model, model->input_count, crm_params_end(model), name);
    if (index >= 0) {
      found[index] = &file->items[i];
      continue;
    }
    if (!unknown) crm_say(complaint(error), "unknown params: ");
    crm_list(error, unknown++, name);
  }
  for (int32_t i = model->input_count; !partial && i < crm_params_end(model); i++) {
    if (found[i] || model->sources[i].fixed) continue;
    if (!missing) crm_say(complaint(error), "missing params: ");
    crm_list(error, missing++, model->sources[i].name);
  }
  return !unknown && !missing;
}

static bool read_param(const crm_source *source, const crossrig_param *param, crm_array *array,
                       crm_text *error) {
  if (crossrig_type_of(param->dtype) != array->type || param->ndim != array->rank ||
      (array->rank && memcmp(param->shape, array->shape, (size_t)array->rank * sizeof(int64_t)))) {
    return crm_say(complaint(error), "param '%s' is %s %s, but must be %s %s", param->name,
                   crossrig_dtype_name(param->dtype),
                   crossrig_show_shape(param->shape, param->ndim).text, crm_type_name(array->type),
                   CRM_SHAPE(array));
  }
  if (!crm_allocate(array, error)) return false;
  crossrig_param_read(param, array->data);
  return !source->fixed || !memcmp(array->data, source->data, crm_bytes(array)) ||
         crm_say(complaint(error), "param '%s' decides a shape, so its values cannot change",
                 param->name);
}

static bool replace_params(crossrig_session *session, const crossrig_params *file, bool partial) {
  const crm_model *model = session->model;
  int32_t end = crm_params_end(model);
  const crossrig_param **found = crm_zeroed(&session->error, (size_t)end, sizeof *found);
  crm_array *fresh = found ? crm_zeroed(&session->error, (size_t)end, sizeof *fresh) : NULL;
  bool ok = fresh && match_names(session, file, found, partial);
  for (int32_t i = model->input_count; fresh && i < end; i++) {
    fresh[i] = crm_like(&session->values[i]);
    if (found[i]) ok &= read_param(&model->sources[i], found[i], &fresh[i], &session->error);
  }
  for (int32_t i = model->input_count; fresh && i < end; i++) {
    if (ok && found[i]) {
      crm_release(&session->values[i]);
      session->values[i] = fresh[i];
    } else {
      crm_release(&fresh[i]);
    }
  }
  free(found);
  free(fresh);
  return ok;
}

static bool load_params(crossrig_session *session, const void *blob, size_t size, bool partial) {
  crossrig_params file;
  bool ok = crossrig_parse_tvm(&file, blob, size) == CROSSRIG_OK;
  if (ok) {
    ok = replace_params(session, &file, partial);
    crossrig_params_free(&file);
  } else {
    crm_say(&session->error, "the blob cannot be read as TVM params: %s", file.error);
  }
  return ok || crm_say(&session->error, ". No param was changed");
}

crossrig_status crossrig_session_load_params(crossrig_session *session, const void *blob,
                                             size_t size, int partial) {
  return crm_leave(session, crm_enter(session) && load_params(session, blob, size, partial));
}

static bool save_params(crossrig_session *session, void **blob, size_t *size) {
  const crm_model *model = session->model;
  crm_text *error = &session->error;
  size_t count = (size_t)model->param_count;
  const char **names = NULL;
  crossrig_tensor *tensors = NULL;
  bool ok = crm_require_params(session) && (names = crm_zeroed(error, count, sizeof *names)) &&
            (tensors = crm_zeroed(error, count, sizeof *tensors));
  if (ok) {
    for (int32_t i = 0; i < model->param_count; i++) {
      names[i] = model->sources[model->input_count + i].name;
      tensors[i] = crm_as_tensor(&session->values[model->input_count + i]);
    }
    uint64_t needed = crossrig_write_tvm(names, tensors, count, NULL);
    *size = (size_t)needed;
    *blob = crm_zeroed(error, *size == needed ? *size : SIZE_MAX, 1);
    ok = *blob && crossrig_write_tvm(names, tensors, count, *blob);
  }
  free(names);
  free(tensors);
  return ok;
}

crossrig_status crossrig_session_save_params(crossrig_session *session, void **blob, size_t *size) {
  *blob = NULL;
  return crm_leave(session, crm_enter(session) && save_params(session, blob, size));
}
