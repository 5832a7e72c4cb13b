/* Prepares a fuzz target as libFuzzer would: once, after the subject's own constructors.
 *
 * Those run in the order of the link, so this file is linked after the subject's. */
#include <stddef.h>

__attribute__((weak)) int LLVMFuzzerInitialize(int *count, char ***words);

__attribute__((constructor)) static void start_fuzz_target(void) {
  static char name[] = "crossrig-runner";
  static char *only_name[] = {name, NULL}, **words = only_name;
  static int count = 1;
  if (LLVMFuzzerInitialize) LLVMFuzzerInitialize(&count, &words);
}
