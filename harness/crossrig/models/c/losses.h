#ifndef CRM_LOSSES_H
#define CRM_LOSSES_H

#include "array.h"

/* Sets *loss, and its gradient for each element of a float32 output that is not empty. */
typedef bool crm_loss(const crm_array *output, const crm_array *wanted, double *loss,
                      float *gradient, crm_text *error);

/* The mean over all elements. */
crm_loss crm_mean_squared_error;

/* The mean over rows of logits. `wanted` has a class for each row, or a probability for each
 * element. */
crm_loss crm_softmax_cross_entropy;

#endif
