/* Stands in for a user's app. It links two exported libraries, each with a model named "net". */
#include <string.h>

#include "left.h"
#include "right.h"

static crossrig_status run(crossrig_call *call, const char *side, const crossrig_library *library,
                           const crossrig_tensor *x) {
  crossrig_session *session;
  crossrig_named_tensor input = {"x", *x};
  crossrig_status status = CROSSRIG_OK;
  if (crossrig_session_open(library, "net", &session) || crossrig_session_prepare(session) ||
      crossrig_session_run(session, &input, 1)) {
    status = crossrig_error(call, "%s", crossrig_session_error(session));
  } else {
    const crossrig_tensor *y = crossrig_session_output(session, "y");
    void *out = crossrig_output(call, side, y->dtype, y->shape, y->ndim);
    if (out) memcpy(out, y->data, (size_t)(y->shape[0] * y->shape[1]) * sizeof(float));
  }
  crossrig_session_close(session);
  return status;
}

static crossrig_status run_both(crossrig_call *call, const crossrig_tensor *inputs, int32_t count) {
  if (count != 1) return crossrig_error(call, "expected one input");
  if (run(call, "left", left_library(), inputs)) return CROSSRIG_ERROR;
  return run(call, "right", right_library(), inputs);
}
CROSSRIG_EXPORT("run_both", run_both)
