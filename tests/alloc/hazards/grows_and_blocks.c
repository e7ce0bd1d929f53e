// Allocates not quite enough to be published, and prints a line. After a line of input it maps
// much more, and blocks until its input closes. Only the background thread can see that growth.
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { kBlocks = 13000, kBlockBytes = 1000, kMappedBytes = 40 << 20 };

int main(void) {
  static void* blocks[kBlocks];
  for (size_t index = 0; index < kBlocks; ++index) {
    blocks[index] = memset(malloc(kBlockBytes), 1, kBlockBytes);
  }
  char byte = '\n';
  if (write(STDOUT_FILENO, &byte, 1) != 1 || read(STDIN_FILENO, &byte, 1) != 1) return 1;
  void* pages =
      mmap(NULL, kMappedBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) return 1;
  memset(pages, 1, kMappedBytes);
  const ssize_t got = read(STDIN_FILENO, &byte, 1);
  for (size_t index = 0; index < kBlocks; ++index) free(blocks[index]);
  return got != 0;
}
