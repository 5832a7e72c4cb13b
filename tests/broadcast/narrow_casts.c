/* A correct `astype` to and from bfloat16 and float8, unless TRUNCATES is defined. It follows from
 * the formats' definitions, and shares nothing with the library that gives the expected values. */
#include <crossrig.h>
#include <math.h>
#include <stdbool.h>
#include <string.h>

typedef struct {
  int exponent_bits, fraction_bits;
  bool has_infinity;
} format;

static const format *format_of(crossrig_dtype type) {
  static const format bfloat16 = {8, 7, true}, e4m3fn = {4, 3, false}, e5m2 = {5, 2, true};
  if (type.code == CROSSRIG_BFLOAT) return &bfloat16;
  if (type.code == CROSSRIG_FLOAT8_E4M3FN) return &e4m3fn;
  return type.code == CROSSRIG_FLOAT8_E5M2 ? &e5m2 : NULL;
}

static float decode(const format *f, unsigned bits) {
  int top = (1 << f->exponent_bits) - 1, one = 1 << f->fraction_bits;
  int exponent = bits >> f->fraction_bits & top, fraction = bits & (one - 1);
  float size =
      ldexpf(exponent ? one + fraction : 2 * fraction, exponent - top / 2 - f->fraction_bits);
  if (exponent == top && f->has_infinity) size = fraction ? NAN : INFINITY;
  if (exponent == top && fraction == one - 1) size = NAN;
  return bits >> (f->exponent_bits + f->fraction_bits) ? -size : size;
}

static unsigned encode(const format *f, float value) {
  int top = (1 << f->exponent_bits) - 1, least = 1 - top / 2, exponent;
  unsigned sign = 1u << (f->exponent_bits + f->fraction_bits), infinity = top << f->fraction_bits;
  if (isnan(value)) return sign - 1;
  if (!signbit(value)) sign = 0;
  if (isinf(value)) return sign | infinity;
  frexpf(value, &exponent);
  exponent = value == 0 || exponent - 1 < least ? least : exponent - 1;
  double steps = ldexp(fabsf(value), f->fraction_bits - exponent);
#ifdef TRUNCATES
  steps = floor(steps);
#endif
  return sign | (((unsigned)(exponent - least) << f->fraction_bits) + (unsigned)rint(steps));
}

/* The other types that it takes. */
#define PLAIN(X)             \
  X(CROSSRIG_FLOAT, float)   \
  X(CROSSRIG_FLOAT, double)  \
  X(CROSSRIG_INT, int8_t)    \
  X(CROSSRIG_INT, int32_t)   \
  X(CROSSRIG_INT, int64_t)   \
  X(CROSSRIG_UINT, uint8_t)  \
  X(CROSSRIG_UINT, uint16_t) \
  X(CROSSRIG_UINT, uint64_t) \
  X(CROSSRIG_BOOL, bool)
#define IS(kind, type) (t.code == kind && t.bits == 8 * sizeof(type))

static bool takes(crossrig_dtype t) {
#define TAKE(kind, type) || IS(kind, type)
  return format_of(t) PLAIN(TAKE);
}

static float load(crossrig_dtype t, const void *data, int64_t i) {
#define LOAD(kind, type) \
  if (IS(kind, type)) return (float)((const type *)data)[i];
  PLAIN(LOAD)
  return decode(format_of(t),
                t.bits == 8 ? ((const uint8_t *)data)[i] : ((const uint16_t *)data)[i]);
}

static void store(crossrig_dtype t, void *data, int64_t i, float value) {
#define STORE(kind, type) \
  if (IS(kind, type)) ((type *)data)[i] = (type)value;
  PLAIN(STORE)
  if (format_of(t) && t.bits == 8) ((uint8_t *)data)[i] = (uint8_t)encode(format_of(t), value);
  if (format_of(t) && t.bits == 16) ((uint16_t *)data)[i] = (uint16_t)encode(format_of(t), value);
}

static crossrig_status astype(crossrig_call *call, const crossrig_tensor *in, int32_t count) {
  if (count != 2) return crossrig_error(call, "it takes a tensor and a dtype");
  crossrig_dtype from = in[0].dtype, to = in[1].dtype;
  if (!takes(from) || !takes(to) || !(format_of(from) || format_of(to)))
    return CROSSRIG_UNSUPPORTED;
  void *out = crossrig_output(call, NULL, to, in->shape, in->ndim);
  if (!out) return crossrig_error(call, "no room for the output");
  int64_t size = 1;
  for (int32_t axis = 0; axis < in->ndim; axis++) size *= in->shape[axis];
  for (int64_t i = 0; i < size; i++) store(to, out, i, load(from, in->data, i));
  return CROSSRIG_OK;
}

CROSSRIG_EXPORT("astype", astype)
