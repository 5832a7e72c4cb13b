/* A comment marks each line that a finding must name. */
#include <stdint.h>
#include <string.h>

#if __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__
#define LOAD16(at) ((at)[0] << 8 | (at)[1]) /* two_definitions */
#define STORE16(at, number)                 /* two_writers */ \
  ((at)[1] = (uint8_t)(number), (at)[0] = (uint8_t)((number) >> 8))
#define SOUND_LOAD16(at) ((at)[0] | (at)[1] << 8)
#define TO_LE32(number) __builtin_bswap32(number)
#define FROM_LE32(number) ((number) << 24 | (number) >> 24) /* broken_swap */
#else
#define LOAD16(at) (*(const uint16_t *)(at))
#define STORE16(at, number) (*(uint16_t *)(at) = (number))
#define SOUND_LOAD16(at) (*(const uint16_t *)(at))
#define TO_LE32(number) (number)
#define FROM_LE32(number) (number)
#endif

#ifdef HOST_IS_BIG_ENDIAN /* same_side */
#define FROM_LE16(number) __builtin_bswap16(number)
#else
#define FROM_LE16(number) (number)
#endif

#define WORD_AT(at) (*(const uint32_t *)(at)) /* raw_macro */
#define TWICE_THE_WORD(at) (2 * WORD_AT(at))
#define BIT(place) (1UL << (place)) /* narrow_constant */
#define COPY(to, from, size) memcpy(to, from, size)
#define TIMES_THREE(number) (3 * (number))

int two_definitions(const uint8_t *file);
void two_writers(uint8_t *file, uint16_t number);
uint32_t broken_swap(const uint8_t *file);
int same_side(const uint8_t *file);
uint32_t raw_macro(const uint8_t *file);
uint64_t narrow_constant(int place);
uint32_t needless_conversion(uint32_t number);
uint32_t plain_copy(const uint8_t *file);
uint32_t cast_in_an_argument(const uint8_t *file);
uint64_t narrow_argument(uint32_t number);
int takes_a_number_apart(uint32_t number);
