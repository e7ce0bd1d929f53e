// Watches whether the program fills its large blocks, and gives them huge pages if it does.
//
// A huge page is about ten times cheaper to fault in and to release than its 512 small ones, but
// one write makes all 2 MiB resident. A new page reads as zero, so sampling shows which pages were
// written. A block that gets huge pages is *on trial* until it is seen to be filled or is released.
// While too many bytes are on trial no other block gets any, which bounds the waste. Huge faults
// are also timed, since they are slow in a virtual machine that returns free memory to its host.
#pragma once

#include "alloc/base/lock.h"
#include "alloc/os/os.h"

namespace epochalloc {

// Thread-safe. Except for the first three methods, the caller must hold no pool's lock.
class FillWatch {
 public:
  constexpr explicit FillWatch(Os& os) : os_(os) {}

  void allow_huge_pages(bool allowed) { allowed_.set(allowed); }
  // Whether most of the latest blocks were left mostly untouched.
  bool sees_sparse_blocks() const { return sparse_score_.get() >= 3; }
  void after_fork_in_child() { lock_.free_from_lost_thread(); }

  HugePageMode mode() const { return allowed_.get() ? os_.huge_page_mode() : HugePageMode::kNever; }
  // Called before a block gets new pages. Samples earlier blocks, and says if it should be huge.
  bool review(size_t block_bytes);
  // Called once the block has its pages. Advises huge pages on `huge_chunks`, which may be empty.
  void begin_trial(Extent block, Extent huge_chunks);
  // Must be called before pages are released or unmapped, which erases the data to be sampled.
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
  Trial trials_[16];         // slot 0 is for a block on small pages, the others for huge ones
  size_t filled_bytes_ = 0;  // what the program has filled, less a penalty for blank blocks
  size_t largest_filled_bytes_ = 0;
  uint64_t second_ = 0;   // the second in which filled_bytes_ was last halved
  int64_t saved_ns_ = 0;  // time lately saved by huge pages; none are given while negative
  Relaxed<int> sparse_score_;
};

}  // namespace epochalloc
