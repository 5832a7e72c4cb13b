/* Keeps a large block where it is when realloc() shrinks it, as the C library does on Linux.

   The library resizes such a block with mremap(), and qemu moves it even then. ThreadSanitizer
   moves every block. A program that counts on its staying would fail under those alone. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <malloc.h>

#include "preload.h"

#if defined __GLIBC__ && !defined CROSSRIG_SENT
enum { LARGE_BYTES = 128 << 10 };

void *__libc_realloc(void *block, size_t size);
void __tsan_init(void) __attribute__((weak));

void *realloc(void *block, size_t size) {
  static void *(*real)(void *, size_t);
  if (!real) real = (void *(*)(void *, size_t))dlsym(RTLD_NEXT, "realloc");
  /* Another allocator, such as AddressSanitizer's, must see each call. */
  int would_move = __tsan_init || (real == __libc_realloc && *setting(EMULATOR));
  if (would_move && block && size) {
    size_t had = malloc_usable_size(block);
    if (had >= LARGE_BYTES && size <= had) return block;
  }
  return real(block, size);
}
#endif
