/* Preloaded into a program, this refuses every lock on a file under $NO_LOCKS_IN with the error
 * $NO_LOCKS_ERRNO, as Lustre does without its flock option. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int is_refused(int descriptor, int command) {
  const char* folder = getenv("NO_LOCKS_IN");
  char link[64], path[4096] = "";
  if (folder == NULL || (command != F_SETLK && command != F_GETLK && command != F_OFD_SETLK)) return 0;
  (void)snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor); /* NOLINT(clang-analyzer-security.*) */
  return readlink(link, path, sizeof path - 1) > 0 && strncmp(path, folder, strlen(folder)) == 0;
}

int fcntl64(int descriptor, int command,
            ...) { /* NOLINT(readability-inconsistent-declaration-parameter-name) */
  const char* error = getenv("NO_LOCKS_ERRNO");
  if (error != NULL && is_refused(descriptor, command)) {
    errno = (int)strtol(error, NULL, 10);
    return -1;
  }
  va_list rest;
  va_start(rest, command);
  void* argument = va_arg(rest, void*);
  va_end(rest);
  int (*real)(int, int, ...) = NULL;
  *(void**)&real = dlsym(RTLD_NEXT, "fcntl64");
  return real(descriptor, command, argument);
}
