// The messages that are open in the process, and what each has allocated so far.
#pragma once

#include <atomic>
#include <bit>

#include "alloc/heap/open_epochs.h"

namespace epochalloc::records {

// A message's index in the table, below a count of that entry's uses. 0 is no message.
using Ref = uint32_t;

// The thread that begins it sets it up. Afterwards any thread that works for it may add to it.
struct alignas(kCacheLineBytes) Message {
  Relaxed<Ref> ref;            // 0 once it has ended
  Relaxed<Ref> parent;         // the message that was running when it began
  Relaxed<uint64_t> serial;    // of its epoch
  Relaxed<uint64_t> since_ns;  // its samples were born after this

  Relaxed<int64_t> own_bytes;  // allocated less freed, by code that is known to work for it
  Relaxed<int64_t> peak_bytes;
  // The process's figures when it began.
  Relaxed<int64_t> first_live_bytes;
  Relaxed<int64_t> first_unowned_bytes;
  Relaxed<uint64_t> first_overlaps;
  // Its peak when its sites were last kept, and when the process last published on its account.
  Relaxed<int64_t> captured_bytes;
  Relaxed<int64_t> published_bytes;

  Relaxed<uint64_t> limit_bytes;  // 0 if it has none
  Relaxed<uint64_t> runner;       // the thread or task that began it, or 0 if no limit was in use
  // Once it has failed, its clean-up may grow to the first figure in large blocks, and to the
  // second in small ones. Until then both are 0.
  Relaxed<int64_t> large_grace_bytes;
  Relaxed<int64_t> small_grace_bytes;
  Relaxed<uint32_t> uses;
  Relaxed<LabelId> label;
  Relaxed<bool> has_default_limit;
};

// It takes no lock. All zeros when new.
class MessageTable {
 public:
  static constexpr size_t kSize = size_t{1} << OpenEpochs::kMessageBits;
  // Of nested messages, only so many get an allocation counted.
  static constexpr int kDeepest = 8;

  // Null if the table is full. The entry is not open until open() has been called.
  Message* claim() {
    for (size_t word = 0; word < std::size(claimed_); ++word) {
      // Entry 0 is never used.
      const uint64_t reserved = word == 0 ? 1 : 0;
      for (uint64_t bits = claimed_[word].load() | reserved; bits != UINT64_MAX;) {
        const int bit = std::countr_one(bits);
        bits = claimed_[word].fetch_or(uint64_t{1} << bit) | reserved;
        if ((bits >> bit & 1) == 0) return &entries_[word * 64 + bit];
      }
    }
    return nullptr;
  }
  // Returns how many are open now.
  uint32_t open(Message& message) {
    message.uses.add(1);
    message.ref.set(message.uses.get() * kSize + index_of(message));
    return open_count_.add_shared(1);
  }
  // Returns how many were open before.
  uint32_t close(Message& message) {
    message.ref.set(0);
    claimed_[index_of(message) / 64].fetch_and(~(uint64_t{1} << index_of(message) % 64));
    return open_count_.add_shared(UINT32_MAX) + 1;
  }
  // The entries stay claimed, so that the child's epochs and marks can lead to no other message.
  void close_all_in_child() {
    for_each([](Message& message) { message.ref.set(0); });
    open_count_.set(0);
  }

  uint32_t open_count() const { return open_count_.get(); }
  size_t index_of(const Message& message) const { return &message - entries_; }
  // These return null for a message that is not open.
  Message* at(size_t index) {
    return index != 0 && entries_[index].ref.get() != 0 ? &entries_[index] : nullptr;
  }
  Message* find(Ref ref) {
    return ref != 0 && entries_[ref % kSize].ref.get() == ref ? &entries_[ref % kSize] : nullptr;
  }

  template <class Visit>
  void for_each(Visit visit) {
    for (size_t word = 0; word < std::size(claimed_); ++word) {
      for (uint64_t bits = claimed_[word].load(); bits != 0; bits &= bits - 1) {
        if (Message* message = at(word * 64 + std::countr_zero(bits))) visit(*message);
      }
    }
  }
  // Visits the message and those that it is nested in, and returns their number.
  template <class Visit>
  uint32_t for_each_enclosing(Message* message, Visit visit) {
    uint32_t depth = 0;
    for (; message != nullptr && depth < kDeepest; message = find(message->parent.get()), ++depth) {
      visit(*message);
    }
    return depth;
  }

 private:
  Relaxed<uint32_t> open_count_;
  std::atomic<uint64_t> claimed_[kSize / 64] = {};
  Message entries_[kSize];
};

}  // namespace epochalloc::records
