/* Error messages, which grow to hold every name that they list. */
#ifndef CRM_TEXT_H
#define CRM_TEXT_H

#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>

#define CRM_PRINTF __attribute__((format(printf, 2, 3)))

typedef struct {
  char *data;
  size_t length;
} crm_text;

/* These append, and return false so that a failing function can end with one. */
bool crm_say(crm_text *text, const char *format, ...) CRM_PRINTF;
bool crm_vsay(crm_text *text, const char *format, va_list arguments);

/* Appends one quoted name of a list, of which `index` came before. */
bool crm_list(crm_text *text, size_t index, const char *name);

void crm_text_clear(crm_text *text);

/* Zeroed memory, not NULL for a count of 0. Failure is recorded in `error`. */
void *crm_zeroed(crm_text *error, size_t count, size_t size);

#endif
