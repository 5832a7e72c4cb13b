/* The argument names a test. Each passes on x86_64, and fails on powerpc. */
#include <stdint.h>
#include <string.h>

#define TEST(name) if (argc == 2 && strcmp(argv[1], #name) == 0)

uint32_t filled_in_halves(void);
uint32_t half_filled(void);
uint32_t short_tail(const char *text);
void from_a_table(char *text, int at);
uint32_t unnamed_swap(const char *file);
uint32_t narrow_swap(const char *file);
int wrong_unit(int bits);
int32_t union_argument(int64_t whole);
int32_t union_result(int64_t whole);
uint32_t struct_argument(uint8_t red);
int field_of_char(uint8_t step);

int main(int argc, char **argv) {
  TEST(filled_in_halves) return filled_in_halves() != 0x20001;
  TEST(half_filled) return half_filled() != 1;
  TEST(short_tail) return short_tail("abc") != 0x636262;
  TEST(unnamed_swap) return unnamed_swap("abcd") != 0x64636261;
  TEST(narrow_swap) return narrow_swap("abcd") != 0x64636261;
  TEST(from_a_table) {
    char text[3] = {0};
    from_a_table(text, 1);
    return strcmp(text, "01") != 0;
  }
  TEST(wrong_unit) return wrong_unit(16) != 16;
  TEST(union_argument) return union_argument(7) != 7;
  TEST(union_result) return union_result(7) != 7;
  TEST(struct_argument) return struct_argument(1) != 0x04030201;
  TEST(field_of_char) return field_of_char(0xfe) != 14;
  return 2;
}
