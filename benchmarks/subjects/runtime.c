/* An ONNX runtime for float32, with Identity, Relu, Neg, Add, Sub and Mul. */
#include <crossrig.h>
#include <setjmp.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_RANK = 8, MAX_VALUES = 256, FLOAT32 = 1, INVALID = 1, UNSUPPORTED = 2 };

typedef struct {
  const uint8_t *at, *end;
} bytes;

typedef struct {
  uint32_t number;
  int has_length;
  uint64_t value;
  bytes content;
} field;

typedef struct {
  bytes name;
  int rank;
  int64_t shape[MAX_RANK];
  size_t count;
  float *data; /* NULL for a weight of another dtype. */
} value;

static jmp_buf escape;
static value values[MAX_VALUES];
static int value_count;

static void require(int holds, int otherwise) {
  if (!holds) longjmp(escape, otherwise);
}

static size_t length_of(bytes b) { return (size_t)(b.end - b.at); }
static bytes text(const char *s) { return (bytes){(void *)s, (const uint8_t *)s + strlen(s)}; }

static int same(bytes a, bytes b) {
  return length_of(a) == length_of(b) && (!length_of(a) || !memcmp(a.at, b.at, length_of(a)));
}

static uint64_t varint(bytes *b) {
  uint64_t number = 0;
  for (int shift = 0;; shift += 7) {
    require(b->at < b->end && shift < 64, INVALID);
    number |= (uint64_t)(*b->at & 127) << shift;
    if (*b->at++ < 128) return number;
  }
}

static int next(bytes *message, field *f) {
  if (message->at == message->end) return 0;
  uint64_t tag = varint(message), kind = tag & 7;
  *f = (field){(uint32_t)(tag >> 3), kind == 2, kind == 0 || kind == 2 ? varint(message) : 0, {0}};
  uint64_t size = kind == 2 ? f->value : kind == 1 ? 8 : kind == 5 ? 4 : 0;
  require(size <= length_of(*message), INVALID);
  f->content = (bytes){message->at, message->at + size};
  message->at += size;
  return 1;
}

/* The last field of that number. */
static field field_of(bytes message, uint32_t number) {
  field found = {0};
  for (field f; next(&message, &f);) found = f.number == number ? f : found;
  return found;
}

static value *new_value(bytes name) {
  require(value_count < MAX_VALUES, UNSUPPORTED);
  values[value_count] = (value){name, 0, {0}, 1, NULL};
  return &values[value_count++];
}

static void add_axis(value *v, uint64_t extent) {
  require(v->rank < MAX_RANK && extent < 1 << 28, UNSUPPORTED);
  require((uint64_t)v->count * extent < 1 << 28, UNSUPPORTED);
  v->shape[v->rank++] = (int64_t)extent;
  v->count *= (size_t)extent;
}

static void allocate(value *v) { require(!!(v->data = malloc(4 * v->count + 1)), UNSUPPORTED); }

static const value *find(bytes name) {
  for (int i = value_count; i--;) {
    if (same(values[i].name, name)) {
      require(values[i].data != NULL, UNSUPPORTED);
      return &values[i];
    }
  }
  longjmp(escape, INVALID);
}

static void read_weight(bytes tensor, bytes name) {
  value *v = new_value(name);
  if (field_of(tensor, 2).value != FLOAT32) return;
  require(field_of(tensor, 14).value == 0, UNSUPPORTED); /* It lies in another file. */
  field f;
  for (bytes rest = tensor; next(&rest, &f);) {
    if (f.number == 1 && !f.has_length) add_axis(v, f.value);
    while (f.number == 1 && length_of(f.content)) add_axis(v, varint(&f.content));
  }
  allocate(v);
  size_t filled = 0;
  for (bytes rest = tensor; next(&rest, &f);) {
    for (; (f.number == 4 || f.number == 9) && length_of(f.content) >= 4; f.content.at += 4) {
      const uint8_t *b = f.content.at;
      uint32_t bits = b[0] | (uint32_t)b[1] << 8 | (uint32_t)b[2] << 16 | (uint32_t)b[3] << 24;
      require(filled < v->count, INVALID);
      memcpy(&v->data[filled++], &bits, 4);
    }
  }
  require(filled == v->count, INVALID);
}

static void compute(int op, const value *a, const value *b, value *y) {
  const value *operands[2] = {a, b};
  int rank = a->rank > b->rank ? a->rank : b->rank;
  int64_t extents[2][MAX_RANK], index[MAX_RANK] = {0};
  size_t steps[2][MAX_RANK], at[2] = {0, 0};
  for (int k = 0; k < 2; k++) {
    size_t step = 1;
    for (int axis = rank; axis--;) {
      int own = axis - rank + operands[k]->rank;
      extents[k][axis] = own < 0 ? 1 : operands[k]->shape[own];
      steps[k][axis] = extents[k][axis] == 1 ? 0 : step;
      step *= (size_t)extents[k][axis];
    }
  }
  for (int axis = 0; axis < rank; axis++) {
    int64_t m = extents[0][axis], n = extents[1][axis];
    require(m == n || m == 1 || n == 1, INVALID);
    add_axis(y, (uint64_t)(m == 1 ? n : m));
  }
  allocate(y);
  for (size_t i = 0; i < y->count; i++) {
    float p = a->data[at[0]], q = b->data[at[1]];
    if (op == 0) memcpy(&y->data[i], &a->data[at[0]], 4);
    if (op == 1) y->data[i] = p < 0 ? 0 : p;
    if (op == 2) y->data[i] = -p;
    if (op >= 3) y->data[i] = op == 3 ? p + q : op == 4 ? p - q : p * q;
    for (int axis = rank; axis--;) {
      for (int k = 0; k < 2; k++) at[k] += steps[k][axis];
      if (++index[axis] < y->shape[axis]) break;
      for (int k = 0; k < 2; k++) at[k] -= steps[k][axis] * (size_t)y->shape[axis];
      index[axis] = 0;
    }
  }
}

static void run_node(bytes node) {
  static const char *const OPS[] = {"Identity", "Relu", "Neg", "Add", "Sub", "Mul"};
  bytes type = field_of(node, 4).content, output = field_of(node, 2).content;
  field f = field_of(node, 5);
  if (same(type, text("Constant")) && (f = field_of(f.content, 5)).number) {
    read_weight(f.content, output);
    return;
  }
  int op = 0, count = 0;
  while (!same(type, text(OPS[op]))) require(++op < 6, UNSUPPORTED);
  require(!f.number, UNSUPPORTED); /* Old opsets' attributes. */
  const value *inputs[2];
  for (bytes rest = node; next(&rest, &f);) {
    if (f.number != 1) continue;
    require(count < 2, INVALID);
    inputs[count++] = find(f.content);
  }
  require(count == (op < 3 ? 1 : 2), INVALID);
  compute(op, inputs[0], inputs[count - 1], new_value(output));
}

static void run_graph(crossrig_call *call, const crossrig_tensor *in, int32_t count) {
  const uint8_t *file = in->data;
  bytes graph = field_of((bytes){file, file + in->shape[0]}, 7).content;
  field f;
  require(graph.at != NULL, INVALID);
  for (bytes rest = graph; next(&rest, &f);) {
    if (f.number == 5) read_weight(f.content, field_of(f.content, 8).content);
  }
  for (int32_t i = 1; i < count; i++) {
    require(in[i].dtype.code == CROSSRIG_FLOAT && in[i].dtype.bits == 32, UNSUPPORTED);
    value *v = new_value(text(crossrig_input_name(call, i)));
    for (int axis = 0; axis < in[i].ndim; axis++) add_axis(v, (uint64_t)in[i].shape[axis]);
    allocate(v);
    memcpy(v->data, in[i].data, 4 * v->count);
  }
  for (bytes rest = graph; next(&rest, &f);) {
    if (f.number == 1) run_node(f.content);
  }
  for (bytes rest = graph; next(&rest, &f);) {
    if (f.number != 12) continue;
    const value *v = find(field_of(f.content, 1).content);
    char name[256] = {0};
    require(length_of(v->name) < sizeof name, UNSUPPORTED);
    memcpy(name, v->name.at, length_of(v->name));
    crossrig_dtype float32 = {CROSSRIG_FLOAT, 32, 1};
    void *out = crossrig_output(call, name, float32, v->shape, v->rank);
    require(out != NULL, INVALID);
    memcpy(out, v->data, 4 * v->count);
  }
}

static crossrig_status run(crossrig_call *call, const crossrig_tensor *in, int32_t count) {
  while (value_count) free(values[--value_count].data);
  switch (setjmp(escape)) {
    case INVALID:
      return crossrig_error(call, "the model or its inputs are invalid");
    case UNSUPPORTED:
      return CROSSRIG_UNSUPPORTED;
    default:
      run_graph(call, in, count);
      return CROSSRIG_OK;
  }
}

CROSSRIG_EXPORT("run_model_onnx", run)
