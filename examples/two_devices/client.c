/* client ADDRESS PORT NUMBER...: sends each number to the server, and prints each total. */
#define _POSIX_C_SOURCE 200809L
#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>

int main(int argc, char **argv) {
  if (argc < 3) return 2;
  struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons((uint16_t)atoi(argv[2]))};
  int server = socket(AF_INET, SOCK_STREAM, 0);
  if (inet_pton(AF_INET, argv[1], &address.sin_addr) != 1 ||
      connect(server, (struct sockaddr *)&address, sizeof address)) {
    perror("connect");
    return 1;
  }
  for (int i = 3; i < argc; i++) {
    uint32_t word = htonl((uint32_t)atoi(argv[i]));
    if (send(server, &word, sizeof word, 0) != sizeof word ||
        recv(server, &word, sizeof word, MSG_WAITALL) != sizeof word) {
      return 1;
    }
    printf("%u\n", (unsigned)ntohl(word));
  }
  return 0;
}
