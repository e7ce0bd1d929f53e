/* Like OpenBLAS, a library that starts before the allocator and stops its threads round fork. */
#include <pthread.h>
#include <stdlib.h>

static int calls;

static void* allocate(void* unused) {
  for (size_t size = 10; size <= 1000000; size *= 10) free(malloc(size));
  return unused;
}

static void allocate_and_join(void) {
  pthread_t thread;
  allocate(NULL);
  calls += pthread_create(&thread, NULL, allocate, NULL) == 0 && pthread_join(thread, NULL) == 0;
}

__attribute__((constructor)) static void register_handlers(void) {
  if (getenv("USE_FORK_HANDLERS") == NULL) return;
  pthread_atfork(allocate_and_join, allocate_and_join, allocate_and_join);
}

int fork_handler_calls(void) { return calls; }
