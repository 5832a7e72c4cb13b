#include "text.h"

#include <stdio.h>
#include <stdlib.h>

bool crm_vsay(crm_text *text, const char *format, va_list arguments) {
  va_list again;
  va_copy(again, arguments);
  int added = vsnprintf(NULL, 0, format, again);
  va_end(again);
  char *grown = added < 0 ? NULL : realloc(text->data, text->length + (size_t)added + 1);
  if (grown) {
    vsnprintf(grown + text->length, (size_t)added + 1, format, arguments);
    text->data = grown;
    text->length += (size_t)added;
  }
  return false;
}

bool crm_say(crm_text *text, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  crm_vsay(text, format, arguments);
  va_end(arguments);
  return false;
}

bool crm_list(crm_text *text, size_t index, const char *name) {
  return crm_say(text, "%s'%s'", index ? ", " : "", name);
}

void crm_text_clear(crm_text *text) {
  free(text->data);
  *text = (crm_text){NULL, 0};
}

void *crm_zeroed(crm_text *error, size_t count, size_t size) {
  void *memory = calloc(count ? count : 1, size);
  if (!memory) crm_say(error, "the device is out of memory");
  return memory;
}
