/* Gives the driver, and all that it starts, folders of its own in the place of shared ones.

   Many systems forbid this, some only at the last step, when there is no way back. So it is first
   tried in a child. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/wait.h>
#include <unistd.h>

#include "driver.h"

static int write_setting(const char *path, const char *text) {
  int opened = open(path, O_WRONLY);
  if (opened < 0) return 0;
  int written = write(opened, text, strlen(text)) >= 0;
  return close(opened) == 0 && written;
}

static int keep_id(const char *map, unsigned long id) {
  char line[64];
  snprintf(line, sizeof line, "%lu %lu 1", id, id);
  return write_setting(map, line);
}

/* Root takes no user namespace, in which it would lose its rights to other users' files. */
static int enter_namespace(void) {
  unsigned long user = geteuid(), group = getegid();
  if (user == 0) return unshare(CLONE_NEWNS) == 0;
  return unshare(CLONE_NEWUSER | CLONE_NEWNS) == 0 &&
         write_setting("/proc/self/setgroups", "deny") && keep_id("/proc/self/uid_map", user) &&
         keep_id("/proc/self/gid_map", group);
}

static int mount_pairs(char **paths, size_t count) {
  /* Otherwise the mounts could spread to the rest of the machine. */
  if (!enter_namespace() || mount("none", "/", NULL, MS_REC | MS_SLAVE, NULL)) return 0;
  for (size_t at = 0; at + 1 < count; at += 2) {
    if (mount(paths[at], paths[at + 1], NULL, MS_BIND, NULL)) return 0;
  }
  return 1;
}

void mount_folders(FILE *input) {
  size_t count = (size_t)need_number(input);
  char **paths = allocate(count, sizeof *paths);
  for (size_t at = 0; at < count; at++) paths[at] = need_word(input);
  int status = 1;
  pid_t trial = fork();
  if (trial == 0) _exit(!mount_pairs(paths, count));
  int is_allowed = trial > 0 && waitpid(trial, &status, 0) == trial && status == 0;
  if (is_allowed && !mount_pairs(paths, count)) fail("mount", paths[0]);
  for (size_t at = 0; at < count; at++) free(paths[at]);
  free(paths);
  reply_number(is_allowed);
  send_reply(NULL, 0);
}
