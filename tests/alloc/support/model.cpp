#include "tests/alloc/support/model.h"

#include <numeric>

namespace epochalloc::test {
namespace {

constexpr size_t kThreads = 3;
constexpr size_t kStepsBetweenRecounts = 20;
constexpr size_t kMostLiveBytes = 24 * kMiB;

}  // namespace

Model::Model(Choose choose, size_t os_page_bytes)
    : choose_(std::move(choose)), heap_(choose_settings(), os_page_bytes, choose_(2) == 1) {
  if (os_page_bytes == kPageBytes) heap_.os.huge_pages = static_cast<HugePageMode>(choose_(3));
  if (choose_(2) == 1) heap_.os.address_space_bytes = 256 * kMiB;
  while (threads_.size() < kThreads) threads_.push_back(heap_.new_thread());
  heap_.sample_gap_bytes = choose_(2) == 1 ? 20 * kKiB : 0;
  failing_ = choose_(3) == 1;
  heap_.os.fails = [this](Call call) {
    return failing_ && call != Call::kBarrier && choose_(8) == 1;
  };
}

Settings Model::choose_settings() {
  const Settings choices[] = {{}, retaining(0), retaining(3 * kMiB), {}};
  Settings settings = choices[choose_(std::size(choices))];
  settings.check = choose_(5) == 1;
  return settings;
}

// Mostly small, and often just either side of a power of two.
size_t Model::choose_size() {
  constexpr size_t kLimits[] = {128, 128, 1024, 1024, 1024, 20 * kKiB, 20 * kKiB, 300 * kKiB};
  const size_t size = choose_(choose_(48) == 1 ? 5 * kMiB : kLimits[choose_(std::size(kLimits))]);
  return choose_(4) == 1 ? std::bit_ceil(size) - 1 + choose_(3) : size;
}

Model::Entries::iterator Model::choose_entry() {
  return std::next(entries_.begin(), static_cast<ptrdiff_t>(choose_(entries_.size())));
}

void Model::step() {
  if (choose_(8) == 1) current_ = choose_(kThreads);
  const size_t live_bytes = std::accumulate(std::begin(live_bytes_), std::end(live_bytes_), 0UL);
  const size_t choice = live_bytes > kMostLiveBytes ? 70 : choose_(100);
  if (choice < 35 || entries_.empty()) {
    allocate({static_cast<Domain>(choose_(kDomainCount)), choose_size(),
              choose_(6) == 1 ? size_t{1} << choose_(22) : kGranuleBytes, choose_(3) == 1});
  } else if (choice < 39) {
    allocate_burst();
  } else if (choice < 55) {
    reallocate(choose_entry());
  } else if (choice < 70) {
    free(choose_entry(), choose_(8) != 1);
  } else if (choice < 82) {
    free_neighbours();
  } else if (choice < 88) {
    epochs_.push_back(heap_.begin_epoch(threads_[current_]));
  } else if (choice < 95) {
    end_epoch();
  } else if (choice < 96) {
    heap_.purge(threads_[current_]);
    EXPECT_TRUE(failing_ || heap_.ledger().cached_bytes == 0);
  } else if (choice < 97) {
    replace_thread();
  } else if (choice < 98) {
    choose_(4) == 1 ? fork() : heap_.wait(choose_(100) * kMillisecondNs);
  } else {
    heap_.wait(choose_(600) * kMillisecondNs);
  }
  check_ledger();
  if (++steps_ % kStepsBetweenRecounts == 0) heap_.heap.recount();
}

void Model::allocate(BlockRequest request) {
  void* block = heap_.allocate(request, threads_[current_]);
  if (block == nullptr && failing_) return;
  ASSERT_NE(block, nullptr);
  ASSERT_EQ(address_of(block) % std::max(request.alignment, kGranuleBytes), 0U);
  ASSERT_TRUE(!request.zeroed || holds_only(block, request.size, 0));
  add(block, request);
}

void Model::allocate_burst() {
  const auto domain = static_cast<Domain>(choose_(kDomainCount));
  const size_t sizes[] = {choose_(600), choose_(100), choose_(3000)};
  const size_t kinds = 1 + choose_(std::size(sizes));
  for (size_t count = choose_(400); count > 0; --count) allocate({domain, sizes[count % kinds]});
}

void Model::reallocate(Entries::iterator entry) {
  const size_t old_size = entry->second.block.size;
  const size_t size = choose_(2) == 1 ? choose_size() : old_size / 2 + choose_(old_size);
  const Entry old = remove(entry);
  void* block = heap_.reallocate(old.block.data, size, threads_[current_]);
  if (block == nullptr) {
    ASSERT_TRUE(failing_ && old.block.intact());
    return add(old.block.data, {old.domain, old_size});
  }
  ASSERT_TRUE(holds_only(block, std::min(size, old_size), old.block.byte));
  add(block, {old.domain, size});
}

void Model::free(Entries::iterator entry, bool with_heap) {
  void* block = remove(entry).block.data;
  if (with_heap) return heap_.free(block, threads_[current_]);
  TestHeap::free_without_heap(block);
}

// Empties whole pages, or leaves a few survivors on them.
void Model::free_neighbours() {
  const size_t spared_one_in = 2 + choose_(200);
  auto entry = choose_entry();
  for (size_t count = choose_(250); count > 0 && entry != entries_.end(); --count) {
    const auto chosen = entry++;
    if (count % spared_one_in != 0) free(chosen, true);
  }
}

void Model::end_epoch() {
  if (epochs_.empty()) return;
  std::swap(epochs_[choose_(epochs_.size())], epochs_.back());
  heap_.end_epoch(epochs_.back(), threads_[current_]);
  epochs_.pop_back();
}

void Model::replace_thread() {
  heap_.heap.threads().retire(*threads_[current_]);
  threads_[current_] = heap_.new_thread();
}

// Goes on as the child, in which the other threads are lost.
void Model::fork() {
  heap_.heap.lock_for_fork(threads_[current_], Heap::Fork::kAmongThreads);
  heap_.heap.unlock_after_fork(threads_[current_], Heap::Fork::kAmongThreads, true);
  for (size_t index = 0; index < kThreads; ++index) {
    if (index != current_) threads_[index] = heap_.new_thread();
  }
}

void Model::add(void* block, BlockRequest request) {
  const std::optional<BlockInfo> info = heap_.heap.describe(block);
  ASSERT_TRUE(info);
  ASSERT_EQ(info->domain, request.domain);
  ASSERT_GE(info->usable_bytes, request.size);
  const Address start = address_of(block);
  const auto after = entries_.lower_bound(start);
  ASSERT_TRUE(after == entries_.end() || start + info->usable_bytes <= after->first);
  ASSERT_TRUE(after == entries_.begin() ||
              std::prev(after)->first + std::prev(after)->second.block.size <= start);
  entries_.emplace_hint(after, start, Entry{filled(block, info->usable_bytes), request.domain});
  live_bytes_[index_of(request.domain)] += info->usable_bytes;
}

Model::Entry Model::remove(Entries::iterator entry) {
  const Entry removed = entry->second;
  EXPECT_TRUE(removed.block.intact());
  EXPECT_EQ(heap_.usable_size(removed.block.data), removed.block.size);
  live_bytes_[index_of(removed.domain)] -= removed.block.size;
  entries_.erase(entry);
  return removed;
}

void Model::check_ledger() {
  const Ledger ledger = heap_.ledger();
  for (size_t domain = 0; domain < kDomainCount; ++domain) {
    ASSERT_EQ(ledger.domain_live_bytes[domain], live_bytes_[domain]) << "domain " << domain;
  }
}

void Model::finish() {
  EXPECT_GE(heap_.ledger().resident_bytes, heap_.os.resident_bytes());
  failing_ = false;
  while (!entries_.empty()) free(entries_.begin(), true);
  heap_.heap.empty_quarantine();
  heap_.purge(threads_[current_]);
  check_ledger();
  heap_.heap.recount();
  EXPECT_EQ(heap_.os.futile_releases(), 0U);
  // With large OS pages, each thread's heap pins the rest of the one or two that it is on.
  const size_t pinned = 2 * kThreads * (heap_.os.page_bytes() - kPageBytes);
  EXPECT_EQ(heap_.ledger().cached_bytes, 0U);
  EXPECT_LE(heap_.ledger().fragmented_bytes, pinned);
  EXPECT_LE(heap_.os.resident_bytes(), heap_.ledger().metadata_bytes + pinned);
}

}  // namespace epochalloc::test
