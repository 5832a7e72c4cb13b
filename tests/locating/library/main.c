/* The argument names a test. Each passes on x86_64, and fails on powerpc. */
#include <string.h>

#include "library.h"

#define TEST(name) if (argc == 2 && strcmp(argv[1], #name) == 0)

static const uint8_t file[8] = {1, 2, 3, 4, 5, 6, 7, 8};

int main(int argc, char **argv) {
  _Alignas(8) uint8_t out[8] = {0};
  int16_t samples[2];
  uint32_t word = 0x04030201;
  int64_t wide;
  char text[32];
  header fields;
  fields.magic = word;
  fields.size = 0x08070605;

  TEST(raw_reader) return raw_reader(file) != 0x0c0a0806;
  TEST(raw_writer) return raw_writer(out, word), memcmp(out, file, 4) != 0;
  TEST(two_widths) return two_widths(file) != word;
  TEST(needless_conversion) return needless_conversion(file) != 0x0201;
  TEST(needless_swap) return needless_swap(file) != 0x0201;
  TEST(part_of_a_field) return part_of_a_field(out, &fields), out[0] != 5;
  TEST(format) return format(text, 5000000000), strcmp(text, "5000000000") != 0;
  TEST(broken_swap) return broken_swap(file) != word;
  TEST(always_swaps) return always_swaps(file) != 0x01020304;
  TEST(wrong_probe) return wrong_probe(file) != word;
  TEST(wrong_macro) return wrong_macro(file) != word;
  TEST(field_not_read) return field_not_read(file) != 0x08070605;
  TEST(field_not_written) return field_not_written(&fields, out), memcmp(out, file, 8) != 0;
  TEST(struct_round_trip) return struct_round_trip(300) != 300;
  TEST(two_functions) return two_functions(file) != 20;
  TEST(fills_numbers) return fills_numbers(file, samples, 2), samples[0] != 0x0201;
  TEST(fills_bytes) return fills_bytes(out), out[3] != 0xff;
  TEST(takes_any_bytes) return takes_any_bytes(out, &word, 4), out[0] != 1;
  TEST(narrow_parameter) return narrow_parameter(&wide, 5000000000), wide != 5000000000;
  TEST(union_by_value) return union_by_value(item_of(5)) != 5;
  TEST(returns_char) return !returns_char('x');
  TEST(table_of_char) return table_of_char(1) != -1;
  TEST(typedef_of_char) return typedef_of_char((const uint8_t *)"\xfe") != -2;
  TEST(private_parameter) return private_parameter(5000000000) != 10000000000;
  TEST(wraps_round) return wraps_round(out, out + 8, 0xfffffff0) != -1;
  TEST(read_twice) return read_twice(file) != 1;
  TEST(read_on_trust) return read_on_trust(file) != 0x0604;
  TEST(skips_a_mark) return skips_a_mark("\xef\xbb=") != '=';
  TEST(the_tests_own) {
    writes_bytes(out, 9);
    memcpy(&word, out, 4); /* the_tests_own */
    return word != 9;
  }
  return 2;
}
