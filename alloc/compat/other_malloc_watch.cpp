#include "alloc/compat/other_malloc_watch.h"

#include "alloc/base/keep_errno.h"
#include "alloc/base/wait.h"
#include "alloc/os/files.h"

namespace epochalloc {
namespace {

constexpr size_t kSizeableBytes = 16 * kMiB;
constexpr uint64_t kShortestGapNs = kMillisecondNs;
// Most of a purge's cost comes later, when the pages are faulted in again.
constexpr uint64_t kRefaultNsPerPage = 2500;
constexpr uint64_t kLongestForkWaitNs = 2 * kSecondNs;

}  // namespace

// The wait times out: the holder may be blocked on a lock that the allocator's fork handler took.
void OtherMallocWatch::lock_for_fork(bool may_wait) {
  locked_for_fork_ =
      wait_until(os_, may_wait ? kLongestForkWaitNs : 0, [this] { return lock_.try_lock(); });
}

void OtherMallocWatch::unlock_after_fork(bool in_child) {
  if (locked_for_fork_ || in_child) lock_.unlock();
}

void OtherMallocWatch::measure() {
  const std::unique_lock guard(lock_, std::try_to_lock);
  const uint64_t start_ns = os_.now_ns();
  if (!guard || !is_attached() || !measuring_.allows(start_ns)) return;
  const KeepErrno keep;
  const OtherFigures figures = other()->figures();
  live_bytes_.set(figures.live_bytes);
  cached_bytes_.set(cached_bytes(figures));
  measuring_.charge(start_ns, os_.now_ns() - start_ns);
}

void OtherMallocWatch::purge_if_due(size_t keep_bytes) {
  const std::unique_lock guard(lock_, std::try_to_lock);
  if (!guard) return;
  purge_within(working_, keep_bytes);
  due_ns_.set(std::max(working_.next_ns(), os_.now_ns() + kShortestGapNs));
}

bool OtherMallocWatch::purge_when_idle(size_t keep_bytes) {
  const Guard guard(lock_);
  return purge_within(idling_, keep_bytes).has_value();
}

std::optional<size_t> OtherMallocWatch::purge_on_request(size_t keep_bytes) {
  const Guard guard(lock_);
  return purge_within(requested_, keep_bytes);
}

std::optional<size_t> OtherMallocWatch::purge_within(TimeShare& share, size_t keep_bytes) {
  if (!is_attached()) return 0;
  const KeepErrno keep;
  const uint64_t start_ns = os_.now_ns();
  if (!share.allows(start_ns)) return std::nullopt;

  const OtherFigures figures = other()->figures();
  if (figures.live_bytes + figures.free_bytes >= kSizeableBytes) sizeable_.set(true);
  // cached_bytes() may read /proc, which an epoch with nothing to release must not pay for.
  const size_t held_bytes =
      figures.free_bytes > keep_bytes || figures.free_includes == FreeIncludes::kNothingElse
          ? cached_bytes(figures)
          : std::min(cached_bytes_.get(), figures.free_bytes);
  size_t released_bytes = 0;
  if (held_bytes > keep_bytes) {
    const size_t before_bytes = anonymous_resident_bytes();
    other()->purge();
    const size_t after_bytes = anonymous_resident_bytes();
    released_bytes = before_bytes != 0
                         ? std::min(held_bytes, minus_or_zero(before_bytes, after_bytes))
                         : held_bytes;
    baseline_bytes_ = unexplained_bytes(after_bytes, figures);
  }
  live_bytes_.set(figures.live_bytes);
  cached_bytes_.set(held_bytes - released_bytes);
  share.charge(start_ns, os_.now_ns() - start_ns + pages_for(released_bytes) * kRefaultNsPerPage);
  return released_bytes;
}

// If the allocator's free figure includes non-resident pages, the kernel's RSS is used to cap it.
size_t OtherMallocWatch::cached_bytes(OtherFigures figures) {
  if (figures.free_includes == FreeIncludes::kNothingElse) return figures.free_bytes;
  const size_t resident_bytes = anonymous_resident_bytes();
  if (resident_bytes == 0) return figures.free_bytes;
  const int64_t excess_bytes = unexplained_bytes(resident_bytes, figures);
  if (figures.free_includes == FreeIncludes::kUntouchedPages) {
    return std::min(figures.free_bytes, static_cast<size_t>(std::max<int64_t>(excess_bytes, 0)));
  }
  // Only what has become resident since the last purge can be cached.
  if (!baseline_bytes_) return std::min(figures.free_bytes, resident_bytes);
  baseline_bytes_ = std::min(*baseline_bytes_, excess_bytes);
  return std::min(figures.free_bytes, static_cast<size_t>(excess_bytes - *baseline_bytes_));
}

// RSS that is neither our pages nor the other's live blocks. Negative if blocks are untouched.
int64_t OtherMallocWatch::unexplained_bytes(size_t resident_bytes, OtherFigures figures) const {
  const size_t explained_bytes = pages_.dirty_pages() * kPageBytes + figures.live_bytes;
  return static_cast<int64_t>(resident_bytes) - static_cast<int64_t>(explained_bytes);
}

}  // namespace epochalloc
