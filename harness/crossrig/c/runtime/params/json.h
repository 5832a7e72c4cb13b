/* As much of JSON as a safetensors header needs. Each function first skips white space, and
 * returns false if the text is not what it reads. */
#ifndef CROSSRIG_PARAMS_JSON_H
#define CROSSRIG_PARAMS_JSON_H

#include "parsing.h"

#define CROSSRIG_JSON_MAX_DEPTH 64

typedef struct {
  cursor in;
  uint8_t *text; /* The last string read, unescaped. It needs as much room as the input. */
  size_t length;
} crossrig_json;

/* Consumes `token` if it comes next. */
bool crossrig_json_accept(crossrig_json *json, const char *token);
bool crossrig_json_at_end(crossrig_json *json);
bool crossrig_json_string(crossrig_json *json);
/* Whether the last string read is `text`. */
bool crossrig_json_is(const crossrig_json *json, const char *text);
/* An array of at most `room` integers from 0 to 2^64 - 1. */
bool crossrig_json_uints(crossrig_json *json, uint64_t *values, uint32_t room, uint32_t *count);
/* Calls `member` for each key of an object, with the key in `text` and the value still to read. */
bool crossrig_json_object(crossrig_json *json, bool (*member)(crossrig_json *, void *),
                          void *context);
bool crossrig_json_skip(crossrig_json *json);

#endif
