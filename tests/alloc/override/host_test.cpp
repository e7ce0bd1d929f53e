// Everything else that a program does while its malloc is ours.
#include <dlfcn.h>
#include <sched.h>
#include <sys/wait.h>
#include <unistd.h>

#include <filesystem>
#include <sstream>

#include "tests/alloc/support/busy_threads.h"

extern "C" int fork_handler_calls();

namespace epochalloc::test {
namespace {

// The one that is built as this test was: bare, or linked with the override.
std::string program(const char* name) {
  const std::string own = std::filesystem::read_symlink("/proc/self/exe");
  return own.substr(0, own.rfind("override_test")) + name;
}

TEST(SmallHost, LoadsNothingButLibcAndGainsNoThread) {
  const Outcome outcome = run({program("plain_host"), "libraries"});
  EXPECT_EQ(outcome.status, 0);
  EXPECT_THAT(outcome.output, testing::HasSubstr("libepochalloc"));
  EXPECT_THAT(outcome.output, testing::EndsWith("Threads:\t1\n"));
  std::istringstream lines(outcome.output);
  for (std::string line; std::getline(lines, line);) {
    // Before glibc 2.34, libdl and libpthread were files of their own.
    EXPECT_THAT(line, testing::ContainsRegex(
                          "^$|^Threads|vdso|/ld-|/libepochalloc|/lib(c|dl|pthread)\\.so"));
  }
}

TEST(SmallHost, MayAllocateBeforeLibcHasStarted) {
  EXPECT_EQ(run({program("plain_host"), "owner"}).output, "epochalloc\n");
  EXPECT_EQ(run({program("plain_host"), "owner"}, {"EPOCHALLOC_DISABLE=1"}).output, "glibc\n");
}

// glibc allows this in a program with one thread, and shells and crash handlers do it.
TEST(SmallHost, MayForkFromASignalHandlerThatInterruptedMalloc) {
  const Outcome outcome = run({program("plain_host"), "fork-in-handler"});
  EXPECT_EQ(outcome.status, 0) << outcome.output;
}

TEST(ReplacedOperators, TheOtherFormsFollowThem) {
  const Outcome outcome = run({program("replacing_host")});
  EXPECT_EQ(outcome.status, 0);
  EXPECT_EQ(outcome.output, "6 news, 6 deletes, null on failure\n");
}

TEST(Unshare, SucceedsAsInAProcessWithOneThread) {
  IN_NEW_PROCESS("EPOCHALLOC_IDLE=1h");
  // This flag needs no privilege, and is refused while there is a second thread.
  const int alone = unshare(CLONE_THREAD);
  for (int round = 0; round < 3; ++round) {
    warm_up();
    ASSERT_EQ(thread_count(), 3U);
    EXPECT_EQ(unshare(CLONE_THREAD), alone);
    EXPECT_EQ(thread_count(), 1U);
  }
  warm_up();
  EXPECT_EQ(setns(-1, 0), -1);
  EXPECT_THAT(errno, testing::AnyOf(EBADF, EPERM));
  EXPECT_EQ(thread_count(), 1U);
}

TEST(Fork, AnotherLibrarysHandlersMayAllocateAndJoinThreads) {
  IN_NEW_PROCESS("USE_FORK_HANDLERS=1");
  for (int round = 0; round < 10; ++round) {
    warm_up();
    EXPECT_TRUE(passes_in_child([&] { EXPECT_EQ(fork_handler_calls(), 2 * round + 2); }));
  }
  EXPECT_EQ(fork_handler_calls(), 20);
}

// fork takes the lock on the list of streams. Its holder may be waiting for a stream, whose holder
// is in malloc.
TEST(Fork, WhileOtherThreadsReadAndFlushStreams) {
  IN_NEW_PROCESS();
  std::string text(kMiB, 'x');
  FILE* stream = fmemopen(text.data(), text.size(), "r");
  const std::jthread reader([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      char* line = nullptr;
      size_t capacity = 0;
      rewind(stream);
      EXPECT_GT(getline(&line, &capacity, stream), 0);
      free(line);
      usleep(10);
    }
  });
  const std::jthread flusher([](const std::stop_token& stop) {
    for (; !stop.stop_requested(); usleep(10)) fflush(nullptr);
  });
  for (int count = 0; count < 200; ++count) {
    ASSERT_TRUE(passes_in_child([] { std::thread([] { fclose(fopen("/", "r")); }).join(); }));
  }
}

TEST(Dlopen, WhileThreadsAllocate) {
  IN_NEW_PROCESS("EPOCHALLOC_IDLE=1ms");
  const BusyThreads threads(2);
  for (int count = 0; count < 200; ++count) {
    void* plugin = dlopen(PLUGIN, RTLD_NOW);
    ASSERT_NE(plugin, nullptr) << dlerror();
    auto* count_calls = reinterpret_cast<int (*)()>(dlsym(plugin, "count_calls_on_this_thread"));
    EXPECT_EQ(count_calls(), 1);
    std::thread([&] { EXPECT_EQ(count_calls(), 1); }).join();
    dlclose(plugin);
  }
}

TEST(Exit, WhileThreadsAllocate) {
  IN_NEW_PROCESS();
  for (int count = 0; count < 20; ++count) {
    ASSERT_TRUE(passes_in_child([] {
      const BusyThreads threads(3);
      for (int message = 0; message < 2; ++message) serve(2 * kMiB);
      std::exit(0);
    }));
  }
}

TEST(Exit, OfTheLastThreadEndsTheProcessThoughTheIdleThreadWasRunning) {
  IN_NEW_PROCESS("EPOCHALLOC_IDLE=200ms");
  // The child's only thread is this one, so its return is the exit of the last.
  std::thread([] {
    const pid_t child = fork();
    if (child == 0) return warm_up();
    int status = -1;
    waitpid(child, &status, 0);
    EXPECT_EQ(status, 0);
  }).join();
}

TEST(Endurance, TenThousandForksFromABusyProcess) {
  IN_NEW_PROCESS();
  const BusyThreads threads(2);
  for (int count = 0; count < 10'000; ++count) {
    note_progress();
    ASSERT_TRUE(passes_in_child([&] {
      for (const size_t size : {40, 4000, 40'000}) serve(2 * size, size);
      if (count % 50 == 0) purge();
    }));
  }
}

TEST(Endurance, AHundredThousandShortThreadsLeaveMemoryFlat) {
  IN_NEW_PROCESS();
  const auto run_threads = [](int count) {
    while (count-- > 0) {
      note_progress();
      std::thread([count] { serve(4 * kKiB, 100 + count % 1000); }).join();
    }
    purge();
  };
  run_threads(1000);
  const Stats before = stats();
  const size_t resident = status_bytes("RssAnon");
  const size_t mappings = mapping_count();
  run_threads(100'000);
  EXPECT_LE(stats().live_bytes, before.live_bytes + 16 * kKiB);
  EXPECT_LE(status_bytes("RssAnon"), resident + kMiB);
  EXPECT_LE(mapping_count(), mappings + 8);
}

}  // namespace
}  // namespace epochalloc::test
