#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

uint32_t read_length(const unsigned char *header);

int main(int argc, char **argv) {
  const char *what = argc > 1 ? argv[1] : "";
  if (!strcmp(what, "length")) {
    unsigned length = read_length((const unsigned char[]){5, 0, 0, 0});
    printf("the length is %u, expected 5\n", length);
    return length != 5;
  }
  if (!strcmp(what, "data")) {
    char word[16];
    FILE *file = fopen(DATA "/word.txt", "r");
    return !file || !fgets(word, sizeof word, file) || strcmp(word, "hello\n");
  }
  if (!strcmp(what, "crash")) raise(SIGSEGV);
  if (!strcmp(what, "pointer")) return sizeof(void *) == 8 ? 0 : 77;
  if (!strcmp(what, "child")) execl(argv[2], argv[2], "data", (char *)NULL);
  return 2;
}
