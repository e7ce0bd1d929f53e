#include "tests/alloc/support/process.h"

#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <thread>

namespace epochalloc::test {
namespace {

constexpr unsigned kHangSeconds = 300;
constexpr auto kPatience = std::chrono::seconds(60);

std::vector<char*> pointers_to(const Strings& strings) {
  std::vector<char*> pointers;
  for (const std::string& text : strings) pointers.push_back(const_cast<char*>(text.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

int wait_for(pid_t child) {
  int status = -1;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  return status;
}

void filter_system_calls(const std::vector<long>& numbers, uint32_t listed, uint32_t others) {
  std::vector<sock_filter> steps{BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr))};
  for (const long number : numbers) {
    steps.push_back(BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, static_cast<uint32_t>(number), 0, 1));
    steps.push_back(BPF_STMT(BPF_RET | BPF_K, listed));
  }
  steps.push_back(BPF_STMT(BPF_RET | BPF_K, others));
  const sock_fprog program{static_cast<uint16_t>(steps.size()), steps.data()};
  ASSERT_EQ(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
  ASSERT_EQ(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program), 0);
}

}  // namespace

Outcome run(const Strings& arguments, const Strings& environment) {
  Strings entries = environment;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    if (!text.starts_with("EPOCHALLOC_") && !text.starts_with("GTEST_")) entries.emplace_back(text);
  }
  const std::vector<char*> argv = pointers_to(arguments);
  const std::vector<char*> envp = pointers_to(entries);
  const int output = memfd_create("output", MFD_CLOEXEC);
  const pid_t child = fork();
  if (child == 0) {
    dup2(output, STDOUT_FILENO);
    dup2(output, STDERR_FILENO);
    alarm(kHangSeconds);
    execve(argv[0], argv.data(), envp.data());
    _exit(127);
  }
  Outcome outcome{wait_for(child), {}};
  outcome.output.resize(lseek(output, 0, SEEK_END));
  EXPECT_GE(pread(output, outcome.output.data(), outcome.output.size(), 0), 0);
  close(output);
  return outcome;
}

Outcome rerun_this_test(const Strings& environment) {
  const testing::TestInfo& test = *testing::UnitTest::GetInstance()->current_test_info();
  const std::string name = std::string(test.test_suite_name()) + "." + test.name();
  Strings entries = environment;
  entries.emplace_back("TEST_IN_NEW_PROCESS=1");
  return run({std::filesystem::read_symlink("/proc/self/exe"), "--gtest_filter=" + name}, entries);
}

void note_progress() { alarm(kHangSeconds); }

bool is_new_process() { return std::getenv("TEST_IN_NEW_PROCESS") != nullptr; }

void pass_anew(const Strings& environment) {
  const Outcome outcome = rerun_this_test(environment);
  EXPECT_EQ(outcome.status, 0) << outcome.output;
  EXPECT_THAT(outcome.output, testing::HasSubstr("Running 1 test from"));
  if (outcome.output.find("[  SKIPPED ]") != std::string::npos) GTEST_SKIP() << outcome.output;
}

bool passes_in_child(const std::function<void()>& body) {
  const pid_t child = fork();
  if (child == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    body();
    _exit(testing::Test::HasFailure() ? 1 : 0);
  }
  return child > 0 && wait_for(child) == 0;
}

bool eventually(const std::function<bool()>& condition) {
  const auto deadline = std::chrono::steady_clock::now() + kPatience;
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  return true;
}

namespace {

// It allocates nothing, because watching the heap must not count as demand.
size_t status_number(std::string_view name) {
  char text[8192] = {};
  const int file = open("/proc/self/status", O_RDONLY | O_CLOEXEC);
  EXPECT_GT(read(file, text, sizeof text - 1), 0);
  close(file);
  const size_t found = std::string_view(text).find(name);
  EXPECT_NE(found, std::string_view::npos) << name;
  return found == std::string_view::npos ? 0 : std::atol(text + found + name.size() + 1);
}

}  // namespace

size_t thread_count() { return status_number("Threads"); }
size_t status_bytes(const std::string& name) { return status_number(name) * kKiB; }

size_t mapping_count() {
  std::ifstream maps("/proc/self/maps");
  return std::count(std::istreambuf_iterator<char>(maps), {}, '\n');
}

void refuse_system_calls(const std::vector<long>& numbers, int error) {
  filter_system_calls(numbers, SECCOMP_RET_ERRNO | error, SECCOMP_RET_ALLOW);
}

void forbid_system_calls() {
  filter_system_calls({SYS_exit_group}, SECCOMP_RET_ALLOW, SECCOMP_RET_KILL_PROCESS);
}

Blocks make_many(size_t total_bytes, size_t size) {
  Blocks blocks(total_bytes / size);
  for (Block& block : blocks) block = filled(epochalloc_malloc(size), size);
  return blocks;
}

void free_all(const Blocks& blocks) {
  for (const Block& block : blocks) epochalloc_free(block.data);
}

void serve(size_t total_bytes, size_t size) {
  const Epoch epoch;
  free_all(make_many(total_bytes, size));
}

void warm_up(size_t total_bytes) {
  ASSERT_TRUE(eventually([&] {
    serve(total_bytes);
    return stats().cached_bytes >= total_bytes / 2;
  }));
}

}  // namespace epochalloc::test
