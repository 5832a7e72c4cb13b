#include <stddef.h>
#include <stdint.h>

typedef union {
  int64_t whole;
  int32_t small;
} number;

typedef struct {
  int64_t kind;
  number value;
  const char *name;
} item;

typedef struct {
  uint32_t magic, size;
} header;

uint32_t raw_reader(const uint8_t *file);
void raw_writer(uint8_t *file, uint32_t size);
uint32_t two_widths(const uint8_t *file);
uint32_t needless_conversion(const uint8_t *file);
uint32_t needless_swap(const uint8_t *file);
uint32_t broken_swap(const uint8_t *file);
uint32_t always_swaps(const uint8_t *file);
uint32_t wrong_probe(const uint8_t *file);
uint32_t wrong_macro(const uint8_t *file);
uint32_t field_not_read(const uint8_t *file);
void field_not_written(header *in, uint8_t *file);
uint32_t struct_round_trip(uint32_t size);
uint32_t two_functions(const uint8_t *file);
void fills_numbers(const uint8_t *file, void *samples, size_t count);
void fills_bytes(uint8_t *pixels);
void writes_bytes(uint8_t *file, uint32_t size);
void takes_any_bytes(uint8_t *file, const void *data, size_t size);
void part_of_a_field(uint8_t *file, const header *in);
item item_of(int64_t whole);
int32_t union_by_value(item given);
int returns_char(char digit);
int table_of_char(int at);
int typedef_of_char(const uint8_t *file);
void narrow_parameter(int64_t *to, long value);
int64_t private_parameter(int64_t value);
void format(char *text, int64_t value);
uint32_t read_twice(const uint8_t *file);
uint16_t read_on_trust(const uint8_t *file);
int skips_a_mark(const char *text);
int wraps_round(const uint8_t *at, const uint8_t *end, uint32_t length);
