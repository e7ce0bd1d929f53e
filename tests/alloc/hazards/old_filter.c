// Stands for a service on a distribution from before close_range, whose filter kills at that call.
#include <gnu/libc-version.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { kMiB = 1 << 20 };

const char* gnu_get_libc_version(void) { return "2.31"; }

int main(void) {
  struct sock_filter rules[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_close_range, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  };
  const struct sock_fprog filter = {sizeof rules / sizeof rules[0], rules};
  if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 ||
      prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) != 0) {
    perror("seccomp");
    return 1;
  }
  for (int round = 0; round < 30; ++round) {
    free(memset(malloc(8 * (size_t)kMiB), 1, 8 * (size_t)kMiB));
    usleep(10000);
  }
  struct stat tasks;
  if (stat("/proc/self/task", &tasks) != 0) return 1;
  // The folder has two links, and one more for each thread.
  printf("%d threads\n", (int)tasks.st_nlink - 2);
  return 0;
}
