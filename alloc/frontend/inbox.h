// Small blocks that other threads have freed, for the owner of their slabs to take in.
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

  // Any heap's will do: one that does not own the block passes it on.
  void push(void* block) {
    expect_absent(block);
    auto* queued = static_cast<Queued*>(block);
    queued->mark = mark_for(block);
    queued->next = first_.load(std::memory_order_relaxed);
    while (!first_.compare_exchange_weak(queued->next, queued, std::memory_order_release,
                                         std::memory_order_relaxed)) {
    }
  }

  template <class Visit>
  void drain(Visit visit) {
    if (empty()) return;
    for (Queued* queued = first_.exchange(nullptr, std::memory_order_acquire); queued != nullptr;) {
      if (!holds(queued)) stop_on_misuse("double free, or write to a freed block, found", queued);
      queued->mark = 0;
      visit(std::exchange(queued, queued->next));
    }
  }

  // While no other thread runs.
  template <class Visit>
  void for_each(Visit visit) const {
    for (const Queued* queued = first_.load(); queued != nullptr; queued = queued->next)
      visit(queued);
  }

 private:
  struct [[gnu::may_alias]] Queued {
    Queued* next;
    uint64_t mark;  // its slab still counts the block as live, so this is what shows a second free
  };
  static_assert(sizeof(Queued) <= kGranuleBytes);

  // It depends on the address, so that data copied from a freed block does not match.
  static uint64_t mark_for(const void* block) { return address_of(block) ^ 0xb7e1'5162'8aed'2a6b; }

  std::atomic<Queued*> first_{nullptr};
};

}  // namespace epochalloc
