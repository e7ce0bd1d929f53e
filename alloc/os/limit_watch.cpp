#include "alloc/os/limit_watch.h"

#include <utility>

#include "alloc/os/file_thread.h"
#include "alloc/os/files.h"
#include "alloc/os/gvisor.h"

namespace epochalloc {
namespace {

// A process may be moved to another group while it runs.
constexpr uint64_t kLocateEveryNs = 30 * kSecondNs;
constexpr uint64_t kTimeParts = 100;

}  // namespace

void LimitWatch::look(Os& os, std::optional<uint64_t> own_limit, HeapUse heap,
                      std::string_view root) {
  const uint64_t start_ns = os.now_ns();
  MemoryUse own{};
  std::span<const MemoryUse> uses;
  if (!own_limit) {
    if (start_ns >= next_locate_ns_) {
      with_files([&] { cgroup_.locate(root); });
      next_locate_ns_ = start_ns + kLocateEveryNs;
    }
    uses = with_files([&] { return cgroup_.read(); });
    // gVisor's own cgroup files may be missing, and count cached files as use.
    if (const std::optional<MemoryUse> sandbox = read_gvisor_sandbox(root)) {
      own = *sandbox;
      for (const MemoryUse use : uses) own.limit_bytes = std::min(own.limit_bytes, use.limit_bytes);
      uses = {&own, 1};
    }
  } else if (*own_limit != 0) {
    own = {*own_limit, anonymous_resident_bytes()};
    uses = {&own, 1};
  }

  uint64_t lowest_bytes = UINT64_MAX;
  uint64_t allowed_bytes = UINT64_MAX;
  int64_t room_bytes = INT64_MAX;
  for (const MemoryUse use : uses) {
    const uint64_t needed_bytes = minus_or_zero(use.used_bytes, heap.cached_bytes);
    room_bytes =
        std::min(room_bytes, static_cast<int64_t>(use.limit_bytes / 20 * 19 - needed_bytes));
    lowest_bytes = std::min(lowest_bytes, use.limit_bytes);
    allowed_bytes = std::min(allowed_bytes, cache_ceiling(use, heap.cached_bytes));
  }
  ceiling_bytes_.set(allowed_bytes);
  room_bytes_.set(room_bytes);
  heap_used_bytes_.set(heap.used_bytes);
  limit_bytes_.set(uses.empty() ? 0 : lowest_bytes);
  // One slow look was probably preempted or throttled, and must not blind us to the limit.
  const uint64_t took_ns = os.now_ns() - start_ns;
  const uint64_t cost_ns = std::min(took_ns, std::exchange(last_cost_ns_, took_ns));
  next_look_ns_.set(start_ns + std::max(next_look_delay_ns(allowed_bytes, heap.cached_bytes),
                                        cost_ns * kTimeParts));
}

}  // namespace epochalloc
