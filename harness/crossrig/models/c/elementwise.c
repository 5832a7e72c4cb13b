/* Every op that works element by element. Kernels are flat loops: broadcasting is all here. */
#include <stdlib.h>

#include "step.h"

/* An operand that stays put along a row is repeated into a buffer of this many elements. */
#define BLOCK 256

typedef struct {
  const char *source;
  union {
    int64_t integers[BLOCK];
    double reals[BLOCK];
  } elements;
} repeated;

static bool is_compact(const crm_step *step, int32_t operand) {
  return step->node->operands[operand].flags & CRM_COMPACT;
}

static bool refuse_shapes(crm_step *step, const char *problem) {
  int32_t count = step->node->operand_count;
  crm_say(step->error, "shapes ");
  for (int32_t i = 0; i < count; i++) {
    const char *before = i == 0 ? "" : i == count - 1 ? " and " : ", ";
    crm_say(step->error, "%s%s", before, CRM_SHAPE(crm_in(step, i)));
  }
  return crm_say(step->error, " %s", problem);
}

static bool broadcast_shapes(crm_step *step) {
  crm_array *out = step->out;
  for (int32_t i = 0; i < step->node->operand_count; i++) {
    const crm_array *in = crm_in(step, i);
    if (!crossrig_broadcast_shape(out->shape, &out->rank, in->shape, in->rank)) {
      return refuse_shapes(step, "do not broadcast");
    }
  }
  if (step->node->operands[0].flags & CRM_DOMINANT && !crm_same_shape(out, crm_in(step, 0))) {
    return refuse_shapes(step, "do not broadcast to the first");
  }
  return true;
}

static const void *repeat(repeated *buffer, const char *source, size_t length, size_t size) {
  /* A row's first block is its longest, so a buffer that holds this element has enough. */
  if (buffer->source != source) crm_copy_row(&buffer->elements, source, 0, length, size);
  buffer->source = source;
  return &buffer->elements;
}

/* Only operands that may be broadcast have a cursor and a buffer. */
static void run_rows(crm_step *step, const void **in, crm_walk *walk, repeated *buffers) {
  int32_t count = step->node->operand_count;
  size_t block = walk->length, done = 0, out_size = crm_item_size(step->out->type);
  for (int32_t i = 0; i < walk->cursor_count; i++) {
    if (walk->cursors[i].step == 0) block = BLOCK;
  }
  do {
    for (size_t column = 0; column < walk->length; column += block) {
      size_t length = walk->length - column < block ? walk->length - column : block;
      for (int32_t i = 0, strided = 0; i < count; i++) {
        const char *data = crm_in(step, i)->data;
        size_t size = crm_item_size(crm_in(step, i)->type);
        if (is_compact(step, i)) {
          in[i] = data + done * size;
          continue;
        }
        const crm_cursor *cursor = &walk->cursors[strided];
        data += (size_t)cursor->at * size;
        in[i] = cursor->step ? data + column * size : repeat(&buffers[strided], data, length, size);
        strided++;
      }
      step->kernel.map((char *)step->out->data + done * out_size, in, count, length);
      done += length;
    }
  } while (crm_walk_next(walk));
}

static bool run_strided(crm_step *step, const void **in, int32_t strided) {
  crm_array *out = step->out;
  if (!broadcast_shapes(step) || !crm_allocate(out, step->error)) return false;
  if (!crm_count(out)) return true;
  crm_cursor *cursors = crm_zeroed(step->error, (size_t)strided, sizeof *cursors);
  repeated *buffers = cursors ? crm_zeroed(step->error, (size_t)strided, sizeof *buffers) : NULL;
  bool ok = buffers != NULL;
  if (ok) {
    for (int32_t i = 0, next = 0; i < step->node->operand_count; i++) {
      if (is_compact(step, i)) continue;
      const crm_array *operand = crm_in(step, i);
      cursors[next++] = crm_broadcast_cursor(operand->shape, operand->rank, out->rank);
    }
    crm_walk walk = crm_walk_start(out->shape, out->rank, cursors, strided);
    run_rows(step, in, &walk, buffers);
  }
  free(cursors);
  free(buffers);
  return ok;
}

static bool run_compact(crm_step *step, const void **in) {
  *step->out = crm_like(crm_in(step, 0));
  step->out->type = step->node->type;
  if (!crm_allocate(step->out, step->error)) return false;
  for (int32_t i = 0; i < step->node->operand_count; i++) in[i] = crm_in(step, i)->data;
  step->kernel.map(step->out->data, in, step->node->operand_count, crm_count(step->out));
  return true;
}

bool crm_elementwise(crm_step *step) {
  int32_t count = step->node->operand_count, strided = 0;
  for (int32_t i = 0; i < count; i++) strided += !is_compact(step, i);
  const void **in = crm_zeroed(step->error, (size_t)count, sizeof *in);
  bool ok = in && (strided ? run_strided(step, in, strided) : run_compact(step, in));
  free(in);
  return ok;
}
