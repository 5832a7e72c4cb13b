/* Gives each node a backend, and makes a context for each backend that got one.
 *
 * All nodes are placed first, without changing the session, so a refusal leaves the last lowering
 * in use. Then each context gets its nodes as tasks, and the schedule lists all tasks in the
 * graph's order. */
#include <stdlib.h>
#include <string.h>

#include "session.h"

static const crm_backend *find_backend(const char *name, crm_text *error) {
  for (int i = 0; i < CRM_BACKEND_COUNT; i++) {
    if (!strcmp(crm_backends[i].name, name)) return &crm_backends[i];
  }
  crm_say(error, "there is no backend '%s'. The backends are ", name);
  for (size_t i = 0; i < CRM_BACKEND_COUNT; i++) crm_list(error, i, crm_backends[i].name);
  return NULL;
}

static bool read_priority(crossrig_session *session, const char *const *names, int32_t count,
                          const crm_backend **priority) {
  if (count < 1) return crm_say(&session->error, "set_backends needs at least one backend");
  for (int32_t i = 0; i < count; i++) {
    const crm_backend *backend = find_backend(names[i], &session->error);
    if (!backend) return false;
    for (int32_t j = 0; j < i; j++) {
      if (priority[j] == backend) {
        return crm_say(&session->error, "backend '%s' is listed twice", names[i]);
      }
    }
    priority[i] = backend;
  }
  return true;
}

static bool read_overrides(crossrig_session *session, const crossrig_override *overrides,
                           int32_t count, const crm_backend **by_node) {
  const crm_model *model = session->model;
  /* Names are applied second, so that they outrank ops. */
  for (int by_name = 0; by_name <= 1; by_name++) {
    for (const crossrig_override *each = overrides; count && each < overrides + count; each++) {
      const crm_backend *backend = find_backend(each->backend, &session->error);
      if (!backend) return false;
      bool matched = false;
      for (int32_t i = 0; i < model->node_count; i++) {
        bool is_name = !strcmp(model->nodes[i].name, each->op);
        bool is_op = !strcmp(model->nodes[i].op, each->op);
        if (by_name ? is_name : is_op) by_node[i] = backend;
        matched |= is_name || is_op;
      }
      if (!matched) {
        return crm_say(&session->error, "the override for '%s' matches no node's name or op",
                       each->op);
      }
    }
  }
  return true;
}

static bool set_backends(crossrig_session *session, const char *const *names, int32_t count,
                         const crossrig_override *overrides, int32_t override_count) {
  const crm_backend *priority[CRM_BACKEND_COUNT] = {NULL};
  const crm_backend **by_node =
      crm_zeroed(&session->error, (size_t)session->model->node_count, sizeof *by_node);
  if (!by_node || !read_priority(session, names, count, priority) ||
      !read_overrides(session, overrides, override_count, by_node)) {
    free(by_node);
    return false;
  }
  crm_drop_contexts(session);
  free(session->overrides);
  session->overrides = by_node;
  memcpy(session->priority, priority, sizeof priority);
  session->priority_count = count;
  return true;
}

crossrig_status crossrig_session_set_backends(crossrig_session *session,
                                              const char *const *backends, int32_t count,
                                              const crossrig_override *overrides,
                                              int32_t override_count) {
  return crm_leave(session, crm_enter(session) &&
                                set_backends(session, backends, count, overrides, override_count));
}

static const crm_backend *choose(crossrig_session *session, int32_t index, crm_task *task) {
  const crm_backend *candidates[1 + CRM_BACKEND_COUNT];
  const char *reasons[1 + CRM_BACKEND_COUNT];
  int32_t count = 0;
  const crm_backend *first = session->overrides ? session->overrides[index] : NULL;
  if (first) candidates[count++] = first;
  for (int32_t i = 0; i < session->priority_count; i++) {
    if (session->priority[i] != first) candidates[count++] = session->priority[i];
  }
  for (int32_t i = 0; i < count; i++) {
    reasons[i] = candidates[i]->select(task->node, task->role, &task->kernel);
    if (!reasons[i]) return candidates[i];
  }

  crm_text *error = &session->error;
  crm_say(error, "no backend takes node '%s' (%s, %s)", task->node->name, task->node->op,
          crm_type_name(task->node->type));
  for (int32_t i = 0; i < count; i++) {
    crm_say(error, "%s '%s' %s", i ? ";" : ":", candidates[i]->name, reasons[i]);
  }
  if (task->role != CRM_GRADIENT) {
    crm_say(error, ". List 'cpu' in set_backends, as it takes every op");
  } else if (crm_backends[CRM_TRAIN].select(task->node, task->role, &task->kernel)) {
    crm_say(error, ". Train only params that come after this node");
  } else {
    crm_say(error, ". Call set_backends with 'train' before train_prepare");
  }
  return NULL;
}

typedef struct {
  crm_task task;
  ptrdiff_t backend;
} placement;

static bool make_contexts(crossrig_session *session, const placement *placed) {
  int32_t nodes = session->model->node_count, counts[CRM_BACKEND_COUNT] = {0};
  crm_text *error = &session->error;
  for (int32_t i = 0; i < nodes; i++) counts[placed[i].backend]++;
  for (int backend = 0; backend < CRM_BACKEND_COUNT; backend++) {
    if (!counts[backend]) continue;
    crm_context *context = session->contexts[backend] = crm_zeroed(error, 1, sizeof *context);
    if (!context) return false;
    context->tasks = crm_zeroed(error, (size_t)counts[backend], sizeof(crm_task));
    if (!context->tasks) return false;
  }
  session->schedule = crm_zeroed(error, (size_t)nodes, sizeof *session->schedule);
  if (!session->schedule) return false;
  for (int32_t i = 0; i < nodes; i++) {
    crm_context *context = session->contexts[placed[i].backend];
    context->tasks[context->task_count] = placed[i].task;
    session->schedule[i] = &context->tasks[context->task_count++];
  }
  return true;
}

bool crm_lower(crossrig_session *session, const bool *has_gradient) {
  const crm_model *model = session->model;
  placement *placed = crm_zeroed(&session->error, (size_t)model->node_count, sizeof *placed);
  bool ok = placed != NULL;
  for (int32_t i = 0; ok && i < model->node_count; i++) {
    crm_task *task = &placed[i].task;
    task->node = &model->nodes[i];
    task->role = !has_gradient                           ? CRM_INFERENCE
                 : has_gradient[model->source_count + i] ? CRM_GRADIENT
                                                         : CRM_FORWARD;
    const crm_backend *backend = choose(session, i, task);
    ok = backend != NULL;
    if (ok) placed[i].backend = backend - crm_backends;
  }
  /* A lowering that is refused leaves the last one in use. */
  if (ok) {
    crm_drop_contexts(session);
    ok = make_contexts(session, placed);
    session->mode = has_gradient ? CRM_TRAINING : CRM_RUNNING;
    if (!ok) crm_drop_contexts(session);
  }
  free(placed);
  return ok;
}

crossrig_status crossrig_session_prepare(crossrig_session *session) {
  return crm_leave(session, crm_enter(session) && crm_lower(session, NULL));
}
