/* Keeps a total. Each client sends numbers to add, and gets the total back after each.
 * It starts from the number on its input, and writes the total to total.txt at SIGTERM. */
#define _POSIX_C_SOURCE 200809L
#include <arpa/inet.h>
#include <signal.h>
#include <stdio.h>
#include <sys/select.h>
#include <sys/socket.h>
#include <unistd.h>

static void wake(int number) { (void)number; }

static int listen_on_a_free_port(void) {
  struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof address;
  int listener = socket(AF_INET, SOCK_STREAM, 0);
  if (bind(listener, (struct sockaddr *)&address, size) || listen(listener, 4) ||
      getsockname(listener, (struct sockaddr *)&address, &size)) {
    return -1;
  }
  printf("listening on port %d\n", ntohs(address.sin_port));
  fflush(stdout);
  return listener;
}

/* SIGTERM gets through only while it waits here. Returns 0 once that has come. */
static int await_client(int listener) {
  sigset_t none;
  fd_set ready;
  sigemptyset(&none);
  FD_ZERO(&ready);
  FD_SET(listener, &ready);
  return pselect(listener + 1, &ready, NULL, NULL, NULL, &none) > 0;
}

int main(void) {
  unsigned total;
  struct sigaction action = {.sa_handler = wake};
  sigaddset(&action.sa_mask, SIGTERM);
  sigprocmask(SIG_BLOCK, &action.sa_mask, NULL);
  sigaction(SIGTERM, &action, NULL);
  if (scanf("%u", &total) != 1) return 1;
  int listener = listen_on_a_free_port();
  if (listener < 0) return 1;
  while (await_client(listener)) {
    int client = accept(listener, NULL, NULL);
    for (uint32_t word; recv(client, &word, sizeof word, MSG_WAITALL) == sizeof word;) {
      total += ntohl(word);
      word = htonl(total);
      if (send(client, &word, sizeof word, MSG_NOSIGNAL) != sizeof word) break;
    }
    close(client);
  }
  FILE *file = fopen("total.txt", "w");
  return !file || fprintf(file, "%u\n", total) < 0 || fclose(file);
}
