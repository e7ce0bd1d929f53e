#include "alloc/frontend/scavenger.h"

#include <algorithm>

namespace epochalloc {
namespace {

// Past this, the rest of a huge release is left to the ticks, or to later calls.
constexpr uint64_t kLongestPauseNs = 25 * kMillisecondNs;
// A budget that was set by hand is a promise, so only a release of gigabytes may put it off.
constexpr uint64_t kLongestPauseForFixedBudgetNs = 250 * kMillisecondNs;
constexpr uint64_t kLongestTickNs = 250 * kMillisecondNs;

// Small programs never fault in this much, and so never gain a thread.
constexpr size_t kPagesToWake = pages_for(4 * kMiB);

// The threads that are at work share this for their run caches, up to half of it each.
constexpr size_t kAllRunCachesPages = pages_for(4 * kMiB);

// With no budget at all, every thread's heap is flushed after a large message, and regularly.
constexpr uint64_t kFlushEveryNs = 10 * kMillisecondNs;

// At a new peak, cached pages may add this much to it, and a 32nd of the large blocks' own peak.
constexpr size_t kPeakAllowancePages = pages_for(2 * kMiB);
constexpr size_t kPeakAllowanceDivisor = 32;

// A worker that is busy for less than one part in this many has only a trickle of demand.
constexpr uint64_t kTrickleDivisor = 10;

}  // namespace

// The time that one of the program's calls spends on releasing.
class Scavenger::Pause {
 public:
  Pause(Scavenger& scavenger, bool bounded)
      : scavenger_(scavenger), start_ns_(scavenger.os_.now_ns()) {
    // Without ticks, nothing might ever finish the job, and a fixed budget would not be kept.
    if (!bounded || scavenger.at_rest()) return;
    if (!scavenger.retention_.is_fixed()) {
      deadline_ns_ = start_ns_ + kLongestPauseNs;
    } else if (scavenger.ticks_.get()) {
      deadline_ns_ = start_ns_ + kLongestPauseForFixedBudgetNs;
    }
  }
  Pause(const Pause&) = delete;
  Pause& operator=(const Pause&) = delete;
  ~Pause() {
    const uint64_t now_ns = scavenger_.os_.now_ns();
    scavenger_.longest_pause_ns_.raise_to(now_ns - start_ns_);
    if (now_ns >= deadline_ns_ && scavenger_.ticks_.get()) scavenger_.backlog_.set(true);
  }

  uint64_t deadline_ns() const { return deadline_ns_; }

 private:
  Scavenger& scavenger_;
  uint64_t start_ns_;
  uint64_t deadline_ns_ = UINT64_MAX;
};

void Scavenger::configure(const Settings& settings) {
  retention_.configure(settings);
  idle_ns_.set(settings.idle_ns.value_or(0));
  ticks_.set(settings.idle_ns.has_value());
  for (PagePool& pool : pages_.pools()) pool.allow_huge_pages(settings.huge_pages);
}

void Scavenger::release_over_ceiling() {
  if (pages_.total(&PagePool::spare_pages) > retention_.ceiling_pages()) {
    release_excess(Pause(*this, true).deadline_ns(), false);
  }
}

void Scavenger::close_cycles() {
  bool any = false;
  for (PagePool& pool : pages_.pools()) any |= pool.close_cycle();
  if (any) retention_.update();
}

// Large pages go first against the deadline: they yield the most for the time.
size_t Scavenger::release_excess(uint64_t deadline_ns, bool spares_ahead) {
  size_t released = pages_.mappings().release(deadline_ns);
  for (const size_t pool : {kLargePool, kSmallPool}) {
    if (!has_excess(pool, spares_ahead ? ahead_pages(pool) : 0)) continue;
    released +=
        pages_.pool(pool).release({keep_pages(pool) + (spares_ahead ? ahead_pages(pool) : 0),
                                   deadline_ns, retention_.is_fixed()});
  }
  return released;
}

bool Scavenger::defer_to_open_epoch() {
  const auto will_be_released = [this] {
    bool any_is_open = false;
    if (at_rest()) return false;
    threads_.for_each(
        [&](const ThreadHeap& thread) { any_is_open = any_is_open || thread.epochs.any(); });
    return any_is_open;
  };
  if (!will_be_released()) return false;
  deferring_.set(true);
  // Had the epoch just ended, or the heap come to rest, nothing might follow to lift this.
  std::atomic_thread_fence(std::memory_order_seq_cst);
  if (will_be_released()) return true;
  stop_deferring();
  return false;
}

void Scavenger::release_after_free() {
  if (has_backlog()) return;
  if (deferring_.get() || defer_to_open_epoch()) {
    // Nothing can reuse a mapping.
    if (pages_.mappings().freed_pages() != 0)
      pages_.mappings().release(Pause(*this, true).deadline_ns());
    return;
  }
  close_cycles();
  if (is_due(kSmallPool) || is_due(kLargePool) || pages_.mappings().freed_pages() != 0) {
    release_excess(Pause(*this, true).deadline_ns());
  }
}

void Scavenger::after_growth() {
  grown_.set(true);
  if (at_rest() && pages_.total(&PoolCounters::faulted_pages) + pages_.mappings().used_pages() >=
                       faulted_pages_at_rest_.get() + kPagesToWake) {
    wants_waking_.set(true);
  }
  peak_used_pages_.raise_to(pages_.used_pages());
  const size_t ceiling = peak_used_pages_.get() + kPeakAllowancePages +
                         pages_.pool(kLargePool).peak_used_pages() / kPeakAllowanceDivisor;
  // A huge page's unused part counts too, and must not set this off.
  if (pages_.dirty_pages() > ceiling + kChunkPages + pages_.total(&PagePool::pages_ahead) &&
      !retention_.is_overspent()) {
    const Pause pause(*this, true);
    for (const size_t pool : {kLargePool, kSmallPool}) {
      const size_t excess = minus_or_zero(pages_.dirty_pages(), ceiling);
      const size_t keep = std::max({minus_or_zero(pages_.pool(pool).spare_pages(), excess),
                                    kChunkPages + ahead_pages(pool),
                                    retention_.keep_pages(pool, retention_.is_fixed())});
      pages_.pool(pool).release({keep, pause.deadline_ns()});
    }
  }
  peak_dirty_pages_.raise_to(pages_.dirty_pages());
}

void Scavenger::flush_own(ThreadHeap* own) {
  if (own == nullptr || (!own->holds_pages.get() && own->inbox.empty())) return;
  const HeapVisit visit(threads_, *own);
  blocks_.flush(*own);
}

// A small message leaves its pages with its thread, for the next one. A large one hands them over.
void Scavenger::trim_at_epoch_end(ThreadHeap& own) {
  own.flood.restart(own.live_bytes[index_of(Domain::kPython)]);
  const bool keeps_nothing = retention_.keeps_nothing();
  size_t overflows = 0;
  {
    const HeapVisit visit(threads_, own);
    SmallBlocks::stop_bumping(own);
    if (own.overflows != 0 || (keeps_nothing && own.runs.pages() >= kLeastRunCachePages)) {
      blocks_.trim(own);
    }
    overflows = std::exchange(own.overflows, 0);
  }
  if (!keeps_nothing || !own.holds_pages.get()) return;
  // Taking its current spans up again after a flush may be enough for one overflow.
  const uint64_t now_ns = os_.now_ns();
  if (overflows < 2 && now_ns < next_flush_ns_.get()) return;
  flush_own(&own);
  next_flush_ns_.set(now_ns + kFlushEveryNs);
  threads_.collect(&own, ThreadRegistry::Which::kAllIfQuick);
}

void Scavenger::end_epoch(ThreadHeap* own) {
  if (deferring_.get()) deferring_.set(false);
  if (own != nullptr) trim_at_epoch_end(*own);
  close_cycles();
  if (has_backlog()) return;
  if (has_excess(kSmallPool, ahead_pages(kSmallPool)) || has_excess(kLargePool, 0) ||
      pages_.mappings().freed_pages() != 0) {
    release_excess(Pause(*this, true).deadline_ns());
  }
}

// Returns the pages that were in freed mappings.
size_t Scavenger::gather(ThreadHeap* own) {
  flush_own(own);
  threads_.collect(own, ThreadRegistry::Which::kAll);
  return pages_.mappings().release(UINT64_MAX);
}

size_t Scavenger::release_all(ThreadHeap* own) {
  size_t released = gather(own);
  for (const size_t pool : {kSmallPool, kLargePool}) {
    pages_.pool(pool).retry_refused();
    released += pages_.pool(pool).release(
        {.keep_pages = retention_.keep_pages(pool, false), .waits = true});
  }
  return released;
}

size_t Scavenger::purge(ThreadHeap* own) {
  const Pause pause(*this, false);
  const size_t released = release_all(own);
  if (os_.address_space_is_limited()) pages_.unmap_unused_regions();
  return released * kPageBytes;
}

// The kernel refuses by what is mapped, and not by what is resident, so the rest of the cache
// stays.
void Scavenger::make_room(ThreadHeap* own) {
  const Pause pause(*this, false);
  gather(own);
  pages_.unmap_unused_regions();
}

void Scavenger::set_awake(bool awake) {
  awake_.set(awake);
  std::atomic_thread_fence(std::memory_order_seq_cst);
  deferring_.set(false);
  backlog_.set(false);
  wants_waking_.set(false);
  faulted_pages_at_rest_.set(pages_.total(&PoolCounters::faulted_pages));
  for (PagePool& pool : pages_.pools()) pool.set_watched(awake);
  if (!awake) pages_.set_helped(false);
  blocks_.set_watched(awake);
  run_cache_pages_.set(awake ? kAllRunCachesPages / 2 : kLeastRunCachePages);
}

void Scavenger::wake() {
  const uint64_t now_ns = os_.now_ns();
  watch_ = {0, 0, now_ns, now_ns, retention_.busy_ns()};
  set_awake(true);
}

void Scavenger::stop_watching() {
  set_awake(false);
  wants_waking_.set(pages_.cached_pages() > kSlackPages);
}

void Scavenger::rest(ThreadHeap* own) {
  const Pause pause(*this, false);
  set_awake(false);
  release_all(own);
}

uint64_t Scavenger::tick_interval_ns() const {
  if (backlog_.get()) return 0;
  return std::clamp(idle_ns_.get() / 4, kMillisecondNs, kLongestTickNs);
}

bool Scavenger::tick() {
  const uint64_t now_ns = os_.now_ns();
  const uint64_t demand_count =
      pages_.total(&PagePool::take_count) + threads_.total(&ThreadHeap::refills);
  if (std::exchange(watch_.demand_count, demand_count) != demand_count) {
    watch_.last_demand_ns = now_ns;
  } else if (now_ns - watch_.last_demand_ns >= idle_ns_.get() && !backlog_.get()) {
    set_awake(false);
    release_all(nullptr);
    pages_.unmap_unused_regions();
    retention_.restart();
    return false;
  }
  if (!backlog_.get()) {
    const size_t workers = threads_.collect(nullptr, ThreadRegistry::Which::kSleepers);
    run_cache_pages_.set(
        std::max(kAllRunCachesPages / std::max<size_t>(workers, 2), kLeastRunCachePages));
  }
  deferring_.set(false);
  for (PagePool& pool : pages_.pools()) pool.close_cycle();
  retention_.update();
  // It too has a deadline, so that a fork need not wait long for it.
  const uint64_t deadline_ns = now_ns + kLongestPauseNs;
  const uint64_t faulted_pages = pages_.pool(kSmallPool).counters().faulted_pages.get();
  const size_t released = release_excess(
      deadline_ns, std::exchange(watch_.faulted_pages, faulted_pages) != faulted_pages);
  // Pages that the kernel refuses take time too, and must not be tried without a break.
  backlog_.set(released != 0 && os_.now_ns() >= deadline_ns);
  if (now_ns - watch_.window_start_ns >= idle_ns_.get()) release_unneeded(now_ns);
  return true;
}

// A trickle of demand earns so little busy time that the rule would take for ever to forget, and a
// fixed budget never does. So there, what nobody needed for the idle time goes regardless.
void Scavenger::release_unneeded(uint64_t now_ns) {
  const uint64_t passed_ns = now_ns - std::exchange(watch_.window_start_ns, now_ns);
  const uint64_t busy_ns =
      retention_.busy_ns() - std::exchange(watch_.window_start_busy_ns, retention_.busy_ns());
  for (const size_t index : {kSmallPool, kLargePool}) {
    PagePool& pool = pages_.pool(index);
    pool.age_turnover();
    pool.retry_refused();
    const size_t unneeded = pool.take_low_water();
    if (unneeded < kSlackPages || busy_ns * kTrickleDivisor >= passed_ns) continue;
    pool.release({std::max(minus_or_zero(pool.releasable_pages(), unneeded),
                           retention_.keep_pages(index, false))});
  }
}

}  // namespace epochalloc
