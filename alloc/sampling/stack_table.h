// A snapshot's stacks and strings, interned in bounded space. Whatever no sample refers to is
// reclaimed when room runs out.
#pragma once

#include <array>

#include "alloc/sampling/call_stack.h"

namespace epochalloc::records {

// All zeros when new. The caller serialises its use.
class StackTable {
 public:
  struct Interned {
    StackId stack;
    TextId label;
  };

  // The ids stay valid until the next call, and after it for as long as a sample has them.
  Interned intern(Snapshot& snapshot, const CallStack& stack, std::string_view label,
                  uint64_t now_ns);

  // The sites that hold the most of what a message has allocated, the heaviest first.
  std::array<PeakSite, 3> heaviest(const Snapshot& snapshot, const OpenMessage& message,
                                   std::string_view label);

 private:
  static constexpr uint32_t kFree = 0;
  static constexpr uint32_t kContinued = 1;
  static constexpr uint64_t kSiteOnly = 2;  // no stack has this hash, as all of theirs are odd

  bool try_intern(Snapshot& snapshot, const CallStack& stack, StackId& id);
  bool try_intern(Snapshot& snapshot, std::string_view text, TextId& id);
  void sweep(Snapshot& snapshot);
  void evict_one(Snapshot& snapshot);

  uint64_t stack_hashes_[kMostStacks] = {};  // kFree, or the hash of the frames
  uint64_t last_used_ns_[kMostStacks] = {};
  uint64_t held_bytes_[kMostStacks] = {};  // scratch, kept off small thread stacks
  uint32_t cell_hashes_[kTextCells] = {};  // kFree, kContinued, or the hash of a text starting here
};

}  // namespace epochalloc::records
