// Changes a block's pages in the way that the first argument names, and frees it as it is. Then it
// checks that the next block of that size is ordinary memory. The other arguments are the size, and
// how many times to do this.
#define _GNU_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum { kPolicyDefault = 0, kPolicyPreferred = 1, kPolicyOfAddress = 2, kLockedBytes = 64 << 10 };

static void require(int holds, const char* otherwise) {
  if (holds) return;
  dprintf(STDOUT_FILENO, "%s\n", otherwise);
  _exit(1);
}

static long change(const char* how, char* block, size_t size) {
  const unsigned long first_node = 1;
  if (strcmp(how, "read-only") == 0) return mprotect(block, size, PROT_READ);
  if (strcmp(how, "unreadable") == 0) return mprotect(block, size, PROT_NONE);
  if (strcmp(how, "dontfork") == 0) return madvise(block, size, MADV_DONTFORK);
  if (strcmp(how, "wipeonfork") == 0) return madvise(block, size, MADV_WIPEONFORK);
  if (strcmp(how, "mlock") == 0) return mlock(block, kLockedBytes);
  // A container may forbid this one, and then no policy can be left behind.
  syscall(SYS_mbind, block, size, kPolicyPreferred, &first_node, 2UL, 0U);
  return 0;
}

static void expect_ordinary(char* block, size_t size) {
  memset(block, 7, size);
  const pid_t child = fork();
  if (child == 0) _exit(block[0] != 7 || block[size / 2] != 7);
  int status = -1;
  waitpid(child, &status, 0);
  require(status == 0, "a child did not read what its parent wrote");
  int policy = kPolicyDefault;
  syscall(SYS_get_mempolicy, &policy, NULL, 0UL, block, kPolicyOfAddress);
  require(policy == kPolicyDefault, "the block has a memory policy");
  require(madvise(block, size, MADV_DONTNEED) == 0, "the block is locked");
}

int main(int count, char** arguments) {
  if (count != 4) return 2;
  const size_t size = strtoul(arguments[2], NULL, 10);
  for (size_t round = strtoul(arguments[3], NULL, 10); round > 0; --round) {
    char* block = memset(aligned_alloc(4096, size), 1, size);
    require(change(arguments[1], block, size) == 0, "the change was refused");
    free(block);
    block = aligned_alloc(4096, size);
    expect_ordinary(block, size);
    free(block);
  }
  return 0;
}
