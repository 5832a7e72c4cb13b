#include <gtest/gtest.h>

#include <csignal>
#include <cstring>
#include <fstream>

TEST(Codec, Crashes) { raise(SIGSEGV); }

TEST(Codec, ReadsLength) {
  const unsigned char header[] = {5, 0, 0, 0};
  uint32_t length;
  memcpy(&length, header, sizeof length);  // The bug.
  EXPECT_EQ(length, 5u);
}

TEST(Codec, ReadsDataFile) {
  std::string word;
  std::ifstream(SOURCES "/word.txt") >> word;
  EXPECT_EQ(word, "hello");
}

TEST(Codec, Skips) { GTEST_SKIP(); }

TEST(CodecDeathTest, Aborts) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");  // This starts the program again.
  EXPECT_EXIT(exit(7), testing::ExitedWithCode(7), "");
}
