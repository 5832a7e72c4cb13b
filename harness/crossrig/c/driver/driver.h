/* The driver lays a project out on a device, and runs its commands. calls/driver.py is its peer.

   Requests are words that end in NUL, with numbers in decimal, so byte order plays no part. A reply
   is a frame as the agent counts them: its length in 8 little-endian bytes, then such words. */
#ifndef CROSSRIG_DRIVER_H
#define CROSSRIG_DRIVER_H

#include <stdio.h>

/* Ends the driver, with errno's text. */
void fail(const char *doing, const char *what);
void *allocate(size_t count, size_t size);

/* The caller frees it. NULL at the end of the input. */
char *read_word(FILE *input);
char *need_word(FILE *input);
long long need_number(FILE *input);

void reply_word(const char *word);
void reply_number(long long number);
/* Sends the reply, which ends with the sizes and then the bytes of up to four files. They are not
   held in memory. A missing one is empty. */
void send_reply(const char *const *paths, int count);

/* Reads a list of commands, runs them, and replies for each as it ends. */
void run_commands(FILE *input);

/* Reads pairs of folders, and mounts the first of each on the second. Replies 1, or 0 if the system
   does not allow it. */
void mount_folders(FILE *input);

#endif
