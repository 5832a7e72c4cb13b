// The argument names a test. Each passes on x86_64, and fails on s390x.
#include <vector>

#include "library.h"

#define TEST(name) if (argc == 2 && argv[1] == std::string(#name))

int main(int argc, char **argv) {
  TEST(appended) return appended(0x64636261) != "headabcd";
  TEST(streamed) return streamed(0x6261) != "ab";
  TEST(caught) return !caught("\1");
  TEST(in_a_vector) {
    std::vector<Value> values;
    values.push_back(Value(3));
    return values[0].small() != 3;
  }
  return 2;
}
