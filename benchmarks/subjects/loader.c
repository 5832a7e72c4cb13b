/* A loader for safetensors, as a small inference library might have: five dtypes, up to rank 6. */
#include <crossrig.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_RANK = 6, MAX_DEPTH = 32 };

typedef struct {
  const uint8_t *at, *end;
  int bad;
} json;

typedef struct {
  char *name;
  crossrig_dtype dtype;
  int rank;
  int64_t shape[MAX_RANK];
  uint64_t start, stop;
} entry;

static const struct {
  const char *name;
  crossrig_dtype dtype;
} DTYPES[] = {
    {"F32", {CROSSRIG_FLOAT, 32, 1}}, {"F16", {CROSSRIG_FLOAT, 16, 1}},
    {"I64", {CROSSRIG_INT, 64, 1}},   {"I32", {CROSSRIG_INT, 32, 1}},
    {"U8", {CROSSRIG_UINT, 8, 1}},
};

static int peek(json *j) {
  while (j->at < j->end && *j->at && strchr(" \t\r\n", *j->at)) j->at++;
  return j->bad || j->at == j->end ? -1 : *j->at;
}

static int accept(json *j, int c) {
  if (peek(j) != c) return 0;
  j->at++;
  return 1;
}

static void expect(json *j, int c) { j->bad |= !accept(j, c); }

static uint32_t hex4(json *j) {
  uint32_t code = 0;
  for (int i = 0; i < 4; i++) {
    const char *digits = "0123456789abcdef";
    const char *digit = j->at < j->end ? strchr(digits, *j->at++ | 0x20) : NULL;
    if (!digit) return j->bad = 1;
    code = code << 4 | (uint32_t)(digit - digits);
  }
  return code;
}

static char *put_utf8(char *out, uint32_t code) {
  int more = (code > 0x7F) + (code > 0x7FF) + (code > 0xFFFF);
  *out++ = (char)(more ? 0xFF80 >> more | code >> 6 * more : code);
  while (more--) *out++ = (char)(0x80 | (code >> 6 * more & 63));
  return out;
}

/* The caller frees it. */
static char *string(json *j) {
  expect(j, '"');
  const uint8_t *close = j->at;
  while (close < j->end && *close != '"') close += *close == '\\' && close + 1 < j->end ? 2 : 1;
  char *text = calloc((size_t)(close - j->at) + 4, 1), *out = text;
  while (!j->bad && j->at < close) {
    const char *letters = "\"\\/bfnrt", *letter;
    if (*j->at++ != '\\') {
      *out++ = (char)j->at[-1];
    } else if (j->at == close) {
      j->bad = 1;
    } else if (*j->at && (letter = strchr(letters, *j->at))) {
      *out++ = "\"\\/\b\f\n\r\t"[letter - letters];
      j->at++;
    } else if (*j->at++ == 'u') {
      uint32_t code = hex4(j);
      if (code >> 10 == 0xD800 >> 10 && close - j->at >= 6) {
        j->at += 2;
        code = 0x10000 + ((code & 1023) << 10 | (hex4(j) & 1023));
      }
      out = put_utf8(out, code);
    } else {
      j->bad = 1;
    }
  }
  j->bad |= j->at != close || close == j->end;
  if (!j->bad) j->at++;
  return text;
}

static uint64_t number(json *j) {
  uint64_t value = 0;
  j->bad |= peek(j) < '0' || peek(j) > '9';
  for (; !j->bad && j->at < j->end && *j->at >= '0' && *j->at <= '9'; j->at++) {
    j->bad |= __builtin_mul_overflow(value, 10, &value);
    j->bad |= __builtin_add_overflow(value, *j->at - '0', &value) || value > INT64_MAX;
  }
  return value;
}

static void skip(json *j, int depth) {
  int first = peek(j), last = first + 2; /* The closing bracket of either kind. */
  if (first < 0 || depth > MAX_DEPTH) {
    j->bad = 1;
  } else if (first == '"') {
    free(string(j));
  } else if (accept(j, '{') || accept(j, '[')) {
    if (accept(j, last)) return;
    do skip(j, depth + 1);
    while (accept(j, ',') || accept(j, ':'));
    expect(j, last);
  } else {
    while (j->at < j->end && *j->at && !strchr(",]} ", *j->at)) j->at++;
  }
}

/* False if it is valid but beyond this loader. */
static int read_entry(json *j, entry *e) {
  int seen = 0;
  expect(j, '{');
  do {
    char *key = string(j);
    expect(j, ':');
    if (!strcmp(key, "dtype")) {
      char *name = string(j);
      for (size_t i = 0; i < sizeof DTYPES / sizeof *DTYPES; i++) {
        if (!strcmp(name, DTYPES[i].name)) e->dtype = DTYPES[i].dtype;
      }
      free(name);
      seen |= 1;
    } else if (!strcmp(key, "shape")) {
      expect(j, '[');
      for (e->rank = 0; !j->bad && !accept(j, ']'); e->rank++) {
        if (e->rank) expect(j, ',');
        e->shape[e->rank % MAX_RANK] = (int64_t)number(j);
      }
      seen |= 2;
    } else if (!strcmp(key, "data_offsets")) {
      expect(j, '[');
      e->start = number(j);
      expect(j, ',');
      e->stop = number(j);
      expect(j, ']');
      seen |= 4;
    } else {
      skip(j, 0);
    }
    free(key);
  } while (accept(j, ','));
  expect(j, '}');
  j->bad |= seen != 7;
  return e->dtype.bits && e->rank <= MAX_RANK;
}

static int fits(const entry *e, uint64_t room) {
  uint64_t size = e->dtype.bits / 8u;
  int overflows = 0, empty = 0;
  for (int axis = 0; axis < e->rank; axis++) {
    overflows |= __builtin_mul_overflow(size, (uint64_t)e->shape[axis], &size);
    empty |= !e->shape[axis];
  }
  return (empty || !overflows) && e->start <= e->stop && e->stop <= room &&
         e->stop - e->start == size;
}

static int by_place(const void *left, const void *right) {
  const entry *a = left, *b = right;
  if (a->start != b->start) return a->start < b->start ? -1 : 1;
  return (a->stop > b->stop) - (a->stop < b->stop);
}

static crossrig_status give(crossrig_call *call, const entry *e, const uint8_t *data) {
  uint8_t *out = crossrig_output(call, e->name, e->dtype, e->shape, e->rank);
  if (!out) return crossrig_error(call, "no room for a tensor");
  size_t size = (size_t)(e->stop - e->start), flip = e->dtype.bits / 8u - 1;
  if (__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__) {
    memcpy(out, data + e->start, size);
  } else {
    for (size_t at = 0; at < size; at++) out[at ^ flip] = data[e->start + at];
  }
  return CROSSRIG_OK;
}

static crossrig_status load(crossrig_call *call, const crossrig_tensor *in, int32_t count) {
  if (count != 1 || in->shape[0] < 8) return crossrig_error(call, "it is cut short");
  const uint8_t *file = in->data;
  uint64_t header = 0, size = (uint64_t)in->shape[0] - 8, end = 0;
  for (int i = 8; i--;) header = header << 8 | file[i];
  if (header > size) return crossrig_error(call, "the header is cut short");
  json j = {file + 8, file + 8 + header, 0};
  entry *entries = calloc((size_t)header / 32 + 1, sizeof *entries);
  size_t used = 0;
  int offered = 1;
  expect(&j, '{');
  for (int first = 1; !j.bad && !accept(&j, '}'); first = 0) {
    if (!first) expect(&j, ',');
    char *name = string(&j);
    expect(&j, ':');
    if (!strcmp(name, "__metadata__")) {
      skip(&j, 0);
      free(name);
    } else {
      entries[used].name = name;
      offered &= read_entry(&j, &entries[used++]);
    }
  }
  j.bad |= peek(&j) != -1;
  qsort(entries, used, sizeof *entries, by_place);
  for (size_t i = 0; offered && i < used; i++) {
    j.bad |= !fits(&entries[i], size - header) || entries[i].start != end;
    end = entries[i].stop;
  }
  crossrig_status status = offered ? CROSSRIG_OK : CROSSRIG_UNSUPPORTED;
  if (j.bad || (offered && end != size - header)) status = crossrig_error(call, "it is damaged");
  for (size_t i = 0; i < used; i++) {
    if (status == CROSSRIG_OK) status = give(call, &entries[i], file + 8 + header);
    free(entries[i].name);
  }
  free(entries);
  return status;
}

CROSSRIG_EXPORT("load_params_safetensors", load)
