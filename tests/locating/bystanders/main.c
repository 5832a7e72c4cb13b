/* The argument names a test. Each passes on x86_64, and fails on powerpc. */
#include <string.h>

#include "library.h"

#define TEST(name) if (argc == 2 && strcmp(argv[1], #name) == 0)

static const uint8_t file[4] = {1, 2, 3, 4};

int main(int argc, char **argv) {
  TEST(jumps_by_a_table) return jumps_by_a_table(16) != 18;
  TEST(argument_in_a_macro) return argument_in_a_macro(1, -128) != -128;
  TEST(idle_swap_after) return idle_swap_after(file) != 0x04030201;
  TEST(idle_swap_of_a_value) return idle_swap_of_a_value(file) != 0x04030201;
  TEST(idle_macro) return idle_macro(file) != 0x04030201;
  TEST(empty_swap) return empty_swap(file) != 0x04030201;
  TEST(swap_of_another) return swap_of_another(file) != 0x04030201;
  TEST(test_in_a_macro) return test_in_a_macro("\xe9") != 1;
  TEST(member_in_a_macro) return member_in_a_macro(1) != 1;
  TEST(member_of_a_result) return member_of_a_result(1) != 1;
  TEST(own_code) return own_code(1) != 3;
  TEST(own_assertion) return own_assertion(3) != 3;
  TEST(field_of_a_result) {
    struct slope slope = field_of_a_result(-4);
    if (slope.steps[2] != -8) return 1;
    return 0;
  }
  TEST(byte_of_a_buffer) {
    char steps[1];
    byte_of_a_buffer(steps, -4);
    if (steps[0] != -8) return 1;
    return 0;
  }
  TEST(idle_swap_before) {
    uint8_t out[4];
    idle_swap_before(out, 0x04030201);
    return out[0] != 1;
  }
  TEST(other_width) {
    uint32_t number;
    other_width(&number, 90, sizeof number);
    return number != 90;
  }
  return 2;
}
