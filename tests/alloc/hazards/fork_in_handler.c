// A program whose timer forks in the middle of the allocator's work.
// Its argument says whether the child "exits" in the handler or "returns" to the interrupted call.
// With a second argument, other threads are in the allocator too.
// It prints how many of its rounds began with a background thread running.
#include <epochalloc/epochalloc.h>
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#pragma weak epochalloc_epoch_begin
#pragma weak epochalloc_epoch_end

enum { kRounds = 240, kSlots = 2048, kStepsInChild = 4000, kLargeBytes = 3 << 20 };

// A block's first and last words hold a stamp that no other block has had.
struct Slot {
  uint64_t* block;
  size_t words;
  uint64_t stamp;
};

// A round dwells on one kind of call, so that the signal often lands in each.
struct Work {
  size_t slots;
  size_t most_words;
  int resizes;
  int marks_epochs;
};

static const struct Work kWork[] = {
    {4, 2, 0, 0},        // a free list that is nearly empty
    {kSlots, 48, 0, 0},  // refills and flushes
    {64, 40000, 0, 0},   // whole pages
    {256, 3000, 1, 0},   // realloc
    {16, 20000, 0, 1},   // ends of epochs
};

static struct Slot slots[kSlots];
static uint64_t last_stamp;
static int child_returns;
static volatile sig_atomic_t has_forked, is_child, child_status;

static void require(int holds, const char* otherwise) {
  if (holds) return;
  dprintf(STDOUT_FILENO, "%s: %s\n", is_child ? "child" : "parent", otherwise);
  _exit(1);
}

static void on_timer(int number) {
  (void)number;
  const int saved_errno = errno;
  const pid_t child = fork();
  int status = child < 0 ? -1 : 0;
  if (child == 0 && !child_returns) _exit(0);
  if (child > 0) waitpid(child, &status, 0);
  child_status = status;
  is_child = child == 0;
  has_forked = 1;
  errno = saved_errno;
}

static void check(const struct Slot* slot) {
  if (slot->block == NULL) return;
  require(slot->block[0] == slot->stamp && slot->block[slot->words - 1] == slot->stamp,
          "a live block was overwritten");
}

static void step(const struct Work* work) {
  epochalloc_epoch epoch = {{0}};
  if (work->marks_epochs) epoch = epochalloc_epoch_begin(0);
  struct Slot* slot = &slots[(size_t)random() % work->slots];
  const size_t words = 1 + (size_t)random() % work->most_words;
  check(slot);
  if (slot->block != NULL && !work->resizes) {
    free(slot->block);
    slot->block = NULL;
  } else {
    const size_t size = words * sizeof(uint64_t);
    uint64_t* block = slot->block != NULL ? realloc(slot->block, size) : malloc(size);
    require(block != NULL, "out of memory");
    require(slot->block == NULL || block[0] == slot->stamp, "realloc lost the contents");
    *slot = (struct Slot){block, words, ++last_stamp};
    block[0] = block[words - 1] = slot->stamp;
  }
  if (work->marks_epochs) epochalloc_epoch_end(&epoch);
}

static void* churn(void* unused) {
  void* blocks[64] = {0};
  for (size_t turn = 0;; ++turn) {
    free(blocks[turn % 64]);
    blocks[turn % 64] = malloc(turn % 3 == 0 ? turn * 7919 % kLargeBytes : turn * 31 % 40000);
  }
  return unused;
}

// They block the timer's signal.
static void start_other_threads(void) {
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, &before);
  for (int count = 0; count < 2; ++count) {
    pthread_t thread;
    require(pthread_create(&thread, NULL, churn, NULL) == 0, "no thread");
  }
  pthread_sigmask(SIG_SETMASK, &before, NULL);
}

// Memory to release is what starts the background thread.
static int wake_background_thread(void) {
  for (int turn = 0; turn < 3; ++turn) free(memset(malloc(kLargeBytes), 1, kLargeBytes));
  struct stat tasks;
  // The folder has two links, and one more for each thread.
  return stat("/proc/self/task", &tasks) == 0 && tasks.st_nlink > 3;
}

int main(int count, char** arguments) {
  child_returns = count > 1 && strcmp(arguments[1], "returns") == 0;
  sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_timer}, NULL);
  if (count > 2) start_other_threads();
  int threaded_rounds = 0;
  for (size_t round = 0; round < kRounds && !is_child; ++round) {
    const struct Work* work = &kWork[round % (sizeof kWork / sizeof *kWork)];
    if (round % 2 == 0) threaded_rounds += wake_background_thread();
    has_forked = 0;
    setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 100 + random() % 900}, NULL);
    while (!has_forked) step(work);
    require(child_status == 0, "the child failed");
    for (int steps = 0; is_child && steps < kStepsInChild / (work->marks_epochs ? 20 : 1); ++steps)
      step(work);
    for (size_t index = 0; index < kSlots; ++index) check(&slots[index]);
  }
  if (!is_child) printf("%d\n", threaded_rounds);
  return 0;
}
