/* Most statements here convert byte order rightly. A comment marks the one that a finding must
 * name.
 */
#include <arpa/inet.h>
#include <endian.h>
#include <stdint.h>
#include <string.h>

static const uint8_t file[8] = {1, 2, 3, 4, 5, 6, 7, 8};

static void put_little(uint8_t *at, uint32_t number) {
  number = htole32(number);
  memcpy(at, &number, 4);
}

static uint32_t get_little(const uint8_t *at) {
  uint32_t number;
  memcpy(&number, at, 4);
  return le32toh(number);
}

uint32_t reader_forgets(const uint8_t *byte) {
  uint8_t packet[4];
  uint32_t number;
  put_little(packet, 0x01020300u + byte[0]);
  memcpy(&number, packet, 4); /* reader_forgets */
  return number;
}

uint32_t writer_forgets(const uint8_t *byte) {
  uint8_t packet[4];
  uint32_t number = 0x01020300u + byte[0];
  memcpy(packet, &number, 4); /* writer_forgets */
  return get_little(packet);
}

uint32_t before_ntohl(const uint8_t *byte) {
  uint8_t packet[4];
  uint32_t number = 0x01020300u + byte[0], read;
  memcpy(packet, &number, 4); /* before_ntohl */
  number = 0;
  memcpy(&read, packet, 4);
  return ntohl(read) + number;
}

uint32_t swapped_twice(const uint8_t *byte) {
  uint32_t number = get_little(file);
  number = le32toh(number); /* swapped_twice */
  return number + byte[0];
}

struct pair {
  uint32_t magic, count;
};

static struct pair read_pair(void) {
  struct pair pair;
  memcpy(&pair, file, sizeof pair); /* forgotten_field */
  pair.magic = le32toh(pair.magic);
  return pair;
}

uint32_t forgotten_field(const uint8_t *byte) {
  struct pair pair = read_pair();
  return pair.count + byte[0];
}

/* Only a CPU with 64-bit addresses widens the index, which must not hide the store's partner. */
void from_a_table(const uint8_t *byte, uint8_t *out) {
  static uint16_t table[2];
  for (int i = 0; i < 2; i++) table[i] = (uint16_t)(0x0102 + i);
  memcpy(out, &table[byte[0] % 2], 2); /* from_a_table */
}

static void read_items(void *to, size_t count, size_t size) { memcpy(to, file, count * size); }

static void read_samples(int16_t *samples, size_t count) {
  read_items(samples, count, 2); /* callers_array */
}

int callers_array(const uint8_t *byte) {
  int16_t samples[2];
  read_samples(samples, 2);
  return samples[1] + byte[0];
}
