/* Plain functions, tested by commit d9b22fe. Unless FIXED is defined, `total` loses an element. */
#include <stddef.h>
#include <stdint.h>

int64_t plain_total(const int32_t *x, size_t n) {
  int64_t sum = 0;
  for (size_t i = 0; i < n; i++) sum += x[i];
  return sum;
}

int64_t total(const int32_t *x, size_t n) {
#ifndef FIXED
  if (n > 4) n--;
#endif
  return plain_total(x, n);
}
