// Many threads allocate a little, and then exit at the same moment. It prints the process's peak in
// KiB, and how many times its threads have slept.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>

enum { kThreads = 2000, kBlocks = 24, kStackBytes = 128 << 10 };

static pthread_barrier_t together;

static void* work(void* unused) {
  void* blocks[kBlocks];
  for (size_t index = 0; index < kBlocks; ++index) blocks[index] = calloc(1, 20 + 40 * index);
  pthread_barrier_wait(&together);
  for (size_t index = 0; index < kBlocks; ++index) free(blocks[index]);
  return unused;
}

int main(void) {
  static pthread_t threads[kThreads];
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, kStackBytes);
  pthread_barrier_init(&together, NULL, kThreads);
  for (size_t index = 0; index < kThreads; ++index) {
    if (pthread_create(&threads[index], &attributes, work, NULL) != 0) return 2;
  }
  for (size_t index = 0; index < kThreads; ++index) pthread_join(threads[index], NULL);
  struct rusage usage;
  getrusage(RUSAGE_SELF, &usage);
  printf("%ld %ld\n", usage.ru_maxrss, usage.ru_nvcsw);
  return 0;
}
