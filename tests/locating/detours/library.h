#include <stddef.h>
#include <stdint.h>

typedef long int64; /* misnamed_type */

#define TAKE(type, slot) (*(type *)(slot)) /* macro_in_a_test */

struct flags {
  uint8_t low : 4, high : 4; /* bit_field */
};

struct filter {
  char taps[2]; /* array_in_a_struct */
};

struct cue {
  uint32_t tag;
};

int bit_field(const uint8_t *byte);
int misnamed_type(int count);
int array_in_a_struct(void);
int leading_zeros(uint64_t bits);
int beside_a_macro(int count);
int returned_as_char(int count);
int sound_writer_raw_reader(int number);
int computed_goto(const char *code);
int64_t narrow_argument(int number);
int64_t wide_va_arg(int count, ...);
int through_a_file(uint16_t first, uint16_t second);
uint32_t own_writer_and_reader(uint32_t first, uint32_t second);
uint32_t written_by_a_thread(uint32_t number);
uint32_t converted_twice(uint8_t *header);
uint32_t half_of_a_number(void);
int payload_of_a_nan(int tag);
int aligned_text(const char *text);
uint32_t after_a_long_run(const uint8_t *bytes);
uint32_t throughout_a_long_run(const uint8_t *bytes);
void put_slot(uint32_t *slot, int number);
void copy_cue(struct cue *to, const struct cue *from);
