/* Memory for inputs and outputs, with guards at both ends. */
#ifndef CROSSRIG_BUFFERS_H
#define CROSSRIG_BUFFERS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
  uint8_t *data;
  size_t size;
  uint8_t *end; /* Of the canary after the data. */
  uint8_t canary;
  void *heap; /* What to free, if the buffer has no guard pages. */
} crossrig_buffer;

/* The data is aligned to 64 bytes, or else at an odd address. False if memory ran out. */
bool crossrig_buffer_make(crossrig_buffer *buffer, size_t size, bool odd, uint8_t canary);

/* "before the start of" or "past the end of" if a canary changed, else NULL. */
const char *crossrig_buffer_overrun(const crossrig_buffer *buffer);

/* The same words if `address` is in one of the buffer's guard pages, else NULL. */
const char *crossrig_buffer_guards(const crossrig_buffer *buffer, const void *address);

size_t crossrig_buffer_checksum(const crossrig_buffer *buffer);

/* Its mapping is used again at once if it was the last one made, and otherwise after recycling. */
void crossrig_buffer_free(crossrig_buffer *buffer);

/* Call it when every buffer has been freed. */
void crossrig_buffers_recycle(void);

#endif
