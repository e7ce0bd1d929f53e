// A program that forks from a signal handler after every instruction of a message, by the trap flag
// of x86-64. Each child returns to the interrupted call, and then checks that it can still measure.
// It prints the number of children.
#define _GNU_SOURCE  // NOLINT(bugprone-reserved-identifier)
#include <epochalloc/epochalloc.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#pragma weak epochalloc_epoch_begin
#pragma weak epochalloc_epoch_end
#pragma weak epochalloc_get_costs
#pragma weak epochalloc_label_of

enum { kTrapFlag = 0x100, kBlockBytes = 4 << 20, kPlaces = 1 << 20 };

static volatile sig_atomic_t is_stepping, is_child, children, failures;

// One turn of a loop is enough. Reading the clock would otherwise start again for ever.
static int is_first_visit(uintptr_t instruction) {
  static uintptr_t visited[kPlaces];
  if (visited[instruction % kPlaces] == instruction) return 0;
  visited[instruction % kPlaces] = instruction;
  return 1;
}

static void on_trap(int number, siginfo_t* info, void* interrupted) {
  (void)number, (void)info;
  ucontext_t* context = interrupted;
  // A real signal could not arrive while the allocator blocks signals.
  if (is_stepping && !sigismember(&context->uc_sigmask, SIGALRM) &&
      is_first_visit(context->uc_mcontext.gregs[REG_RIP])) {
    const pid_t child = fork();
    int status = -1;
    if (child > 0) waitpid(child, &status, 0);
    is_child = child == 0;
    children += 1;
    failures += status != 0;
  }
  greg_t* flags = &context->uc_mcontext.gregs[REG_EFL];
  *flags = is_stepping && !is_child ? *flags | kTrapFlag : *flags & ~kTrapFlag;
}

static void handle(epochalloc_label label, size_t bytes) {
  epochalloc_epoch epoch = epochalloc_epoch_begin(label);
  if (bytes != 0) free(malloc(bytes));
  epochalloc_epoch_end(&epoch);
}

static int can_measure(void) {
  handle(epochalloc_label_of("later", strlen("later")), kBlockBytes);
  epochalloc_cost cost = {.count = 0};
  epochalloc_get_costs(&cost, 1);
  return strcmp(cost.label, "later") == 0 && cost.count == 1 && cost.approximate_count == 0 &&
         cost.max_peak_bytes >= kBlockBytes;
}

int main(void) {
  sigaction(SIGTRAP, &(struct sigaction){.sa_sigaction = on_trap, .sa_flags = SA_SIGINFO}, NULL);
  // What is set up on first use would make for many more steps.
  for (int turn = 0; turn < 3; ++turn) handle(0, 0);
  epochalloc_get_costs(NULL, 0);
  is_stepping = 1;
  raise(SIGTRAP);
  handle(0, 0);
  is_stepping = 0;
  if (is_child) _exit(!can_measure());
  if (failures != 0) printf("%d failed of ", failures);
  printf("%d\n", children);
  return failures != 0;
}
