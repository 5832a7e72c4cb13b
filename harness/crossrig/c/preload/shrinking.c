/* Keeps a large block where it is when realloc() shrinks it, as Linux does.

   The C library resizes such a block with mremap(), and qemu moves it even then. A program that
   counts on its staying would fail under the emulator alone. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <malloc.h>

#include "preload.h"

#if defined __GLIBC__ && !defined CROSSRIG_SENT
/* A mapped block starts just after a page does, and the size before it has a bit that says so. */
enum { PAGE_BYTES = 4096, MOST_HEADER_BYTES = 16, IS_MAPPED = 2 };

void *__libc_realloc(void *block, size_t size);

void *realloc(void *block, size_t size) {
  static void *(*real)(void *, size_t);
  if (!real) real = (void *(*)(void *, size_t))dlsym(RTLD_NEXT, "realloc");
  size_t offset = (size_t)block % PAGE_BYTES;
  int is_glibcs = real == __libc_realloc && offset && offset <= MOST_HEADER_BYTES;
  int is_mapped = is_glibcs && (((size_t *)block)[-1] & IS_MAPPED);
  if (is_mapped && size && size <= malloc_usable_size(block) && *setting(EMULATOR)) return block;
  return real(block, size);
}
#endif
