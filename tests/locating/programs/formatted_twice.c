/* Only where va_list is an array does a call of vsnprintf use up the caller's arguments. */
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static void format_each(char *out, int count, ...) {
  va_list numbers;
  va_start(numbers, count);
  for (int at = 0; at < count; at++) {
    char text[8];
    vsnprintf(text, sizeof text, "%d", numbers); /* fault */
    memcpy(out + at, text, 1);
  }
  va_end(numbers);
}

int main(void) {
  char out[3] = "";
  format_each(out, 2, 1, 2);
  return strcmp(out, "12") != 0;
}
