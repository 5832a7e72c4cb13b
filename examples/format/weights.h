#ifndef WEIGHTS_H
#define WEIGHTS_H

#include <stdint.h>

int64_t weights_file_size(int64_t count);
void weights_write(uint8_t *file, const float *values, int64_t count);

/* How many floats the file holds, or -1 if it is damaged. */
int64_t weights_count(const uint8_t *file, int64_t size);
void weights_read(const uint8_t *file, float *values);

#endif
