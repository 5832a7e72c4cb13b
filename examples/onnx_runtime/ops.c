/* The ops, and the loop that runs them. Whatever they do not offer is declined, never guessed. */
#include <math.h>
#include <string.h>

#include "tiny.h"

typedef struct {
  arena *memory;
  const node *node;
  int64_t opset;
  const tensor *in[5];
} call;

static const attribute *get(const call *c, const char *name) {
  const attribute *a = c->node->attributes;
  while (a && strcmp(a->name, name) != 0) a = a->next;
  return a;
}

static int64_t get_int(const call *c, const char *name, int index, int64_t otherwise) {
  const attribute *a = get(c, name);
  return a && index < a->count ? a->ints[index] : otherwise;
}

static float get_real(const call *c, const char *name, float otherwise) {
  return get(c, name) ? get(c, name)->real : otherwise;
}

static int is(const call *c, const char *op) { return strcmp(c->node->op, op) == 0; }

/* An input's floats. A rank of -1 is any. */
static const float *floats(const call *c, int index, int rank) {
  const tensor *t = c->in[index];
  require(t != NULL, "an input is missing");
  offered(t->type == F32 && (rank < 0 || t->rank == rank));
  return t->data;
}

static size_t product(const tensor *t, int from, int to) {
  size_t count = 1;
  for (int axis = from; axis < to; axis++) count *= (size_t)t->dims[axis];
  return count;
}

static int get_axis(const call *c, int otherwise, int most) {
  int64_t axis = get_int(c, "axis", 0, otherwise);
  if (axis < 0) axis += c->in[0]->rank;
  require(axis >= 0 && axis <= most, "the axis is out of range");
  return (int)axis;
}

/* Counted from the last axis. An axis that a tensor lacks is 1. */
static int64_t dim_back(const tensor *t, int back) {
  return back <= t->rank ? t->dims[t->rank - back] : 1;
}

/* Where element `index` of y lies in an operand that is broadcast to it. */
static size_t source_index(const tensor *operand, const tensor *y, size_t index) {
  size_t at = 0, stride = 1;
  if (operand->count == y->count) return index;
  for (int back = 1; back <= operand->rank; back++) {
    size_t own = (size_t)dim_back(operand, back), full = (size_t)dim_back(y, back);
    if (own != 1) at += index % full * stride;
    index /= full, stride *= own;
  }
  return at;
}

enum { ADD, SUB, MUL, DIV, MAX, MIN };

static float float_op(int op, float a, float b) {
  if (op == ADD) return a + b;
  if (op == SUB) return a - b;
  if (op == MUL) return a * b;
  if (op == DIV) return a / b;
  if (op == MAX) return a > b ? a : b;
  return a < b ? a : b;
}

static int64_t int_op(int op, int64_t a, int64_t b) {
  if (op == ADD) return (int64_t)((uint64_t)a + (uint64_t)b);
  if (op == SUB) return (int64_t)((uint64_t)a - (uint64_t)b);
  if (op == MUL) return (int64_t)((uint64_t)a * (uint64_t)b);
  if (op == MAX) return a > b ? a : b;
  if (op == MIN) return a < b ? a : b;
  require(b != 0, "division by zero");
  return b == -1 ? (int64_t)(0 - (uint64_t)a) : a / b;
}

static tensor *binary(const call *c) {
  static const char *const names[] = {"Add", "Sub", "Mul", "Div", "Max", "Min"};
  const tensor *a = c->in[0], *b = c->in[1];
  int op = 0;
  while (!is(c, names[op])) op++;
  offered(b && !c->in[2] && a->type == b->type && (a->type == F32 || a->type == I64));
  int64_t dims[MAX_RANK];
  int rank = a->rank > b->rank ? a->rank : b->rank;
  for (int back = 1; back <= rank; back++) {
    int64_t m = dim_back(a, back), n = dim_back(b, back);
    require(m == n || m == 1 || n == 1, "the shapes do not broadcast");
    dims[rank - back] = m == 1 ? n : m;
  }
  tensor *y = new_tensor(c->memory, a->type, rank, dims);
  for (size_t i = 0; i < y->count; i++) {
    size_t p = source_index(a, y, i), q = source_index(b, y, i);
    if (y->type == F32)
      ((float *)y->data)[i] = float_op(op, ((float *)a->data)[p], ((float *)b->data)[q]);
    else
      ((int64_t *)y->data)[i] = int_op(op, ((int64_t *)a->data)[p], ((int64_t *)b->data)[q]);
  }
  return y;
}

static tensor *like_input(const call *c) {
  return new_tensor(c->memory, F32, c->in[0]->rank, c->in[0]->dims);
}

static tensor *relu(const call *c) {
  const float *x = floats(c, 0, -1);
  tensor *y = like_input(c);
  for (size_t i = 0; i < y->count; i++) ((float *)y->data)[i] = x[i] < 0 ? 0 : x[i];
  return y;
}

/* How a window slides along one axis of an image. */
typedef struct {
  long size, kernel, stride, dilation, pad, out;
} slide;

static slide get_slide(const call *c, int axis, int64_t kernel) {
  const attribute *automatic = get(c, "auto_pad");
  slide s = {.size = (long)c->in[0]->dims[2 + axis], .kernel = (long)kernel};
  offered((!automatic || !strcmp(automatic->text, "NOTSET")) && !get_int(c, "ceil_mode", 0, 0));
  s.stride = (long)get_int(c, "strides", axis, 1);
  s.dilation = (long)get_int(c, "dilations", axis, 1);
  s.pad = (long)get_int(c, "pads", axis, 0);
  long padded = s.size + s.pad + (long)get_int(c, "pads", 2 + axis, 0);
  long reach = (s.kernel - 1) * s.dilation + 1;
  require(s.kernel > 0 && s.stride > 0 && reach > 0 && reach <= padded, "the window does not fit");
  s.out = (padded - reach) / s.stride + 1;
  return s;
}

/* Takes one place in the kernel through a whole image. With no weight, it keeps the maximum. */
static void tap(float *y, const float *x, slide v, slide h, long place, const float *weight) {
  long top = place / h.kernel * v.dilation - v.pad, left = place % h.kernel * h.dilation - h.pad;
  for (long row = 0, r = top; row < v.out; row++, r += v.stride) {
    if (r < 0 || r >= v.size) continue;
    for (long column = 0, k = left; column < h.out; column++, k += h.stride) {
      if (k < 0 || k >= h.size) continue;
      float value = x[r * h.size + k], *out = &y[row * h.out + column];
      *out = weight ? *out + *weight * value : value > *out ? value : *out;
    }
  }
}

static tensor *conv(const call *c) {
  const float *x = floats(c, 0, 4), *w = floats(c, 1, 4), *bias = c->in[2] ? floats(c, 2, 1) : NULL;
  const int64_t *in = c->in[0]->dims, *filter = c->in[1]->dims;
  long groups = (long)get_int(c, "group", 0, 1), maps = (long)filter[0], depth = (long)filter[1];
  require(groups > 0 && in[1] == groups * depth && maps % groups == 0, "the channels differ");
  require(!bias || c->in[2]->dims[0] == maps, "the bias has the wrong length");
  slide v = get_slide(c, 0, filter[2]), h = get_slide(c, 1, filter[3]);
  tensor *y = new_tensor(c->memory, F32, 4, (int64_t[]){in[0], maps, v.out, h.out});
  long area = v.kernel * h.kernel;
  for (long plane = 0; plane < in[0] * maps; plane++) {
    long map = plane % maps, first = plane / maps * (long)in[1] + map / (maps / groups) * depth;
    float *out = (float *)y->data + plane * v.out * h.out;
    for (long i = 0; i < v.out * h.out; i++) out[i] = bias ? bias[map] : 0;
    for (long i = 0; i < depth * area; i++)
      tap(out, x + (first + i / area) * v.size * h.size, v, h, i % area,
          &w[map * depth * area + i]);
  }
  return y;
}

static tensor *max_pool(const call *c) {
  const float *x = floats(c, 0, 4);
  const int64_t *in = c->in[0]->dims;
  slide v = get_slide(c, 0, get_int(c, "kernel_shape", 0, 0));
  slide h = get_slide(c, 1, get_int(c, "kernel_shape", 1, 0));
  tensor *y = new_tensor(c->memory, F32, 4, (int64_t[]){in[0], in[1], v.out, h.out});
  float *out = y->data;
  for (size_t i = 0; i < y->count; i++) out[i] = -INFINITY;
  for (long plane = 0; plane < in[0] * in[1]; plane++)
    for (long place = 0; place < v.kernel * h.kernel; place++)
      tap(out + plane * v.out * h.out, x + plane * v.size * h.size, v, h, place, NULL);
  return y;
}

static tensor *global_average_pool(const call *c) {
  const float *x = floats(c, 0, 4);
  const int64_t *in = c->in[0]->dims;
  tensor *y = new_tensor(c->memory, F32, 4, (int64_t[]){in[0], in[1], 1, 1});
  size_t area = product(c->in[0], 2, 4);
  for (size_t plane = 0; plane < y->count; plane++) {
    float sum = 0;
    for (size_t i = 0; i < area; i++) sum += x[plane * area + i];
    ((float *)y->data)[plane] = sum / (float)area;
  }
  return y;
}

static tensor *batch_normalization(const call *c) {
  const float *x = floats(c, 0, -1), *scale = floats(c, 1, 1), *bias = floats(c, 2, 1);
  const float *mean = floats(c, 3, 1), *variance = floats(c, 4, 1);
  offered(c->in[0]->rank >= 2 && !get_int(c, "training_mode", 0, 0));
  size_t channels = (size_t)c->in[0]->dims[1], area = product(c->in[0], 2, c->in[0]->rank);
  for (int i = 1; i < 5; i++) require(c->in[i]->count == channels, "the channels differ");
  float epsilon = get_real(c, "epsilon", 1e-5f);
  tensor *y = like_input(c);
  for (size_t i = 0; i < y->count; i++) {
    size_t k = i / area % channels;
    ((float *)y->data)[i] = (x[i] - mean[k]) / sqrtf(variance[k] + epsilon) * scale[k] + bias[k];
  }
  return y;
}

static tensor *gemm(const call *c) {
  const float *a = floats(c, 0, 2), *b = floats(c, 1, 2), *add = c->in[2] ? floats(c, 2, -1) : NULL;
  int turn_a = get_int(c, "transA", 0, 0) != 0, turn_b = get_int(c, "transB", 0, 0) != 0;
  long m = (long)c->in[0]->dims[turn_a], k = (long)c->in[0]->dims[!turn_a];
  long n = (long)c->in[1]->dims[!turn_b];
  float alpha = get_real(c, "alpha", 1), beta = get_real(c, "beta", 1);
  require(c->in[1]->dims[turn_b] == k, "the inner dimensions differ");
  tensor *y = new_tensor(c->memory, F32, 2, (int64_t[]){m, n});
  for (int back = 1; add && back <= c->in[2]->rank; back++) {
    int64_t own = dim_back(c->in[2], back);
    require(own == 1 || own == dim_back(y, back), "the bias does not broadcast");
  }
  for (long at = 0; at < m * n; at++) {
    long i = at / n, j = at % n;
    float sum = 0;
    for (long p = 0; p < k; p++)
      sum += a[turn_a ? p * m + i : i * k + p] * b[turn_b ? j * k + p : p * n + j];
    float extra = add ? beta * add[source_index(c->in[2], y, (size_t)at)] : 0;
    ((float *)y->data)[at] = alpha * sum + extra;
  }
  return y;
}

static tensor *softmax(const call *c) {
  const float *x = floats(c, 0, -1);
  int rank = c->in[0]->rank, axis = get_axis(c, c->opset < 13 ? 1 : -1, rank - 1);
  int end = c->opset < 13 ? rank : axis + 1; /* It once took all the later axes too. */
  tensor *y = like_input(c);
  size_t length = product(y, axis, end), step = product(y, end, rank);
  for (size_t line = 0; length && line < y->count / length; line++) {
    size_t start = line / step * length * step + line % step;
    float most = -INFINITY, total = 0, *out = (float *)y->data + start;
    for (size_t i = 0; i < length; i++) most = fmaxf(most, x[start + i * step]);
    for (size_t i = 0; i < length; i++) total += out[i * step] = expf(x[start + i * step] - most);
    for (size_t i = 0; i < length; i++) out[i * step] /= total;
  }
  return y;
}

static tensor *with_shape(const call *c, int rank, const int64_t *dims) {
  tensor *y = new_tensor(c->memory, c->in[0]->type, rank, dims);
  require(y->count == c->in[0]->count, "the shape has another number of elements");
  memcpy(y->data, c->in[0]->data, y->count * type_size(y->type));
  return y;
}

static tensor *flatten(const call *c) {
  const tensor *x = c->in[0];
  int axis = get_axis(c, 1, x->rank);
  int64_t dims[] = {(int64_t)product(x, 0, axis), (int64_t)product(x, axis, x->rank)};
  return with_shape(c, 2, dims);
}

static tensor *reshape(const call *c) {
  const tensor *x = c->in[0], *shape = c->in[1];
  int64_t dims[MAX_RANK], *open = NULL;
  uint64_t known = 1;
  require(shape && shape->type == I64, "the shape is missing");
  offered(shape->count <= MAX_RANK);
  for (int i = 0; i < (int)shape->count; i++) {
    dims[i] = ((int64_t *)shape->data)[i];
    if (dims[i] == 0 && i < x->rank && !get_int(c, "allowzero", 0, 0)) dims[i] = x->dims[i];
    if (dims[i] == -1)
      open = &dims[i];
    else
      known *= (uint64_t)dims[i];
  }
  if (open && known) *open = (int64_t)(x->count / known);
  return with_shape(c, (int)shape->count, dims);
}

static float from_half(uint16_t half) {
  int exponent = half >> 10 & 31, fraction = half & 1023;
  float size = ldexpf((float)(1024 + fraction), exponent - 25);
  if (exponent == 0) size = ldexpf((float)fraction, -24);
  if (exponent == 31) size = fraction ? NAN : INFINITY;
  return half >> 15 ? -size : size;
}

static tensor *cast(const call *c) {
  const tensor *x = c->in[0];
  offered(x->type == F16 && get_int(c, "to", 0, 0) == F32);
  tensor *y = like_input(c);
  for (size_t i = 0; i < y->count; i++) ((float *)y->data)[i] = from_half(((uint16_t *)x->data)[i]);
  return y;
}

static tensor *constant(const call *c) {
  offered(get(c, "value") != NULL);
  return load_tensor(c->memory, get(c, "value")->value);
}

static const struct {
  const char *name;
  tensor *(*compute)(const call *);
} OPS[] = {
    {"Add", binary},
    {"BatchNormalization", batch_normalization},
    {"Cast", cast},
    {"Constant", constant},
    {"Conv", conv},
    {"Div", binary},
    {"Flatten", flatten},
    {"Gemm", gemm},
    {"GlobalAveragePool", global_average_pool},
    {"Max", binary},
    {"MaxPool", max_pool},
    {"Min", binary},
    {"Mul", binary},
    {"Relu", relu},
    {"Reshape", reshape},
    {"Softmax", softmax},
    {"Sub", binary},
};

tensor *run(arena *memory, const model *loaded, tensor *values) {
  for (const node *n = loaded->nodes; n; n = n->next) {
    call c = {memory, n, loaded->opset, {NULL}};
    size_t op = 0;
    while (!is(&c, OPS[op].name)) offered(++op < sizeof OPS / sizeof *OPS);
    for (int i = 0; i < n->input_count; i++) {
      c.in[i] = find(values, n->inputs[i]);
      if (!c.in[i]) c.in[i] = find(loaded->weights, n->inputs[i]);
      require(c.in[i] || !*n->inputs[i], "a node needs a tensor that nothing defines");
    }
    require(c.in[0] || is(&c, "Constant"), "a node has no input");
    tensor *y = OPS[op].compute(&c);
    y->name = n->output, y->next = values, values = y;
  }
  return values;
}
