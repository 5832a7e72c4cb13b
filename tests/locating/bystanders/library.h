/* A comment marks each line that a finding must name. */
#include <stdint.h>

struct slope {
  float exact;
  char steps[3]; /* field_of_a_result */
};

/* With two fields of one name, the trace does not know that `as` is a union. */
struct label {
  int as;
};

struct cell {
  int kind;
  union {
    uint64_t wide;
    int32_t narrow;
  } as;
};

#define IS_LOW(letter) ((letter) < 32)
#define IS_CONTROL(at) (IS_LOW(text[at]) || text[at] == 127)
#define IS_SET(cell) ((cell).kind != 0 && (cell).as.narrow != 0) /* member_in_a_macro */

int jumps_by_a_table(int shift);
long argument_in_a_macro(int count, ...);
struct slope field_of_a_result(int rise);
void byte_of_a_buffer(char *to, int rise);
uint32_t idle_swap_after(const uint8_t *file);
void idle_swap_before(uint8_t *file, uint32_t number);
uint32_t idle_swap_of_a_value(const uint8_t *file);
uint32_t idle_macro(const uint8_t *file);
uint32_t empty_swap(const uint8_t *file);
uint32_t swap_of_another(const uint8_t *file);
int test_in_a_macro(const char *text);
int member_in_a_macro(uint64_t number);
int member_of_a_result(uint64_t number);
void other_width(void *to, uint64_t number, int size);
uint32_t own_code(uint32_t number);
int own_assertion(int width);
