// Has one thread, and so relies on open() to return the lowest free descriptor, as a shell or a
// daemon does. Its heap keeps the background thread busy meanwhile. It prints how often that
// failed.
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { kMiB = 1 << 20, kRounds = 150, kTurns = 4000 };

int main(void) {
  void* model = memset(malloc(80 * (size_t)kMiB), 1, 80 * (size_t)kMiB);
  int surprises = 0;
  for (int round = 0; round < kRounds; ++round) {
    free(memset(malloc(8 * (size_t)kMiB), 1, 8 * (size_t)kMiB));
    for (int turn = 0; turn < kTurns; ++turn) {
      close(STDIN_FILENO);
      const int number = open("/dev/null", O_RDONLY);
      if (number == STDIN_FILENO) continue;
      ++surprises;
      close(number);
    }
  }
  free(model);
  printf("%d\n", surprises);
  return 0;
}
