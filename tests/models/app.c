/* An app that has only two exported libraries and their headers. */
#include <stdio.h>
#include <stdlib.h>

#include "left.h"
#include "right.h"

static float values[2] = {1, 2};
static int64_t shape[2] = {1, 2};
static crossrig_session *session;

static void must(crossrig_status status) {
  if (status == CROSSRIG_OK) return;
  puts(crossrig_session_error(session));
  exit(1);
}

static crossrig_named_tensor named(const char *name) {
  crossrig_named_tensor result = {name, {values, 1, 0, 2, {CROSSRIG_FLOAT, 32, 1}, shape, NULL, 0}};
  return result;
}

/* Runs twice, feeding the first output back in. */
static void run(const char *side, const crossrig_library *library) {
  printf("%s:", side);
  for (int32_t i = 0; crossrig_library_model(library, i); i++) {
    printf(" '%s'", crossrig_library_model(library, i));
  }
  const char *backends[] = {"simd", "cpu"};
  crossrig_named_tensor x = named("x");
  must(crossrig_session_open(library, "net", &session));
  must(crossrig_session_set_backends(session, backends, 2, NULL, 0));
  must(crossrig_session_prepare(session));
  must(crossrig_session_run(session, &x, 1));
  x.tensor = *crossrig_session_output(session, "y");
  must(crossrig_session_run(session, &x, 1));
  const float *y = crossrig_session_output(session, "y")->data;
  printf(" %g %g\n", y[0], y[1]);
  crossrig_session_close(session);
}

/* Trains, and goes through the ways that a call can fail with memory in hand. */
static int train(void) {
  const char *backend = "train";
  crossrig_training training = {"mse", "adam", 0.1, 0.9, 0.999, 1e-8, NULL, NULL, 0};
  crossrig_named_tensor batch[2];
  batch[0] = named("x");
  batch[1] = named("y");
  double first, last;
  void *blob;
  size_t size;
  must(crossrig_session_open(left_library(), "net", &session));
  int refusals = crossrig_session_train_prepare(session, &training) != CROSSRIG_OK;
  must(crossrig_session_set_backends(session, &backend, 1, NULL, 0));
  must(crossrig_session_train_prepare(session, &training));
  must(crossrig_session_train(session, batch, 2, &first));
  must(crossrig_session_save_params(session, &blob, &size));
  must(crossrig_session_load_params(session, blob, size, 0));
  refusals += crossrig_session_load_params(session, blob, size - 1, 0) != CROSSRIG_OK;
  free(blob);
  must(crossrig_session_train(session, batch, 2, &last));
  batch[1].tensor.ndim = 1;
  refusals += crossrig_session_train(session, batch, 2, &last) != CROSSRIG_OK;
  crossrig_session_close(session);
  return last < first && refusals == 3;
}

int main(void) {
  run("left", left_library());
  run("right", right_library());
  if (crossrig_session_open(right_library(), "only */ left", &session)) {
    puts(crossrig_session_error(session));
  }
  crossrig_session_close(session);
  printf("trained: %d\n", train());
  return 0;
}
