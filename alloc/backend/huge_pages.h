// Decides which large blocks get transparent huge pages.
//
// A huge page is about ten times cheaper to fault in and to release than its 512 small ones, but
// one write makes all 2 MiB resident. So blocks get them only while the program is seen to fill the
// blocks that it is given. The evidence is the data itself: a new page reads as zero, so a page
// that holds anything else has been written.
//
// A block that has had huge pages stays on trial until it is seen to be filled or is released, and
// while too much is on trial no other block gets any. That bounds what a wrong guess can waste.
//
// A virtual machine may hand its free huge pages to its host, and then pays more for one than for
// the small pages. So their faults are timed too.
#pragma once

#include "alloc/base/lock.h"
#include "alloc/os/os.h"

namespace epochalloc {

// Any thread may call these, with no pool's lock held.
class HugePages {
 public:
  constexpr explicit HugePages(Os& os) : os_(os) {}

  void set_enabled(bool enabled) { enabled_.set(enabled); }
  HugePageMode mode() const { return enabled_.get() ? os_.huge_page_mode() : HugePageMode::kNever; }

  // Whether a block that needs new pages should get huge ones.
  bool suit(size_t block_bytes);
  // For a block that has been given new pages. It advises `huge_chunks`, which the caller holds,
  // and which may be empty.
  void begin_trial(Extent block, Extent huge_chunks);
  // Before pages are released or unmapped, which erases the evidence in them.
  void judge_before_release(Extent pages);

  void after_fork_in_child() { lock_.free_from_lost_thread(); }

 private:
  struct Trial {
    Extent block;  // empty in a vacant slot
    size_t huge_bytes = 0;
    size_t age = 0;  // calls of suit() since it began
  };

  void judge(Trial& trial, bool is_final);

  Os& os_;
  Relaxed<bool> enabled_{true};
  Lock lock_;                // guards what follows
  Trial trials_[16];         // the first is of a block on small pages
  size_t filled_bytes_ = 0;  // what the program has filled, less a penalty for sparse blocks
  size_t largest_filled_bytes_ = 0;
  uint64_t second_ = 0;   // in which the evidence was last halved
  int64_t saved_ns_ = 0;  // by huge pages lately; they are not used while it is negative
};

}  // namespace epochalloc
