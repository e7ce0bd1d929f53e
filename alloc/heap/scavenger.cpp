#include "alloc/heap/scavenger.h"

#include <algorithm>

namespace epochalloc {
namespace {

// An excess smaller than this is left to expire, since it is not worth a system call.
constexpr size_t kSlackPages = pages_for(512 * kKiB);
// The end of a message leaves this much in each pool, however little recent messages needed.
constexpr size_t kLeastBudgetPages = pages_for(1 * kMiB);
// Up to this much, a pool also keeps four times what was needed, and whatever is in repeated use.
constexpr size_t kRoomyBudgetPages = pages_for(22 * kMiB);
// During a message, the cache may exceed its budget by this much before free() releases pages.
constexpr size_t kBatchPages = pages_for(16 * kMiB);

// The heap wakes after faulting in this much, so small programs never get a background thread.
constexpr size_t kPagesToWake = pages_for(4 * kMiB);
// A tick is quiet if less than this was taken from the pools, as in a program that only polls.
constexpr size_t kQuietPages = pages_for(128 * kKiB);

// With more thread heaps than this, growth triggers sweep(): at most once per MiB taken from the
// pools, and within a time budget of one part in kSweepParts.
constexpr size_t kMostUnsweptHeaps = 4;
constexpr size_t kPagesPerSweep = pages_for(1 * kMiB);
constexpr uint64_t kSweepParts = 16;
constexpr uint64_t kSweepGapNs = 10 * kMillisecondNs;  // at most
// With EPOCHALLOC_RETAIN=0, epochs flush all thread heaps this often, and after a large message.
constexpr uint64_t kFlushEveryNs = 10 * kMillisecondNs;

// Cached pages may exceed the high-water mark of used pages by this much plus a 16th of that mark.
constexpr size_t kPeakMarginPages = pages_for(4 * kMiB);
constexpr size_t kPeakMarginDivisor = 16;
// This much of what realloc is moving counts towards that mark, which leaves the cache room for
// both copies of a modest buffer. A loop that grows such buffers would otherwise fault on every
// round.
constexpr size_t kCountedMovingPages = pages_for(8 * kMiB);

// The threads that hold pages share 4 MiB for their run caches.
constexpr size_t run_cache_share(size_t threads) {
  return std::max(pages_for(4 * kMiB) / std::max<size_t>(threads, 2), pages_for(64 * kKiB));
}

// The idle time is 4.5 ticks: pages expire after 4, and the half tick covers a late timer.
constexpr uint64_t tick_ns(uint64_t idle_ns) {
  return std::max(idle_ns / (2 * kTicksToExpire + 1) * 2, kMillisecondNs);
}

}  // namespace

void Scavenger::configure(const Settings& settings) {
  fixed_pages_.set(settings.retain_bytes ? *settings.retain_bytes / kPageBytes : kUnbounded);
  idle_ns_.set(settings.idle_ns.value_or(kDefaultIdleNs));
  has_timer_.set(settings.idle_ns.has_value());
}

// The upper bound on the cache, however much recent messages needed.
size_t Scavenger::most_pages() const {
  const size_t budget_pages = is_asleep() ? 0 : fixed_pages_.get();
  return std::max(std::min(budget_pages, ceiling_pages_.get()), floor_pages());
}

// The lower bound on the cache's budget, however little recent messages needed.
size_t Scavenger::least_pages() const { return is_fixed() ? most_pages() : floor_pages(); }

// The used-once pages beyond the budget. Sparse blocks take far more pages than they touch, which
// inflates the budget, so while there are such blocks only its lower bound applies.
size_t Scavenger::used_once_excess() const {
  const size_t pages = pages_.total(&PagePool::used_once_pages);
  if (pages <= kSlackPages) return 0;
  const bool is_sparse = pages_.total(&PagePool::sees_sparse_blocks) != 0;
  return std::min(pages, minus_or_zero(spare_pages(), is_sparse ? least_pages() : budget_pages()));
}

size_t Scavenger::budget_pages(size_t pool) const {
  const size_t pages = needs_[pool].pages();
  return std::max({pages + pages / 8, std::min(4 * pages, kRoomyBudgetPages), kLeastBudgetPages});
}

size_t Scavenger::budget_pages() const {
  const size_t pages = budget_pages(kSmallPool) + budget_pages(kLargePool);
  return std::clamp(pages, least_pages(), most_pages());
}

// The large pool is released first, because its pages are cheaper to release and fault in again.
size_t Scavenger::release(Cached which, size_t keep_pages, bool waits) {
  size_t released = 0;
  for (const size_t index : {kLargePool, kSmallPool}) {
    PagePool& pool = pages_.pool(index);
    if (which == Cached::kUsedOnce && pool.used_once_pages() == 0) continue;
    const size_t going = waits ? pool.pages_being_released() : 0;
    released += pool.release(which, minus_or_zero(spare_pages() + going, keep_pages), waits);
    // A region records which pages were freed recently, so it is unmapped only while asleep.
    if (is_asleep() && which == Cached::kAll) pool.unmap_unused_regions(false, waits);
  }
  return released;
}

// Releases up to `used_once_pages` used-once pages, and then any cached pages over `keep_pages`.
void Scavenger::release_excess(size_t used_once_pages, size_t keep_pages) {
  pause([&] {
    release(Cached::kUsedOnce, minus_or_zero(spare_pages(), used_once_pages));
    // EPOCHALLOC_RETAIN is a guarantee, so wait for any other thread's release instead of skipping.
    release(Cached::kAll, keep_pages, is_fixed());
  });
}

void Scavenger::age(size_t ticks) {
  for (ticks = std::min(ticks, kTicksToExpire); ticks > 0; --ticks) {
    for (const size_t index : {kLargePool, kSmallPool}) {
      needs_[index].begin_tick(pages_.pool(index).advance_tick());
    }
  }
}

void Scavenger::release_expired() {
  const uint64_t now_ns = os_.now_ns();
  const uint64_t due_ns = tick_due_ns();
  if (now_ns < due_ns) return;
  const uint64_t interval_ns = tick_ns(idle_ns_.get());
  const size_t ticks = 1 + (now_ns - due_ns) / interval_ns;
  tick_due_ns_.set(due_ns + ticks * interval_ns);
  age(ticks);
  release(Cached::kExpired, floor_pages());
}

void Scavenger::after_free() {
  const size_t spare = spare_pages();
  const size_t batch_pages = is_asleep() || !has_timer_.get() ? 0 : kBatchPages;
  if (spare > kSlackPages &&
      (spare - kSlackPages > std::min(most_pages() + batch_pages, ceiling_pages_.get()) ||
       used_once_excess() > kSlackPages + batch_pages)) [[unlikely]] {
    release_excess(minus_or_zero(used_once_excess(), batch_pages / 2), most_pages());
  }
  for (PagePool& pool : pages_.pools()) {
    if (pool.hoards_address_space()) pool.unmap_unused_regions(true);
  }
}

void Scavenger::after_growth(ThreadHeap* own, size_t pages) {
  grown_.set(true);
  if (is_asleep() && grown_pages_.add_shared(pages) >= kPagesToWake) wants_waking_.set(true);
  if (threads_.count() > kMostUnsweptHeaps) sweep(own);
  if (expires_inline()) release_expired();
  keep_peak();
}

void Scavenger::end_move(size_t pages) {
  moving_pages_.add_shared(0 - pages);
  keep_peak();
}

// Many threads can hoard many pages between two ticks, so a growing heap takes those pages back.
void Scavenger::sweep(ThreadHeap* own) {
  const uint64_t taken_pages = pages_.total(&PoolCounters::taken_pages);
  if (taken_pages < taken_pages_at_sweep_.get() + kPagesPerSweep) return;
  const uint64_t start_ns = os_.now_ns();
  if (start_ns < next_sweep_ns_.get()) return;
  taken_pages_at_sweep_.set(taken_pages);
  run_cache_pages_.set(std::min(run_cache_pages(), run_cache_share(threads_.collect(own, false))));
  next_sweep_ns_.set(start_ns + std::min(kSweepParts * (os_.now_ns() - start_ns), kSweepGapNs));
}

// Releases cached pages as the heap grows, so that they add little to its high-water mark.
void Scavenger::keep_peak() {
  const size_t uncounted_pages = minus_or_zero(moving_pages_.get(), kCountedMovingPages);
  const size_t used_pages = minus_or_zero(pages_.used_pages(), uncounted_pages);
  peak_used_pages_.raise_to(used_pages);
  const size_t peak_pages = peak_used_pages_.get();
  const size_t room_pages =
      minus_or_zero(peak_pages, used_pages) + kPeakMarginPages + peak_pages / kPeakMarginDivisor;
  const size_t keep = std::max(room_pages, least_pages());
  if (spare_pages() > keep + kChunkPages) release_excess(spare_pages() - keep, keep);
  peak_dirty_pages_.raise_to(pages_.dirty_pages());
}

void Scavenger::flush_own(ThreadHeap* own) {
  if (own == nullptr || (!own->holds_pages.get() && own->inbox.empty())) return;
  const HeapVisit visit(threads_, *own);
  blocks_.flush(*own);
}

// A small message leaves its pages with its thread, for the next one. A large one hands them over.
void Scavenger::trim_at_epoch_end(ThreadHeap& own) {
  const bool keeps_nothing = fixed_pages_.get() == 0;
  size_t overflows = 0;
  {
    const HeapVisit visit(threads_, own);
    if (own.overflows != 0 || (keeps_nothing && own.runs.pages() >= kIdleRunCachePages)) {
      blocks_.flush(own, true);
    }
    overflows = std::exchange(own.overflows, 0);
  }
  if (!keeps_nothing || !own.holds_pages.get()) return;
  // One overflow does not prove a large message: re-adopting slabs after a flush can cause one.
  const uint64_t now_ns = os_.now_ns();
  if (overflows < 2 && now_ns < next_flush_ns_.get()) return;
  flush_own(&own);
  next_flush_ns_.set(now_ns + kFlushEveryNs);
  threads_.collect(&own, false);
}

void Scavenger::end_epoch(ThreadHeap* own) {
  if (own != nullptr) trim_at_epoch_end(*own);
  if (expires_inline()) release_expired();
  for (const size_t index : {kLargePool, kSmallPool}) {
    PagePool& pool = pages_.pool(index);
    needs_[index].end_message(pool);
    if (is_fixed() || pool.spare_pages() <= kRoomyBudgetPages) continue;
    const size_t keep_pages = std::max(budget_pages(index), kRoomyBudgetPages);
    const size_t excess_pages = std::min(minus_or_zero(pool.spare_pages(), keep_pages),
                                         minus_or_zero(spare_pages(), floor_pages()));
    if (excess_pages > kSlackPages) pause([&] { pool.release(Cached::kAll, excess_pages, false); });
  }
  if (spare_pages() > most_pages() || used_once_excess() > 2 * kLeastBudgetPages) {
    release_excess(used_once_excess(), most_pages());
  }
}

// Twice, because flushing one heap may post blocks to another that has just been flushed.
void Scavenger::gather(ThreadHeap* own) {
  for (int round = 0; round < 2; ++round) {
    flush_own(own);
    threads_.collect(own);
  }
}

size_t Scavenger::purge(ThreadHeap* own) {
  size_t released = 0;
  pause([&] {
    gather(own);
    for (PagePool& pool : pages_.pools()) pool.retry_refused();
    released = release(Cached::kAll, floor_pages(), true);
    for (PagePool& pool : pages_.pools()) pool.unmap_unused_regions(false);
  });
  return released * kPageBytes;
}

// Address-space limits count mapped pages, not resident ones, so this does not purge the cache.
void Scavenger::make_room(ThreadHeap* own) {
  gather(own);
  for (PagePool& pool : pages_.pools()) pause([&] { pool.unmap_unused_regions(true); });
}

void Scavenger::set_awake(bool awake) {
  awake_.set(awake);
  wants_waking_.set(false);
  grown_pages_.set(0);
  blocks_.set_watched(awake);
  run_cache_pages_.set(awake ? run_cache_share(threads_.count()) : kIdleRunCachePages);
}

void Scavenger::wake() {
  // No ticks happened while the heap was asleep, so expire whatever was freed in that time.
  age(kTicksToExpire);
  tick_due_ns_.set(os_.now_ns() + tick_ns(idle_ns_.get()));
  quiet_ticks_ = 0;
  set_awake(true);
}

void Scavenger::stop_watching() {
  set_awake(false);
  wants_waking_.set(pages_.cached_pages() > kSlackPages);
}

void Scavenger::fall_asleep(ThreadHeap* own) {
  set_awake(false);
  purge(own);
}

bool Scavenger::tick() {
  const uint64_t taken_pages = pages_.total(&PoolCounters::taken_pages);
  const bool is_quiet =
      taken_pages - std::exchange(taken_pages_at_tick_, taken_pages) < kQuietPages;
  quiet_ticks_ = is_quiet ? quiet_ticks_ + 1 : 0;
  if (quiet_ticks_ == kTicksToExpire) set_awake(false);
  const size_t holders = threads_.collect(nullptr);
  release_expired();
  release(Cached::kAll, most_pages(), is_asleep());
  if (!is_asleep()) run_cache_pages_.set(run_cache_share(holders));
  return !is_asleep();
}

}  // namespace epochalloc
