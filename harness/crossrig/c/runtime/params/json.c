#include "json.h"

#include <string.h>

static int peek(const crossrig_json *json) { return json->in.left ? *json->in.at : -1; }

static bool next_is(crossrig_json *json, const char *choices) {
  return peek(json) > 0 && strchr(choices, peek(json)) && take(&json->in, 1);
}

static void skip_space(crossrig_json *json) {
  for (int byte; (byte = peek(json)) == ' ' || byte == '\t' || byte == '\r' || byte == '\n';) {
    take(&json->in, 1);
  }
}

bool crossrig_json_accept(crossrig_json *json, const char *token) {
  size_t length = 0;
  skip_space(json);
  for (; token[length]; length++) {
    if (length == json->in.left || json->in.at[length] != token[length]) return false;
  }
  return take(&json->in, length);
}

bool crossrig_json_at_end(crossrig_json *json) {
  skip_space(json);
  return json->in.left == 0;
}

static bool read_hex4(crossrig_json *json, uint32_t *value) {
  *value = 0;
  for (int i = 0; i < 4; i++) {
    int digit = peek(json);
    if (!next_is(json, "0123456789abcdefABCDEF")) return false;
    *value = *value << 4 | (uint32_t)(digit <= '9' ? digit - '0' : (digit | 0x20) - 'a' + 10);
  }
  return true;
}

static bool read_code_point(crossrig_json *json) {
  static const uint8_t lead[] = {0, 0xC0, 0xE0, 0xF0};
  uint32_t point, low;
  if (!read_hex4(json, &point) || (point & 0xFC00) == 0xDC00) return false;
  if ((point & 0xFC00) == 0xD800) {
    if (!next_is(json, "\\") || !next_is(json, "u") || !read_hex4(json, &low)) return false;
    if ((low & 0xFC00) != 0xDC00) return false;
    point = 0x10000 + ((point & 0x3FF) << 10 | (low & 0x3FF));
  }
  int more = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000);
  json->text[json->length++] = (uint8_t)(lead[more] | point >> 6 * more);
  while (more--) json->text[json->length++] = (uint8_t)(0x80 | (point >> 6 * more & 0x3F));
  return true;
}

static bool read_escape(crossrig_json *json) {
  static const char written[] = "\"\\/bfnrt", meant[] = "\"\\/\b\f\n\r\t";
  int letter = peek(json);
  if (!next_is(json, written)) return next_is(json, "u") && read_code_point(json);
  json->text[json->length++] = (uint8_t)meant[strchr(written, letter) - written];
  return true;
}

bool crossrig_json_string(crossrig_json *json) {
  if (!crossrig_json_accept(json, "\"")) return false;
  json->length = 0;
  for (int byte; (byte = peek(json)) >= ' ';) {
    take(&json->in, 1);
    if (byte == '"') return true;
    if (byte != '\\') {
      json->text[json->length++] = (uint8_t)byte;
    } else if (!read_escape(json)) {
      return false;
    }
  }
  return false;
}

bool crossrig_json_is(const crossrig_json *json, const char *text) {
  return strlen(text) == json->length && memcmp(json->text, text, json->length) == 0;
}

static bool at_digit(const crossrig_json *json) { return peek(json) >= '0' && peek(json) <= '9'; }

static bool read_uint(crossrig_json *json, uint64_t *value) {
  *value = 0;
  if (crossrig_json_accept(json, "0")) return true;
  if (!at_digit(json)) return false;
  while (at_digit(json)) {
    unsigned digit = *take(&json->in, 1) - '0';
    if (*value > (UINT64_MAX - digit) / 10) return false;
    *value = *value * 10 + digit;
  }
  return true;
}

bool crossrig_json_uints(crossrig_json *json, uint64_t *values, uint32_t room, uint32_t *count) {
  *count = 0;
  if (!crossrig_json_accept(json, "[")) return false;
  if (crossrig_json_accept(json, "]")) return true;
  do {
    if (*count == room || !read_uint(json, &values[(*count)++])) return false;
  } while (crossrig_json_accept(json, ","));
  return crossrig_json_accept(json, "]");
}

bool crossrig_json_object(crossrig_json *json, bool (*member)(crossrig_json *, void *),
                          void *context) {
  if (!crossrig_json_accept(json, "{")) return false;
  if (crossrig_json_accept(json, "}")) return true;
  do {
    if (!crossrig_json_string(json) || !crossrig_json_accept(json, ":")) return false;
    if (!member(json, context)) return false;
  } while (crossrig_json_accept(json, ","));
  return crossrig_json_accept(json, "}");
}

static bool skip_digits(crossrig_json *json) {
  if (!at_digit(json)) return false;
  while (at_digit(json)) take(&json->in, 1);
  return true;
}

static bool skip_number(crossrig_json *json) {
  next_is(json, "-");
  if (!next_is(json, "0") && !skip_digits(json)) return false;
  if (next_is(json, ".") && !skip_digits(json)) return false;
  if (!next_is(json, "eE")) return true;
  next_is(json, "+-");
  return skip_digits(json);
}

static bool skip_value(crossrig_json *json, void *outer_depth) {
  int depth = *(int *)outer_depth + 1;
  if (depth > CROSSRIG_JSON_MAX_DEPTH) return false;
  if (crossrig_json_accept(json, "[")) {
    if (crossrig_json_accept(json, "]")) return true;
    do {
      if (!skip_value(json, &depth)) return false;
    } while (crossrig_json_accept(json, ","));
    return crossrig_json_accept(json, "]");
  }
  if (peek(json) == '{') return crossrig_json_object(json, skip_value, &depth);
  if (peek(json) == '"') return crossrig_json_string(json);
  return crossrig_json_accept(json, "true") || crossrig_json_accept(json, "false") ||
         crossrig_json_accept(json, "null") || skip_number(json);
}

bool crossrig_json_skip(crossrig_json *json) {
  int depth = 0;
  return skip_value(json, &depth);
}
