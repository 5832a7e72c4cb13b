#include "numbers.h"

enum { MOST_AXES = 8, LANES = 8 };

typedef struct {
  const op *what;
  type in, out;
  const void *data[3]; /* a, b, and the condition of `where` */
  size_t sizes[3], strides[3][MOST_AXES], total;
  int64_t shape[MOST_AXES];
  int rank;
  void *result;
} job;

/* For planted faults, which confine themselves to one op and dtype. */
#define ONLY(op_name, t) (j->in == t && strcmp(j->what->name, #op_name) == 0)

static type type_of(crossrig_dtype dtype) {
  type t = B8;
  while (t < NO_TYPE && memcmp(&DTYPES[t], &dtype, sizeof dtype) != 0) t++;
  return t;
}

static value combine(const job *j, value a, value b) {
  value r = {0, 0};
  bool is_signed = j->in >= I8 && j->in <= I64;
  if (j->in >= F16) {
    r.f = j->what->on_float(a.f, b.f);
  } else if (j->what->result == RATIO) {
    r.f = is_signed ? j->what->on_float((double)(int64_t)a.u, (double)(int64_t)b.u)
                    : j->what->on_float((double)a.u, (double)b.u);
  } else if (is_signed && j->what->on_signed) {
    r.u = j->what->on_signed((int64_t)a.u, (int64_t)b.u);
  } else {
    r.u = j->what->on_unsigned(a.u, b.u);
  }
  return r;
}

static void one(const job *j, size_t to, size_t x, size_t y, size_t condition) {
  value a = get(j->data[0], j->in, x), b = get(j->data[1], j->in, y);
  value r = j->data[2] ? (get(j->data[2], B8, condition).u ? a : b) : combine(j, a, b);
  put(j->result, j->out, to, r);
}

static void flat_loop(const job *j) {
  size_t i = 0;
  for (; i + LANES <= j->total; i += LANES) {
    for (size_t lane = i; lane < i + LANES; lane++) one(j, lane, lane, lane, lane);
  }
  for (; i < j->total; i++) one(j, i, i, i, i);
}

static void single_first(const job *j) {
  for (size_t i = 0; i < j->total; i++) one(j, i, 0, i, i);
}

static void single_second(const job *j) {
  for (size_t i = 0; i < j->total; i++) one(j, i, i, 0, i);
}

static void general_loop(const job *j) {
  int64_t index[MOST_AXES] = {0};
  size_t at[3] = {0, 0, 0};
  for (size_t i = 0; i < j->total; i++) {
    one(j, i, at[0], at[1], at[2]);
    for (int axis = j->rank - 1; axis >= 0; axis--) {
      bool wraps = ++index[axis] == j->shape[axis];
      size_t steps = wraps ? 1 - (size_t)j->shape[axis] : 1;
      for (int k = 0; k < 3; k++) at[k] += steps * j->strides[k][axis];
      if (!wraps) break;
      index[axis] = 0;
    }
  }
}

static bool line_up(job *j, int k, const crossrig_tensor *operand) {
  j->data[k] = operand->data;
  j->sizes[k] = 1;
  for (int axis = j->rank - 1, own = operand->ndim - 1; own >= 0; axis--, own--) {
    int64_t mine = operand->shape[own], so_far = j->shape[axis];
    if (mine != 1 && so_far != 1 && mine != so_far) return false;
    if (mine != 1) j->shape[axis] = mine;
    j->strides[k][axis] = mine == 1 ? 0 : j->sizes[k];
    j->sizes[k] *= (size_t)mine;
  }
  return true;
}

static bool offered(const op *what, type t) {
  if (t == NO_TYPE || (t == B8 && !what->takes_bool)) return false;
  if (what->arity == 3) return true;
  return t >= F16 || what->result == RATIO ? what->on_float != NULL : what->on_unsigned != NULL;
}

static void run(job *j) {
  bool whole[3];
  for (int k = 0; k < 3; k++) whole[k] = !j->data[k] || j->sizes[k] == j->total;
  if (whole[0] && whole[1] && whole[2]) {
    flat_loop(j);
  } else if (j->sizes[0] == 1 && whole[1] && whole[2]) {
    single_first(j);
  } else if (whole[0] && j->sizes[1] == 1 && whole[2]) {
    single_second(j);
  } else {
    general_loop(j);
  }
}

crossrig_status apply(const op *what, crossrig_call *call, const crossrig_tensor *in,
                      int32_t count) {
  if (count != what->arity) return crossrig_error(call, "wrong number of operands");
  const crossrig_tensor *operands[3] = {&in[count == 3], &in[count - 1], in};
  job state = {.what = what, .in = type_of(in[count - 1].dtype), .total = 1}, *j = &state;
  for (int k = 0; k < count; k++) {
    if (in[k].ndim > j->rank) j->rank = in[k].ndim;
  }
  if (!offered(what, j->in) || j->rank > MOST_AXES) return CROSSRIG_UNSUPPORTED;
  for (int axis = 0; axis < MOST_AXES; axis++) j->shape[axis] = 1;
  for (int k = 0; k < (count == 3 ? 3 : 2); k++) {
    if (!line_up(j, k, operands[k])) return crossrig_error(call, "the shapes differ");
  }
  for (int axis = 0; axis < j->rank; axis++) j->total *= (size_t)j->shape[axis];
  j->out = what->result == TRUTH                  ? B8
           : what->result == RATIO && j->in < F16 ? F64
           : what->result == COUNT && j->in == B8 ? I8
                                                  : j->in;
  j->result = crossrig_output(call, NULL, DTYPES[j->out], j->shape, j->rank);
  if (!j->result) return crossrig_error(call, "out of memory");
  run(j);
  return CROSSRIG_OK;
}
