/* A library that makes the loader allocate: its thread-local storage is too large to be static. */
#include <stdlib.h>

_Thread_local int calls[100000];

__attribute__((constructor)) static void churn(void) {
  for (int round = 0; round < 3; ++round) free(malloc(1 << 20));
}

int count_calls_on_this_thread(void) { return ++calls[0]; }
