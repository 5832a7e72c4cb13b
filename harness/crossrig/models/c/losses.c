#include "losses.h"

#include <math.h>

static bool is_like(const crm_array *wanted, const crm_array *output) {
  return wanted->type == CROSSRIG_T_FLOAT32 && crm_same_shape(wanted, output);
}

static bool refuse(const crm_array *wanted, const crm_array *output, crm_text *error) {
  return crm_say(error, "the wanted values are %s of shape %s, but must be float32 of shape %s",
                 crm_type_name(wanted->type), CRM_SHAPE(wanted), CRM_SHAPE(output));
}

bool crm_mean_squared_error(const crm_array *output, const crm_array *wanted, double *loss,
                            float *gradient, crm_text *error) {
  if (!is_like(wanted, output)) return refuse(wanted, output, error);
  const float *y = output->data, *t = wanted->data;
  size_t count = crm_count(output);
  double total = 0;
  for (size_t i = 0; i < count; i++) {
    double difference = (double)y[i] - t[i];
    total += difference * difference;
    gradient[i] = (float)(2 * difference / (double)count);
  }
  *loss = total / (double)count;
  return true;
}

/* `weights` is NULL where all the weight is on `label`. */
static double row_entropy(const float *logits, size_t classes, const float *weights, size_t label,
                          double scale, float *gradient) {
  double top = -INFINITY, total = 0, mass = weights ? 0 : 1, entropy = 0;
  for (size_t j = 0; j < classes; j++) top = logits[j] > top ? logits[j] : top;
  for (size_t j = 0; j < classes; j++) {
    total += exp(logits[j] - top);
    if (weights) mass += weights[j];
  }
  double log_total = log(total);
  for (size_t j = 0; j < classes; j++) {
    double log_probability = logits[j] - top - log_total;
    double weight = weights ? weights[j] : j == label;
    if (weight != 0) entropy -= weight * log_probability;
    gradient[j] = (float)((mass * exp(log_probability) - weight) * scale);
  }
  return entropy * scale;
}

bool crm_softmax_cross_entropy(const crm_array *output, const crm_array *wanted, double *loss,
                               float *gradient, crm_text *error) {
  if (output->rank == 0) return crm_say(error, "the output has no axis of classes");
  crm_array rows = crm_like(output);
  rows.rank--;
  bool labelled = wanted->type == CROSSRIG_T_INT32 || wanted->type == CROSSRIG_T_INT64;
  if (labelled ? !crm_same_shape(wanted, &rows) : !is_like(wanted, output)) {
    refuse(wanted, output, error);
    return crm_say(error, ", or int32 or int64 classes of shape %s", CRM_SHAPE(&rows));
  }
  size_t classes = (size_t)output->shape[rows.rank], count = crm_count(&rows);
  double total = 0;
  for (size_t row = 0; row < count; row++) {
    int64_t label = labelled ? crm_index_at(wanted, row) : 0;
    if (label < 0 || label >= (int64_t)classes) {
      return crm_say(error, "class %lld is out of range: the output has %zu classes",
                     (long long)label, classes);
    }
    size_t first = row * classes;
    total += row_entropy((const float *)output->data + first, classes,
                         labelled ? NULL : (const float *)wanted->data + first, (size_t)label,
                         1 / (double)count, gradient + first);
  }
  *loss = total;
  return true;
}
