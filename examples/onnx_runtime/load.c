/* Reads the protobuf of an ONNX file. */
#include <stdlib.h>
#include <string.h>

#include "tiny.h"

jmp_buf tiny_escape;
const char *tiny_reason;

void require(int holds, const char *reason) {
  if (holds) return;
  tiny_reason = reason;
  longjmp(tiny_escape, TINY_INVALID);
}

void offered(int holds) {
  if (!holds) longjmp(tiny_escape, TINY_UNSUPPORTED);
}

struct block {
  struct block *next;
  double data[];
};

void *allocate(arena *memory, size_t bytes) {
  struct block *block = calloc(1, sizeof *block + bytes);
  require(block != NULL, "out of memory");
  block->next = *memory;
  *memory = block;
  return block->data;
}

void release(arena *memory) {
  while (*memory) {
    struct block *next = (*memory)->next;
    free(*memory);
    *memory = next;
  }
}

size_t type_size(int type) {
  if (type == U8 || type == I8 || type == BOOL) return 1;
  if (type == F16) return 2;
  if (type == F32 || type == I32) return 4;
  offered(type == I64 || type == F64);
  return 8;
}

tensor *new_tensor(arena *memory, int type, int rank, const int64_t *dims) {
  tensor *t = allocate(memory, sizeof *t);
  uint64_t count = 1;
  offered(rank <= MAX_RANK);
  for (int axis = 0; axis < rank; axis++) {
    require(dims[axis] >= 0 && dims[axis] < 1 << 28, "a dimension is out of range");
    count *= (uint64_t)(t->dims[axis] = dims[axis]);
    require(count < 1 << 28, "a tensor is too large");
  }
  t->name = "", t->type = type, t->rank = rank, t->count = (size_t)count;
  t->data = allocate(memory, t->count * type_size(type));
  return t;
}

tensor *find(tensor *list, const char *name) {
  while (list && strcmp(list->name, name) != 0) list = list->next;
  return list;
}

enum { VARINT = 0, FIXED64 = 1, BYTES = 2, FIXED32 = 5 };

typedef struct {
  int number, kind;
  uint64_t value;
  span bytes;
} field;

static uint64_t varint(span *from) {
  uint64_t value = 0;
  for (int shift = 0;; shift += 7) {
    require(from->at < from->end && shift < 64, "a number is cut short");
    uint8_t byte = *from->at++;
    value |= (uint64_t)(byte & 0x7f) << shift;
    if (byte < 0x80) return value;
  }
}

static uint64_t little_endian(span *from, size_t size) {
  uint64_t value = 0;
  require((size_t)(from->end - from->at) >= size, "a number is cut short");
  for (size_t i = 0; i < size; i++) value |= (uint64_t)*from->at++ << 8 * i;
  return value;
}

static uint64_t number(span *from, int kind) {
  return kind == VARINT ? varint(from) : little_endian(from, kind == FIXED32 ? 4 : 8);
}

/* `bytes` is the content of a field that has a length, and else the number as it is written. */
static int next_field(span *from, field *f) {
  if (from->at == from->end) return 0;
  uint64_t key = varint(from);
  f->number = (int)(key >> 3), f->kind = key & 7, f->bytes.at = from->at;
  require(f->kind <= BYTES || f->kind == FIXED32, "a field is of an unknown kind");
  f->value = number(from, f->kind == BYTES ? VARINT : f->kind);
  if (f->kind == BYTES) {
    require(f->value <= (uint64_t)(from->end - from->at), "a field is cut short");
    f->bytes.at = from->at;
    from->at += f->value;
  }
  f->bytes.end = from->at;
  return 1;
}

static const char *text(arena *memory, span bytes) {
  size_t size = (size_t)(bytes.end - bytes.at);
  return memcpy(allocate(memory, size + 1), bytes.at, size);
}

static void store(tensor *t, size_t index, uint64_t bits) {
  uint8_t u8 = (uint8_t)bits;
  uint16_t u16 = (uint16_t)bits;
  uint32_t u32 = (uint32_t)bits;
  const void *by_size[] = {[1] = &u8, [2] = &u16, [4] = &u32, [8] = &bits};
  size_t size = type_size(t->type);
  require(index < t->count, "a tensor has too many values");
  memcpy((char *)t->data + index * size, by_size[size], size);
}

tensor *load_tensor(arena *memory, span message) {
  int64_t dims[MAX_RANK];
  int rank = 0, type = 0;
  const char *name = "";
  field f;
  for (span rest = message; next_field(&rest, &f);) {
    while (f.number == 1 && f.bytes.at < f.bytes.end) {
      offered(rank < MAX_RANK);
      dims[rank++] = (int64_t)varint(&f.bytes);
    }
    if (f.number == 2) type = (int)f.value;
    if (f.number == 8) name = text(memory, f.bytes);
  }
  tensor *t = new_tensor(memory, type, rank, dims);
  size_t filled = 0;
  t->name = name;
  for (span rest = message; next_field(&rest, &f);) {
    int raw = f.number == 9, kind = f.number == 4 ? FIXED32 : f.number == 10 ? FIXED64 : VARINT;
    if (!raw && kind == VARINT && f.number != 5 && f.number != 7) continue;
    while (f.bytes.at < f.bytes.end)
      store(t, filled++, raw ? little_endian(&f.bytes, type_size(type)) : number(&f.bytes, kind));
  }
  require(filled == t->count, "a tensor has too few values");
  return t;
}

static attribute *load_attribute(arena *memory, span message) {
  attribute *a = allocate(memory, sizeof *a);
  field f;
  a->name = a->text = "";
  while (next_field(&message, &f)) {
    uint32_t bits = (uint32_t)f.value;
    if (f.number == 1) a->name = text(memory, f.bytes);
    if (f.number == 2) memcpy(&a->real, &bits, sizeof bits);
    if (f.number == 4) a->text = text(memory, f.bytes);
    if (f.number == 5) a->value = f.bytes;
    while ((f.number == 3 || f.number == 8) && f.bytes.at < f.bytes.end) {
      offered(a->count < 2 * MAX_RANK);
      a->ints[a->count++] = (int64_t)varint(&f.bytes);
    }
  }
  return a;
}

static node *load_node(arena *memory, span message) {
  node *n = allocate(memory, sizeof *n);
  field f;
  while (next_field(&message, &f)) {
    if (f.number == 1) {
      offered(n->input_count < 5);
      n->inputs[n->input_count++] = text(memory, f.bytes);
    } else if (f.number == 2) {
      offered(!n->output);
      n->output = text(memory, f.bytes);
    } else if (f.number == 4) {
      n->op = text(memory, f.bytes);
    } else if (f.number == 5) {
      attribute *a = load_attribute(memory, f.bytes);
      a->next = n->attributes, n->attributes = a;
    } else if (f.number == 7) {
      offered(f.value == 0); /* another domain */
    }
  }
  require(n->op && n->output, "a node has no op or no output");
  return n;
}

static void load_graph(arena *memory, model *m, span message) {
  node **last = &m->nodes;
  field f, inner;
  while (next_field(&message, &f)) {
    if (f.number == 1) {
      *last = load_node(memory, f.bytes);
      last = &(*last)->next;
    } else if (f.number == 5) {
      tensor *t = load_tensor(memory, f.bytes);
      t->next = m->weights, m->weights = t;
    } else if (f.number == 12) {
      tensor *t = new_tensor(memory, U8, 0, NULL);
      while (next_field(&f.bytes, &inner))
        if (inner.number == 1) t->name = text(memory, inner.bytes);
      t->next = m->outputs, m->outputs = t;
    }
    offered(f.number != 15); /* a sparse weight */
  }
}

model *load_model(arena *memory, span file) {
  model *m = allocate(memory, sizeof *m);
  field f, inner;
  while (next_field(&file, &f)) {
    int64_t version = 0, other_domain = 0;
    if (f.number == 7) load_graph(memory, m, f.bytes);
    while (f.number == 8 && next_field(&f.bytes, &inner))
      *(inner.number == 2 ? &version : &other_domain) = (int64_t)inner.value;
    if (version && !other_domain) m->opset = version;
  }
  require(m->outputs != NULL, "the model has no outputs");
  offered(m->opset >= 7);
  return m;
}
