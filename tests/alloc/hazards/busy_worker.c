// Allocates, and leaks mappings outside the heap, until its input closes. It first prints its PID.
// With no argument it has one thread and calls nothing of epochalloc's. With one it also marks
// epochs, and at the end uses threads, fork, a very large block and the diagnosis.
#include <epochalloc/epochalloc.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#pragma weak epochalloc_diagnose
#pragma weak epochalloc_epoch_begin
#pragma weak epochalloc_epoch_end
#pragma weak epochalloc_purge

enum { kBlocks = 128, kLeakBytes = 128 << 10, kMiB = 1 << 20 };

static void require(int holds, const char* what) {
  if (holds) return;
  perror(what);
  _exit(1);
}

static void* handle_message(void* unused) {
  void* blocks[kBlocks];
  for (size_t index = 0; index < kBlocks; ++index) {
    const size_t size = (size_t)24 << index % 15;
    blocks[index] = memset(malloc(size), 1, size);
  }
  for (size_t index = 0; index < kBlocks; ++index) free(blocks[index]);
  return unused;
}

static void leak_a_mapping(void) {
  void* pages = mmap(NULL, kLeakBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  require(pages != MAP_FAILED, "mmap");
  memset(pages, 1, kLeakBytes);
}

static void use_the_rest(void) {
  pthread_t threads[3];
  for (size_t index = 0; index < 3; ++index) {
    require(pthread_create(&threads[index], NULL, handle_message, NULL) == 0, "pthread_create");
  }
  for (size_t index = 0; index < 3; ++index) pthread_join(threads[index], NULL);

  char* buffer = NULL;
  for (size_t size = kMiB; size <= 256 * (size_t)kMiB; size *= 2) {
    char* grown = realloc(buffer, size);
    require(grown != NULL, "realloc");
    buffer = grown;
    buffer[size - 1] = 1;
  }
  free(buffer);

  static epochalloc_diagnosis diagnosis = {.size = sizeof diagnosis};
  require(epochalloc_diagnose(&diagnosis) == 0, "epochalloc_diagnose");
  epochalloc_purge();
}

int main(int count, char** arguments) {
  (void)arguments;
  const int uses_everything = count > 1;
  printf("%d\n", getpid());
  require(fflush(stdout) == 0, "fflush");

  void* model = memset(malloc(32 * (size_t)kMiB), 1, 32 * (size_t)kMiB);
  struct pollfd input = {.fd = STDIN_FILENO, .events = POLLIN};
  while (poll(&input, 1, 5) == 0) {
    epochalloc_epoch epoch = {{0}};
    if (uses_everything) epoch = epochalloc_epoch_begin(0);
    handle_message(NULL);
    leak_a_mapping();
    if (uses_everything) epochalloc_epoch_end(&epoch);
  }
  free(model);
  if (!uses_everything) return 0;

  const pid_t child = fork();
  require(child >= 0, "fork");
  use_the_rest();
  int status = 0;
  if (child != 0) waitpid(child, &status, 0);
  return status != 0;
}
