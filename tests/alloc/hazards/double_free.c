// For each position in a batch, a child frees the blocks up to it and then that one again.
// It prints the positions at which the child was not stopped.
// Arguments: "malloc" or "python"; who frees: "owner", "thread" or "heir"; the size; the count.
#include <epochalloc/epochalloc.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#pragma weak epochalloc_allocate
#pragma weak epochalloc_free

enum { kMostBlocks = 1024 };

static void* blocks[kMostBlocks];
static size_t position;
static int is_python;

static void allocate_batch(size_t size, size_t count) {
  for (size_t index = 0; index < count; ++index) {
    void* block =
        is_python ? epochalloc_allocate(EPOCHALLOC_DOMAIN_PYTHON, size, 16) : malloc(size);
    blocks[index] = memset(block, 1, 16);
  }
}

static void* free_one_twice(void* unused) {
  (void)unused;
  void (*release)(void*) = is_python ? epochalloc_free : free;
  for (size_t index = 0; index <= position; ++index) release(blocks[index]);
  release(blocks[position]);
  // The second free has to stop the program itself, so the thread's end gets no chance to.
  _exit(0);
}

int main(int argument_count, char** arguments) {
  if (argument_count != 5) return 2;
  is_python = strcmp(arguments[1], "python") == 0;
  const int inherits = strcmp(arguments[2], "heir") == 0;
  const int hands_over = strcmp(arguments[2], "thread") == 0;
  const size_t size = strtoul(arguments[3], NULL, 10);
  const size_t count = strtoul(arguments[4], NULL, 10);
  if (count > kMostBlocks) return 2;
  // Unlike a limit on their size, this also stops core dumps that go to a pipe.
  prctl(PR_SET_DUMPABLE, 0L, 0L, 0L, 0L);

  if (inherits) allocate_batch(size, count);
  for (position = 0; position < count; ++position) {
    const pid_t child = fork();
    if (child == 0) {
      if (!inherits) allocate_batch(size, count);
      if (!hands_over) free_one_twice(NULL);
      pthread_t thread;
      if (pthread_create(&thread, NULL, free_one_twice, NULL) == 0) pthread_join(thread, NULL);
      _exit(2);
    }
    int status = 0;
    if (child < 0 || waitpid(child, &status, 0) != child) return 2;
    if (!WIFSIGNALED(status) || WTERMSIG(status) != SIGABRT)
      dprintf(STDOUT_FILENO, "%zu\n", position);
  }
  return 0;
}
