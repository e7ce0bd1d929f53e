// Small blocks freed by other threads, queued until the owner of their slabs frees them properly.
#pragma once

#include <atomic>

#include "alloc/base/layout.h"
#include "alloc/base/report.h"

namespace epochalloc {

class Inbox {
 public:
  static bool holds(const void* block) {
    return static_cast<const Queued*>(block)->mark == mark_for(block);
  }

  static void expect_absent(const void* block) {
    if (holds(block)) stop_on_misuse("double free", block);
  }

  bool empty() const { return first_.load(std::memory_order_relaxed) == nullptr; }

  // Blocks that one thread has linked, to post them all with one atomic operation.
  class Batch;

  // Any thread heap's inbox will do, since a heap forwards the blocks that it does not own.
  void push(void* block) { post(mark(block), static_cast<Queued*>(block)); }

  template <class Visit>
  void drain(Visit visit) {
    if (empty()) return;
    for (Queued* queued = first_.exchange(nullptr, std::memory_order_acquire); queued != nullptr;) {
      if (!holds(queued)) stop_on_misuse("double free, or write to a freed block, found", queued);
      queued->mark = 0;
      visit(std::exchange(queued, queued->next));
    }
  }

 private:
  struct [[gnu::may_alias]] Queued {
    Queued* next;
    uint64_t mark;  // detects a double free, since the slab still counts a queued block as live
  };
  static_assert(sizeof(Queued) <= kGranuleBytes);

  // It depends on the address, so that data copied from a freed block does not match.
  static uint64_t mark_for(const void* block) { return address_of(block) ^ 0xb7e1'5162'8aed'2a6b; }

  static Queued* mark(void* block) {
    expect_absent(block);
    static_cast<Queued*>(block)->mark = mark_for(block);
    return static_cast<Queued*>(block);
  }

  void post(Queued* first, Queued* last) {
    last->next = first_.load(std::memory_order_relaxed);
    while (!first_.compare_exchange_weak(last->next, first, std::memory_order_release,
                                         std::memory_order_relaxed)) {
    }
  }

  std::atomic<Queued*> first_{nullptr};
};

class Inbox::Batch {
 public:
  void add(Inbox& inbox, void* block, size_t bytes) {
    if (&inbox != inbox_ || bytes_ >= kMostBytes) post();
    Queued* queued = mark(block);
    if (first_ == nullptr) last_ = queued;
    queued->next = std::exchange(first_, queued);
    inbox_ = &inbox;
    bytes_ += bytes;
  }
  void post() {
    if (first_ != nullptr) inbox_->post(first_, last_);
    *this = {};
  }

 private:
  static constexpr size_t kMostBytes = 2 * kKiB;

  Inbox* inbox_ = nullptr;
  Queued* first_ = nullptr;
  Queued* last_ = nullptr;
  size_t bytes_ = 0;
};

}  // namespace epochalloc
