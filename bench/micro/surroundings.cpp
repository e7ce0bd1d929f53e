#include "bench/micro/surroundings.h"

#include <cstdlib>
#include <fstream>
#include <latch>
#include <memory>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

namespace bench {
namespace {

constexpr int64_t kGiB = int64_t{1} << 30;

int64_t proc_bytes(const char* path, std::string_view field) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with(field)) return std::stoll(line.substr(field.size())) * 1024;
  }
  return 0;
}

// Live blocks, linked through their first word so that no table of them is needed.
class Blocks {
 public:
  Blocks() = default;
  Blocks(const Blocks&) = delete;
  Blocks& operator=(const Blocks&) = delete;
  ~Blocks() {
    while (head_) {
      void* next = *static_cast<void**>(head_);
      std::free(head_);
      head_ = next;
    }
  }

  bool add(int64_t block_bytes, int64_t count) {
    for (; count > 0; --count) {
      void* block = std::malloc(block_bytes);
      if (!block) return false;
      *static_cast<void**>(block) = head_;
      head_ = block;
    }
    return true;
  }

 private:
  void* head_ = nullptr;
};

class SleepingThreads {
 public:
  explicit SleepingThreads(int64_t count) : ready_(count) {
    for (int64_t i = 0; i < count; ++i) threads_.emplace_back([this] { own_blocks_and_sleep(); });
    ready_.wait();
  }
  ~SleepingThreads() { wake_.count_down(); }

  int64_t count() const { return std::ssize(threads_); }

 private:
  void own_blocks_and_sleep() {
    Blocks blocks;
    for (int64_t bytes = 16; bytes <= 16384; bytes *= 2) blocks.add(bytes, 16);
    ready_.count_down();
    wake_.wait();
  }

  std::latch ready_;
  std::latch wake_{1};
  std::vector<std::jthread> threads_;  // last, so they are joined before the latches go
};

}  // namespace

bool hold_live_heap(benchmark::State& state, int64_t gib) {
  static std::unique_ptr<Blocks> heap;
  static int64_t held_gib = 0;
  if (gib == held_gib) return true;
  heap = std::make_unique<Blocks>();
  held_gib = 0;

  // An eighth of the bytes in small blocks, a quarter in middling ones, and the rest in large ones.
  // Where huge pages are always on, all of it may become resident.
  bool held = proc_bytes("/proc/meminfo", "MemAvailable:") > gib * kGiB;
  for (int64_t slice = 0; held && slice < gib * kGiB / (16 << 20); ++slice)
    held = heap->add(256, 8192) && heap->add(32 << 10, 128) && heap->add(2 << 20, 5);
  if (held) {
    held_gib = gib;
  } else {
    heap.reset();
    state.SkipWithError("not enough memory");
  }
  return held;
}

void hold_sleeping_threads(int64_t count) {
  static std::unique_ptr<SleepingThreads> threads;
  if (count == (threads ? threads->count() : 0)) return;
  threads.reset();
  threads = std::make_unique<SleepingThreads>(count);
}

int64_t resident_bytes() {
  return proc_bytes("/proc/self/status", "RssAnon:") + proc_bytes("/proc/self/status", "VmPTE:");
}

}  // namespace bench
