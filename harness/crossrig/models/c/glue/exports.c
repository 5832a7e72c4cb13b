/* Offers crossrig_model.h through the runner, for crossrig.models.session.
 *
 * Every export but `open` takes a session's number first. A list of words travels as one text,
 * with a NUL after each word. */
#include <stdlib.h>
#include <string.h>

#include "session.h"

extern const crossrig_library crm_library;

/* Numbers are never used again, so a closed session cannot be taken for a newer one. */
static crossrig_session **sessions;
static size_t session_count;

typedef struct {
  crossrig_call *call;
  const crossrig_tensor *inputs; /* Those after the session's number. */
  int32_t count;
  size_t number;
  crossrig_session *session;
} request;

static crossrig_status malformed(crossrig_call *call) {
  return crossrig_error(call, "wrong arguments: call this through Library.session");
}

static crossrig_status no_room(crossrig_call *call) {
  return crossrig_error(call, "the device is out of memory");
}

static crossrig_status relay(const request *r, crossrig_status status) {
  return status ? crossrig_error(r->call, "%s", crossrig_session_error(r->session)) : CROSSRIG_OK;
}

static size_t length_of(const crossrig_tensor *tensor) {
  return crossrig_element_count(tensor->shape, tensor->ndim);
}

static bool holds(const crossrig_tensor *tensor, crossrig_type type, size_t length) {
  return crossrig_type_of(tensor->dtype) == type && length_of(tensor) == length;
}

/* The words of a text, to be freed. They point into it. NULL if it is no such text. */
static const char **split(const crossrig_tensor *text, int32_t *count) {
  const char *data = text->data;
  size_t length = length_of(text);
  if (!holds(text, CROSSRIG_T_UINT8, length) || (length && data[length - 1])) return NULL;
  const char **words = calloc(length + 1, sizeof *words);
  *count = 0;
  for (size_t at = 0; words && at < length; at += strlen(data + at) + 1) {
    words[(*count)++] = data + at;
  }
  return words;
}

static bool reply(crossrig_call *call, const char *name, const crm_array *array) {
  void *out =
      crossrig_output(call, name, crossrig_dtype_of(array->type), array->shape, array->rank);
  if (out && crm_count(array)) memcpy(out, array->data, crm_bytes(array));
  return out != NULL;
}

static bool reply_bytes(crossrig_call *call, const char *name, void *data, size_t size) {
  return reply(call, name, &(crm_array){CROSSRIG_T_UINT8, 1, {(int64_t)size}, data, false});
}

static crossrig_status open_session(crossrig_call *call, const crossrig_tensor *inputs,
                                    int32_t count) {
  crossrig_session **grown = realloc(sessions, (session_count + 1) * sizeof *grown);
  if (!grown) return no_room(call);
  sessions = grown;
  int32_t words = 0;
  const char **name = count == 1 ? split(inputs, &words) : NULL;
  request r = {.call = call};
  crossrig_status status =
      words == 1 ? crossrig_session_open(&crm_library, *name, &r.session) : malformed(call);
  if (words == 1) status = relay(&r, status);
  free(name);
  int64_t number = (int64_t)session_count;
  if (!status && !reply(call, NULL, &(crm_array){.type = CROSSRIG_T_INT64, .data = &number})) {
    status = no_room(call);
  }
  if (status) {
    crossrig_session_close(r.session);
  } else {
    sessions[session_count++] = r.session;
  }
  return status;
}
CROSSRIG_EXPORT("crossrig.model.open", open_session)

static crossrig_status serve(crossrig_call *call, const crossrig_tensor *inputs, int32_t count,
                             int32_t expected, crossrig_status (*method)(const request *)) {
  if (count < 1 || !holds(inputs, CROSSRIG_T_INT64, 1) ||
      (expected >= 0 && count - 1 != expected)) {
    return malformed(call);
  }
  uint64_t number = *(const uint64_t *)inputs->data;
  if (number >= session_count || !sessions[number]) {
    return crossrig_error(call, "the session is closed; open another with Library.session");
  }
  return method(&(request){call, inputs + 1, count - 1, (size_t)number, sessions[number]});
}

#define ANY_NUMBER (-1)
#define METHOD(name, arguments)                                                           \
  static crossrig_status name(const request *r);                                          \
  static crossrig_status serve_##name(crossrig_call *call, const crossrig_tensor *inputs, \
                                      int32_t count) {                                    \
    return serve(call, inputs, count, arguments, name);                                   \
  }                                                                                       \
  CROSSRIG_EXPORT("crossrig.model." #name, serve_##name)                                  \
  static crossrig_status name(const request *r)

METHOD(end, 0) {
  crossrig_session_close(r->session);
  sessions[r->number] = NULL;
  return CROSSRIG_OK;
}

/* The blob, and whether it may be partial. */
METHOD(load_params, 2) {
  const crossrig_tensor *blob = &r->inputs[0], *partial = &r->inputs[1];
  if (!holds(blob, CROSSRIG_T_UINT8, length_of(blob)) || !holds(partial, CROSSRIG_T_BOOL, 1)) {
    return malformed(r->call);
  }
  return relay(r, crossrig_session_load_params(r->session, blob->data, length_of(blob),
                                               *(const uint8_t *)partial->data));
}

METHOD(save_params, 0) {
  void *blob;
  size_t size;
  crossrig_status status = relay(r, crossrig_session_save_params(r->session, &blob, &size));
  if (!status && !reply_bytes(r->call, NULL, blob, size)) status = no_room(r->call);
  free(blob);
  return status;
}

/* The backends, and each override's op and backend. */
METHOD(set_backends, 2) {
  int32_t count = 0, words = 0;
  const char **backends = split(&r->inputs[0], &count), **pairs = split(&r->inputs[1], &words);
  crossrig_override *overrides = calloc((size_t)words / 2 + 1, sizeof *overrides);
  crossrig_status status;
  if (backends && pairs && overrides) {
    for (int32_t i = 0; i < words / 2; i++) {
      overrides[i] = (crossrig_override){pairs[2 * i], pairs[2 * i + 1]};
    }
    status =
        relay(r, crossrig_session_set_backends(r->session, backends, count, overrides, words / 2));
  } else {
    status = malformed(r->call);
  }
  free(backends);
  free(pairs);
  free(overrides);
  return status;
}

METHOD(prepare, 0) { return relay(r, crossrig_session_prepare(r->session)); }

/* The loss, optimizer and perhaps the output; the trained params, or none for all; and the
 * learning rate, betas and epsilon. */
METHOD(train_prepare, 3) {
  int32_t count = 0, trained = 0;
  const char **words = split(&r->inputs[0], &count), **params = split(&r->inputs[1], &trained);
  const double *numbers = r->inputs[2].data;
  crossrig_status status;
  if (words && params && count >= 2 && holds(&r->inputs[2], CROSSRIG_T_FLOAT64, 4)) {
    crossrig_training training = {.loss = words[0],
                                  .optimizer = words[1],
                                  .output = words[2],
                                  .learning_rate = numbers[0],
                                  .beta1 = numbers[1],
                                  .beta2 = numbers[2],
                                  .epsilon = numbers[3],
                                  .trainable = trained ? params : NULL,
                                  .trainable_count = trained};
    status = relay(r, crossrig_session_train_prepare(r->session, &training));
  } else {
    status = malformed(r->call);
  }
  free(words);
  free(params);
  return status;
}

/* Runs, or with `loss` trains, on the request's named tensors. */
static crossrig_status feed(const request *r, double *loss) {
  crossrig_named_tensor *named = calloc((size_t)r->count + 1, sizeof *named);
  if (!named) return no_room(r->call);
  for (int32_t i = 0; i < r->count; i++) {
    named[i] = (crossrig_named_tensor){crossrig_input_name(r->call, i + 1), r->inputs[i]};
  }
  crossrig_status status = loss ? crossrig_session_train(r->session, named, r->count, loss)
                                : crossrig_session_run(r->session, named, r->count);
  free(named);
  return relay(r, status);
}

METHOD(train, ANY_NUMBER) {
  double loss;
  if (feed(r, &loss)) return CROSSRIG_ERROR;
  crm_array array = {.type = CROSSRIG_T_FLOAT64, .data = &loss};
  return reply(r->call, NULL, &array) ? CROSSRIG_OK : no_room(r->call);
}

METHOD(run, ANY_NUMBER) {
  if (feed(r, NULL)) return CROSSRIG_ERROR;
  const crm_model *model = r->session->model;
  for (int32_t i = 0; i < model->output_count; i++) {
    if (!reply(r->call, model->outputs[i].name, &r->session->results[i].array)) {
      return no_room(r->call);
    }
  }
  return CROSSRIG_OK;
}

static bool reply_node(void *call, const crm_node *node, const crm_array *result) {
  return reply(call, node->name, result);
}

METHOD(trace, ANY_NUMBER) {
  r->session->watcher = reply_node;
  r->session->watcher_context = r->call;
  crossrig_status status = feed(r, NULL);
  r->session->watcher = NULL;
  return status;
}

/* For each context that exists, the name and op of each node in its partial graph. */
METHOD(contexts, 0) {
  bool ok = true;
  for (int backend = 0; ok && backend < CRM_BACKEND_COUNT; backend++) {
    const crm_context *context = r->session->contexts[backend];
    if (!context) continue;
    crm_text words = {0};
    for (int32_t i = 0; i < context->task_count; i++) {
      crm_say(&words, "%s%c%s%c", context->tasks[i].node->name, 0, context->tasks[i].node->op, 0);
    }
    ok = reply_bytes(r->call, crm_backends[backend].name, words.data, words.length);
    crm_text_clear(&words);
  }
  return ok ? CROSSRIG_OK : no_room(r->call);
}
