/* `subtract`, `less` and `astype` over views, with NumPy's promotion. It is right as it stands.
 * -DFAULT=NAME plants a fault, and -DRULE=NAME gives it another dialect's rule. */
#include <crossrig.h>
#include <math.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#define TEXT(name) #name
#define NAMED(macro, name) (__builtin_strcmp(TEXT(macro), #name) == 0)
#define HAS(name) NAMED(FAULT, name)
#define FOLLOWS(name) NAMED(RULE, name)

/* It holds every value of each dtype here. A 64-bit integer stays out of the double. */
typedef struct {
  bool is_float;
  int64_t whole;
  double real;
} number;

enum { BOOL, INT8, UINT8, INT32, INT64, FLOAT16, FLOAT32, FLOAT64, KINDS };
static const crossrig_dtype DTYPES[KINDS] = {{CROSSRIG_BOOL, 8, 1},   {CROSSRIG_INT, 8, 1},
                                             {CROSSRIG_UINT, 8, 1},   {CROSSRIG_INT, 32, 1},
                                             {CROSSRIG_INT, 64, 1},   {CROSSRIG_FLOAT, 16, 1},
                                             {CROSSRIG_FLOAT, 32, 1}, {CROSSRIG_FLOAT, 64, 1}};

static int kind_of(const crossrig_tensor *t) {
  int kind = 0;
  while (kind < KINDS && memcmp(&t->dtype, &DTYPES[kind], sizeof t->dtype) != 0) kind++;
  return kind;
}

static double from_half(uint16_t half) {
  int exponent = half >> 10 & 31, fraction = half & 1023;
  double value = ldexp(1024 + fraction, exponent - 25);
  if (exponent == 0 && !HAS(half_ordinary)) value = ldexp(fraction, -24);
  if (exponent == 31 && !HAS(half_ordinary)) value = fraction ? NAN : INFINITY;
  return half >> 15 ? -value : value;
}

static uint16_t to_half(double value) {
  if (HAS(half_double_rounding)) value = (float)value;
  uint16_t sign = signbit(value) ? 0x8000 : 0;
  double size = fabs(value);
  uint64_t bits;
  memcpy(&bits, &value, sizeof bits);
  /* A float32 NaN with only its lowest bit of payload becomes an infinity. */
  if (HAS(half_loses_nan) && isnan(value) && (bits >> 29 & 0x3FFFFF) == 1) return 0x7C00;
  if (isnan(value)) return 0x7E00;
  if (size >= 65536) return sign | 0x7C00;
  if (HAS(half_flushes) && size < 0x1p-14) return sign;
  int exponent = size < 0x1p-14 ? -14 : ilogb(size);
  double steps = ldexp(size, 10 - exponent);
  steps = HAS(half_truncates) ? trunc(steps) : HAS(half_ties_away) ? round(steps) : rint(steps);
  return sign | (uint16_t)(((exponent + 14) << 10) + (int)steps);
}

static number get(int kind, const void *at) {
  switch (kind) {
    case INT8:
      return (number){false, HAS(plain_char) ? *(const char *)at : *(const int8_t *)at};
    case INT32:
      return (number){false, *(const int32_t *)at};
    case INT64:
      return (number){false, *(const int64_t *)at};
    case FLOAT16:
      return (number){true, 0, from_half(*(const uint16_t *)at)};
    case FLOAT32:
      return (number){true, 0, *(const float *)at};
    case FLOAT64:
      return (number){true, 0, *(const double *)at};
  }
  return (number){false, *(const uint8_t *)at};
}

static void put(int kind, void *at, number n) {
  if (kind == BOOL) {
    bool cut = HAS(bool_drops_fraction) && n.is_float && fabs(n.real) < 1;
    *(uint8_t *)at = n.is_float ? n.real != 0 && !cut : n.whole != 0;
  } else if (kind < FLOAT16) {
    int64_t whole = n.whole;
    if (n.is_float) whole = HAS(floors) ? floor(n.real) : n.real;
    if (n.is_float && HAS(through_int)) whole = (int)n.real;
    if (HAS(saturates) && kind == UINT8) whole = whole < 0 ? 0 : whole > 255 ? 255 : whole;
    if (kind == INT64) *(int64_t *)at = whole;
    if (kind == INT32) *(uint32_t *)at = whole;
    if (kind < INT32) *(uint8_t *)at = whole;
  } else {
    double real = n.is_float ? n.real : n.whole;
    if (kind == FLOAT16) *(uint16_t *)at = to_half(real);
    if (kind == FLOAT32) *(float *)at = n.is_float || HAS(through_double) ? (float)real : n.whole;
    if (kind == FLOAT64) *(double *)at = real;
  }
}

static number converted(number n, int kind) {
  union {
    int64_t whole;
    double real;
    float single;
  } room;
  put(kind, &room, n);
  return get(kind, &room);
}

/* Under the rule `either_end`, shapes align at their first axis only where that fits. */
static bool aligns_first;

/* The element of `t` that lies under element `index` of an output of that shape. */
static const void *element(const crossrig_tensor *t, const int64_t *shape, int rank,
                           int64_t index) {
  int64_t at = 0, dense = 1, width = t->dtype.bits / 8;
  for (int axis = rank - 1; axis >= 0; index /= shape[axis--]) {
    int own = aligns_first ? axis : axis - (rank - t->ndim);
    if (own < 0 || own >= t->ndim) continue;
    int64_t stride = t->strides && !HAS(strides_ignored) ? t->strides[own] : dense;
    if (HAS(last_stride_one) && own == t->ndim - 1) stride = 1;
    if (HAS(rows_from_shape) && t->strides) stride = dense * t->strides[t->ndim - 1];
    if (HAS(stride_magnitude)) stride = llabs(stride);
    if (HAS(zero_is_dense) && stride == 0) stride = dense;
    if (HAS(short_stride)) stride = t->strides ? (int16_t)stride : stride;
    if (t->shape[own] == 1 && !(HAS(unit_axis_stride) && t->strides)) stride = 0;
    at += index % shape[axis] * stride;
    dense *= t->shape[own];
  }
  return (const char *)t->data + (HAS(offset_ignored) ? 0 : t->byte_offset) + at * width;
}

static int promote(int a, int b) {
  int low = a < b ? a : b, high = a < b ? b : a;
  if (low == INT8 && high == UINT8) return KINDS; /* int16 */
  if (FOLLOWS(torch) || HAS(int_keeps_float)) return high;
  return high >= FLOAT16 && (low == INT32 || low == INT64) ? FLOAT64 : high;
}

static crossrig_status binary(crossrig_call *call, const crossrig_tensor *in, bool compares) {
  int first = kind_of(&in[0]), second = kind_of(&in[1]);
  int kind = first == KINDS || second == KINDS ? KINDS : promote(first, second);
  if (kind == KINDS || first == BOOL || second == BOOL) return CROSSRIG_UNSUPPORTED;
  if (FOLLOWS(same_rank) && in[0].ndim != in[1].ndim) return crossrig_error(call, "ranks differ");
  int rank = in[0].ndim > in[1].ndim ? in[0].ndim : in[1].ndim;
  bool starts_alike = in[0].ndim && in[1].ndim && in[0].shape[0] == in[1].shape[0];
  aligns_first = FOLLOWS(outer) || (FOLLOWS(either_end) && starts_alike);
  int64_t shape[64], count = 1;
  for (int axis = 0; axis < rank; count *= shape[axis++]) {
    shape[axis] = 1;
    for (const crossrig_tensor *t = in; t < in + 2; t++) {
      int own = aligns_first ? axis : axis - (rank - t->ndim);
      int64_t extent = own < 0 || own >= t->ndim ? 1 : t->shape[own];
      if (extent != 1 && shape[axis] != 1 && extent != shape[axis])
        return crossrig_error(call, "shapes");
      if (extent != 1) shape[axis] = extent;
    }
  }
  crossrig_dtype dtype = DTYPES[compares ? BOOL : kind];
  char *out = crossrig_output(call, NULL, dtype, shape, rank);
  bool same_width = in[0].dtype.bits == in[1].dtype.bits;
  for (int64_t i = 0; i < count; i++, out += dtype.bits / 8) {
    number a = get(first, element(&in[0], shape, rank, i));
    number b =
        get(HAS(second_as_first) && same_width ? first : second, element(&in[1], shape, rank, i));
    if (HAS(meets_in_first) && first >= FLOAT16) b = converted(b, first);
    a = converted(a, kind), b = converted(b, kind);
    if (compares) {
      *out = a.is_float ? a.real < b.real : a.whole < b.whole;
    } else {
      put(kind, out, (number){a.is_float, (uint64_t)a.whole - (uint64_t)b.whole, a.real - b.real});
    }
  }
  return CROSSRIG_OK;
}

static crossrig_status subtract(crossrig_call *call, const crossrig_tensor *in, int32_t count) {
  return binary(call, in, false);
}

static crossrig_status less(crossrig_call *call, const crossrig_tensor *in, int32_t count) {
  return binary(call, in, true);
}

static crossrig_status astype(crossrig_call *call, const crossrig_tensor *in, int32_t count) {
  int from = kind_of(&in[0]), to = kind_of(&in[1]);
  if (from == KINDS || to == KINDS) return CROSSRIG_UNSUPPORTED;
  int64_t size = 1;
  for (int axis = 0; axis < in->ndim; axis++) size *= in->shape[axis];
  char *out = crossrig_output(call, NULL, in[1].dtype, in->shape, in->ndim);
  for (int64_t i = 0; i < size; i++, out += in[1].dtype.bits / 8) {
    put(to, out, get(from, element(in, in->shape, in->ndim, i)));
  }
  return CROSSRIG_OK;
}

#ifndef ONLY_ASTYPE
CROSSRIG_EXPORT("subtract", subtract)
CROSSRIG_EXPORT("less", less)
#endif
#ifndef NO_ASTYPE
CROSSRIG_EXPORT("astype", astype)
#endif
