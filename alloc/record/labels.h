// Epochs' labels, interned. They are few and short, so that they can also be metric labels.
#pragma once

#include <atomic>
#include <string_view>

#include "alloc/format/snapshot.h"
#include "alloc/heap/open_epochs.h"

namespace epochalloc::records {

// It takes no lock, so fork needs no care. Two threads that race to add one text may both succeed.
class Labels {
 public:
  static constexpr size_t kLongestBytes = 63;
  static constexpr LabelId kOverflow = 255;

  LabelId intern(std::string_view text);
  // Terminated. Empty for label 0, and for one that was never made.
  const char* text(LabelId label) const;

 private:
  struct Entry {
    char text[kLongestBytes + 1] = {};
    std::atomic<uint8_t> length{0};  // set last; 0 while the text is being written
  };

  Entry entries_[kOverflow];
  std::atomic<size_t> count_{0};  // entries claimed, from index 1
};

extern constinit Labels labels;

}  // namespace epochalloc::records
