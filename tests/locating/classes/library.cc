// A comment marks each line that a finding must name.
#include "library.h"

#include <cstring>
#include <sstream>

std::string appended(uint32_t count) {
  std::string file = "head";
  file.append(reinterpret_cast<const char *>(&count), sizeof count); /* appended */
  return file;
}

std::string streamed(uint16_t count) {
  std::ostringstream file;
  file.write(reinterpret_cast<const char *>(&count), sizeof count); /* streamed */
  return file.str();
}

static void check_version(const char *file) {
  uint16_t version;
  std::memcpy(&version, file, sizeof version); /* caught */
  if (version != 1) throw version;
}

bool caught(const char *file) {
  try {
    check_version(file);
    return true;
  } catch (uint16_t) {
    return false;
  }
}

Value::Value(int64_t whole) { number.whole = whole; }

int32_t Value::small() const { return number.small; /* in_a_vector */ }
