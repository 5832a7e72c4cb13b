/* The argument names a test. Each passes on x86_64, and fails on powerpc. */
#include <string.h>

#include "library.h"

#define TEST(name) if (argc == 2 && strcmp(argv[1], #name) == 0)

static const uint8_t file[4] = {1, 2, 3, 4};

int main(int argc, char **argv) {
  TEST(bit_field) return bit_field(file) != 1;
  TEST(misnamed_type) return misnamed_type(3000) != 1;
  TEST(array_in_a_struct) return array_in_a_struct() != -1;
  TEST(leading_zeros) return leading_zeros(1) != 63;
  TEST(beside_a_macro) return beside_a_macro(1) != 8;
  TEST(returned_as_char) return returned_as_char(1) != -1;
  TEST(sound_writer_raw_reader) return sound_writer_raw_reader(2) != 2;
  TEST(computed_goto) return computed_goto("\xe9") != 1;
  TEST(narrow_argument) return narrow_argument(7) != 7;
  TEST(wide_va_arg) return wide_va_arg(2, 7L, 7L, 7L) != 7;
  TEST(through_a_file) return through_a_file(1, 2) != 2;
  TEST(own_writer_and_reader) return own_writer_and_reader(1, 2) != 0x0201;
  TEST(written_by_a_thread) return written_by_a_thread(1) != 2;
  TEST(half_of_a_number) return half_of_a_number() != 42;
  TEST(payload_of_a_nan) return payload_of_a_nan(3) != 3;
  TEST(aligned_text) return aligned_text("abcd") != 'a';
  TEST(after_a_long_run) return after_a_long_run(file) != 0x04030201;
  TEST(throughout_a_long_run) return throughout_a_long_run(file) != 0x1fe47302;
  TEST(converted_twice) {
    uint8_t header[4] = {9, 0, 0, 0};
    return converted_twice(header) != 9;
  }
  TEST(macro_in_a_test) {
    uint32_t slot;
    put_slot(&slot, 5);
    return TAKE(uint16_t, &slot) != 5;
  }
  TEST(tag_of_letters) {
    struct cue given, copied;
    memcpy(&given.tag, "data", 4);
    copy_cue(&copied, &given);
    return given.tag != copied.tag;
  }
  return 2;
}
