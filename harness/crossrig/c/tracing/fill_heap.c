/* Fills what malloc and realloc give with the byte FILL, in a program that is linked with
 * --wrap=malloc and --wrap=realloc. A failure that changes with the byte reads memory that nothing
 * has set. The functions are weak, since a build may give the linker its flags twice. */
#include <malloc.h>
#include <string.h>

#define ENTRY __attribute__((weak, visibility("hidden")))

void *__real_malloc(size_t size);
void *__real_realloc(void *old, size_t size);

static void *filled(char *block, size_t from) {
  size_t size = block ? malloc_usable_size(block) : 0;
  if (size > from) memset(block + from, FILL, size - from);
  return block;
}

ENTRY void *__wrap_malloc(size_t size) { return filled(__real_malloc(size), 0); }

ENTRY void *__wrap_realloc(void *old, size_t size) {
  size_t kept = old ? malloc_usable_size(old) : 0;
  return filled(__real_realloc(old, size), kept);
}
