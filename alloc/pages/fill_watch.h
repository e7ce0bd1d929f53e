// Watches whether the program fills its large blocks, and gives them huge pages if it does.
//
// A huge page is about ten times cheaper to fault in and to release than its 512 small ones, but
// one write makes all 2 MiB resident. The evidence is the data itself: a new page reads as zero, so
// one that holds anything else has been written. A block that has had huge pages stays on trial
// until it is seen to be filled or is released, and while too much is on trial no other block gets
// any. That bounds what a wrong guess can waste. Their faults are timed too, because a virtual
// machine may hand its free huge pages to its host, and then pays dearly to get them back.
#pragma once

#include "alloc/base/lock.h"
#include "alloc/os/os.h"

namespace epochalloc {

// Any thread may call these, and all but the first three with no pool's lock held.
class FillWatch {
 public:
  constexpr explicit FillWatch(Os& os) : os_(os) {}

  void allow_huge_pages(bool allowed) { allowed_.set(allowed); }
  // Whether most of the latest blocks were left mostly untouched.
  bool sees_sparse_blocks() const { return sparse_score_.get() >= 3; }
  void after_fork_in_child() { lock_.free_from_lost_thread(); }

  HugePageMode mode() const { return allowed_.get() ? os_.huge_page_mode() : HugePageMode::kNever; }
  // For a block that needs new pages. It looks at earlier ones, and says whether to use huge pages.
  bool review(size_t block_bytes);
  // For a block that has got them. It advises `huge_chunks`, which the caller holds, if not empty.
  void begin_trial(Extent block, Extent huge_chunks);
  // Before pages are released or unmapped, which erases the evidence in them.
  void judge_before_release(Extent pages);

 private:
  struct Trial {
    Extent block;  // empty in a vacant slot
    size_t huge_bytes = 0;
    size_t age = 0;  // reviews since it began
    size_t untouched = 0;
  };

  void judge(Trial& trial, bool is_final);

  Os& os_;
  Relaxed<bool> allowed_{true};
  Lock lock_;                // guards writes to what follows
  Trial trials_[16];         // the first is of a block on small pages
  size_t filled_bytes_ = 0;  // what the program has filled, less a penalty for blank blocks
  size_t largest_filled_bytes_ = 0;
  uint64_t second_ = 0;   // in which the evidence was last halved
  int64_t saved_ns_ = 0;  // by huge pages lately; they are not used while it is negative
  Relaxed<int> sparse_score_;
};

}  // namespace epochalloc
