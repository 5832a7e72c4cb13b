#include <cstdint>
#include <string>

std::string appended(uint32_t count);
std::string streamed(uint16_t count);
bool caught(const char *file);

struct Value {
  explicit Value(int64_t whole);
  int32_t small() const;
  union {
    int64_t whole;
    int32_t small;
  } number;
};
