// Follows the memory limit, and says how much may stay cached beneath it.
#pragma once

#include <optional>

#include "alloc/base/relaxed.h"
#include "alloc/os/cgroup.h"
#include "alloc/os/os.h"

namespace epochalloc {

struct HeapUse {
  uint64_t used_bytes = 0;
  uint64_t cached_bytes = 0;
};

// One thread at a time may look. Any may read the results.
class LimitWatch {
 public:
  bool is_due(uint64_t now_ns) const { return now_ns >= next_look_ns_.get(); }

  // `own_limit` is held against this process alone. Without one, the cgroup's limits apply, read
  // from under `root`. Looking takes at most a hundredth of the time.
  void look(Os& os, std::optional<uint64_t> own_limit, HeapUse heap, std::string_view root = {});

  // The lowest limit, or 0.
  uint64_t limit_bytes() const { return limit_bytes_.get(); }
  // None if there is no limit.
  std::optional<size_t> ceiling_bytes() const {
    return limit_bytes() != 0 ? std::optional(ceiling_bytes_.get()) : std::nullopt;
  }
  // The ceiling, if all that the heap has taken since the look is resident. SIZE_MAX if there is
  // no limit.
  size_t least_headroom_bytes(uint64_t heap_used_bytes) const {
    if (limit_bytes() == 0) return SIZE_MAX;
    return minus_or_zero(ceiling_bytes_.get(),
                         minus_or_zero(heap_used_bytes, heap_used_bytes_.get()));
  }
  // What may be added before use reaches 95% of the limit, on the same terms. It may be negative.
  int64_t room_bytes(uint64_t heap_used_bytes) const {
    if (limit_bytes() == 0) return INT64_MAX;
    return room_bytes_.get() - static_cast<int64_t>(heap_used_bytes - heap_used_bytes_.get());
  }

 private:
  Relaxed<uint64_t> next_look_ns_;
  Relaxed<uint64_t> limit_bytes_;
  Relaxed<uint64_t> ceiling_bytes_;
  Relaxed<int64_t> room_bytes_;
  Relaxed<uint64_t> heap_used_bytes_;
  uint64_t last_cost_ns_ = 0;
  uint64_t next_locate_ns_ = 0;
  Cgroup cgroup_;
};

}  // namespace epochalloc
