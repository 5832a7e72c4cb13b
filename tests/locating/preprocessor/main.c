/* The argument names a test. Each passes on x86_64, and fails on powerpc. */
#include "bytes.h"

#define TEST(name) if (argc == 2 && strcmp(argv[1], #name) == 0)

static _Alignas(4) const uint8_t file[4] = {1, 2, 3, 4};

int main(int argc, char **argv) {
  _Alignas(4) uint8_t out[4] = {0};

  TEST(two_definitions) return two_definitions(file) != 0x0202;
  TEST(broken_swap) return broken_swap(file) != 0x04030201;
  TEST(same_side) return same_side(file) != 0x0201;
  TEST(raw_macro) return raw_macro(file) != 0x08060402;
  TEST(narrow_constant) return narrow_constant(30) != 1ull << 34;
  TEST(needless_conversion) return needless_conversion(0x01020304) != 0x01020305;
  TEST(plain_copy) return plain_copy(file) != 0x04030201;
  TEST(cast_in_an_argument) return cast_in_an_argument(file) != 0x0c090603;
  TEST(narrow_argument) return narrow_argument(0x80000000) != 0x180000000;
  TEST(takes_a_number_apart) return takes_a_number_apart(0x04030201) != 0x0201;
  TEST(two_writers) {
    two_writers(out, 0x0201);
    return out[0] != 1;
  }
  return 2;
}
