#include "walk.h"

typedef struct {
  size_t extent, index, step[CROSSRIG_MAX_OPERANDS];
} axis;

static crossrig_status refuse(crossrig_call *call, const crossrig_tensor *operands, int32_t count) {
  crossrig_shape_text shown[CROSSRIG_MAX_OPERANDS] = {{""}, {""}, {""}};
  for (int32_t k = 0; k < count; k++) {
    shown[k] = crossrig_show_shape(operands[k].shape, operands[k].ndim);
  }
  return crossrig_error(call, "shapes %s%s%s and %s do not broadcast", shown[0].text,
                        count > 2 ? ", " : "", count > 2 ? shown[1].text : "",
                        shown[count - 1].text);
}

/* Lists the axes innermost first. Neighbours that every operand crosses evenly become one, so
 * that runs are long. */
static int plan_axes(axis *axes, const int64_t *shape, int32_t ndim,
                     const crossrig_tensor *operands, int32_t count) {
  size_t steps[CROSSRIG_MAX_OPERANDS][CROSSRIG_MAX_RANK];
  for (int32_t k = 0; k < count; k++) {
    crossrig_broadcast_steps(steps[k], ndim, operands[k].shape, operands[k].ndim);
  }
  int used = 0;
  axes[0] = axes[1] = (axis){1, 0, {0}};
  for (int32_t at = ndim - 1; at >= 0; at--) {
    if (shape[at] == 1) continue;
    axis next = {(size_t)shape[at], 0, {0}};
    bool even = used > 0;
    for (int32_t k = 0; k < count; k++) {
      next.step[k] = steps[k][at];
      even = even && next.step[k] == axes[used - 1].step[k] * axes[used - 1].extent;
    }
    if (even) {
      axes[used - 1].extent *= next.extent;
    } else {
      axes[used++] = next;
    }
  }
  return used;
}

/* A plane is the two innermost axes. Moves `offsets` to the next, or returns false after the last.
 */
static bool next_plane(axis *axes, int used, size_t *offsets) {
  for (axis *at = axes + 2; at < axes + used; at++) {
    for (int k = 0; k < CROSSRIG_MAX_OPERANDS; k++) offsets[k] += at->step[k];
    if (++at->index < at->extent) return true;
    for (int k = 0; k < CROSSRIG_MAX_OPERANDS; k++) offsets[k] -= at->step[k] * at->extent;
    at->index = 0;
  }
  return false;
}

crossrig_status crossrig_walk(crossrig_call *call, const crossrig_tensor *operands, int32_t count,
                              crossrig_dtype result, size_t longest, crossrig_visitor visit,
                              const void *context) {
  int64_t shape[CROSSRIG_MAX_RANK] = {0};
  int32_t ndim = 0;
  for (int32_t k = 0; k < count; k++) {
    if (operands[k].ndim > CROSSRIG_MAX_RANK) return CROSSRIG_UNSUPPORTED;
    if (!crossrig_broadcast_shape(shape, &ndim, operands[k].shape, operands[k].ndim)) {
      return refuse(call, operands, count);
    }
  }
  crossrig_run run = {crossrig_output(call, NULL, result, shape, ndim), {{NULL, 0, 0}}, 0, 0};
  if (!run.out) {
    return crossrig_error(call, "an output of shape %s does not fit in memory",
                          crossrig_show_shape(shape, ndim).text);
  }
  if (crossrig_element_count(shape, ndim) == 0) return CROSSRIG_OK;

  axis axes[CROSSRIG_MAX_RANK];
  int used = plan_axes(axes, shape, ndim, operands, count);
  size_t offsets[CROSSRIG_MAX_OPERANDS] = {0};
  for (int32_t k = 0; k < count; k++) {
    run.in[k] = (crossrig_rows){NULL, axes[0].step[k], axes[1].step[k]};
  }
  size_t length = axes[0].extent, rows = axes[1].extent;
  size_t most_rows = rows > 1 && length < longest ? longest / length : 1;
  do {
    for (size_t row = 0; row < rows; row += run.rows) {
      run.rows = rows - row < most_rows ? rows - row : most_rows;
      for (size_t done = 0; done < length; done += run.length) {
        run.length = length - done < longest ? length - done : longest;
        for (int32_t k = 0; k < count; k++) {
          size_t first = offsets[k] + row * run.in[k].row_step + done * run.in[k].step;
          run.in[k].data = (const char *)operands[k].data + first * (operands[k].dtype.bits / 8);
        }
        visit(&run, context);
        run.out += run.rows * run.length * (result.bits / 8);
      }
    }
  } while (next_plane(axes, used, offsets));
  return CROSSRIG_OK;
}
