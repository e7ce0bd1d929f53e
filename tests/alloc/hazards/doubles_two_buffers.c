// Doubles two buffers in turn, over and over. Prints the page faults of the later rounds.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>

enum { kMiB = 1 << 20, kRounds = 20 };

static long faults_of_rounds(void) {
  struct rusage before;
  struct rusage after;
  getrusage(RUSAGE_SELF, &before);
  for (int round = 0; round < kRounds; ++round) {
    char* buffers[2] = {NULL, NULL};
    for (size_t size = kMiB / 4; size <= (size_t)16 * kMiB; size *= 2) {
      for (int index = 0; index < 2; ++index) {
        char* grown = realloc(buffers[index], size);
        if (grown == NULL) abort();
        memset(grown + size / 2, 1, size / 2);
        buffers[index] = grown;
      }
    }
    free(buffers[0]);
    free(buffers[1]);
  }
  getrusage(RUSAGE_SELF, &after);
  return after.ru_minflt - before.ru_minflt;
}

int main(void) {
  // With huge pages, the count would depend on the host.
  prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
  faults_of_rounds();
  printf("%ld\n", faults_of_rounds());
  return 0;
}
