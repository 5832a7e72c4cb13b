/* Runs the models of a library that crossrig built.
 *
 * Sessions share nothing that changes, so each thread may have its own. A function that fails
 * returns CROSSRIG_ERROR, and crossrig_session_error() then says why. */
#ifndef CROSSRIG_MODEL_H
#define CROSSRIG_MODEL_H

#include <stddef.h>

#include "crossrig.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct crossrig_library crossrig_library;
typedef struct crossrig_session crossrig_session;

/* Data is row-major, in this CPU's byte order, and aligned for its dtype. Strides are NULL. */
typedef struct {
  const char *name;
  crossrig_tensor tensor;
} crossrig_named_tensor;

/* The name of each model in turn, then NULL. */
const char *crossrig_library_model(const crossrig_library *library, int32_t index);

/* Close the session even if this fails: it holds the error. */
crossrig_status crossrig_session_open(const crossrig_library *library, const char *model,
                                      crossrig_session **session);
void crossrig_session_close(crossrig_session *session);
const char *crossrig_session_error(const crossrig_session *session);

/* Copies every param from a TVM params blob, or none. With `partial`, the blob may lack some. */
crossrig_status crossrig_session_load_params(crossrig_session *session, const void *blob,
                                             size_t size, int partial);

/* The caller passes *blob to free(). */
crossrig_status crossrig_session_save_params(crossrig_session *session, void **blob, size_t *size);

typedef struct {
  const char *op; /* A node's name, or an op such as "MatMul". A node's name outranks an op. */
  const char *backend;
} crossrig_override;

/* Backends are "cpu", "simd" and "train", best first. The session must be prepared again. */
crossrig_status crossrig_session_set_backends(crossrig_session *session,
                                              const char *const *backends, int32_t count,
                                              const crossrig_override *overrides,
                                              int32_t override_count);

crossrig_status crossrig_session_prepare(crossrig_session *session);
crossrig_status crossrig_session_run(crossrig_session *session, const crossrig_named_tensor *inputs,
                                     int32_t count);

/* An output of the last run, or NULL. It lasts until the next run returns. */
const crossrig_tensor *crossrig_session_output(const crossrig_session *session, const char *name);

typedef struct {
  const char *loss;      /* "mse" or "softmax_cross_entropy" */
  const char *optimizer; /* "sgd" or "adam" */
  double learning_rate;
  double beta1, beta2, epsilon; /* Adam's; usually 0.9, 0.999 and 1e-8. */
  const char *output;           /* NULL if the model has only one. */
  const char *const *trainable; /* NULL for every float32 param. */
  int32_t trainable_count;
} crossrig_training;

crossrig_status crossrig_session_train_prepare(crossrig_session *session,
                                               const crossrig_training *training);

/* One step. `tensors` are the inputs, and the wanted values under the output's name.
 * *loss is the loss before the step. */
crossrig_status crossrig_session_train(crossrig_session *session,
                                       const crossrig_named_tensor *tensors, int32_t count,
                                       double *loss);

#ifdef __cplusplus
}
#endif
#endif
