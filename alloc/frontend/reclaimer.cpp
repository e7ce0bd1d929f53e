#include "alloc/frontend/reclaimer.h"

#include <algorithm>

namespace epochalloc {
namespace {

// Past this, the rest of a huge release is left to later epochs and to ticks.
constexpr uint64_t kLongestPauseNs = 30 * kMillisecondNs;
// A budget that was set by hand is a promise, so only a release of gigabytes may put it off.
constexpr uint64_t kLongestPauseForFixedBudgetNs = 250 * kMillisecondNs;
constexpr uint64_t kLongestTickNs = 250 * kMillisecondNs;

// The wait is bounded because a hook on madvise may allocate, and would then be waiting for itself.
constexpr uint64_t kLongestWaitForReleasersNs = kSecondNs;
constexpr uint64_t kReleaserPollNs = 100'000;

// Emptying a cache costs some microseconds in refills, so it follows only a sizeable message.
constexpr size_t kFlushedBytesToEmpty = 1 * kMiB;
// With no budget at all, every cache and slab is emptied after less, and regularly.
constexpr size_t kFlushedBytesToTidy = 256 * kKiB;
constexpr uint64_t kTidyEveryNs = 10 * kMillisecondNs;

// Small programs never reach these, and so never gain a thread.
constexpr size_t kReleasedPagesToWake = pages_for(2 * kMiB);
constexpr size_t kColdPagesInEpochToWake = pages_for(1 * kMiB);
constexpr size_t kColdPagesToWakeForFixedBudget = pages_for(8 * kMiB);

// At a new peak, warm pages may add this much to it, and a tenth of the large blocks' own peak.
constexpr size_t kPeakAllowancePages = pages_for(2 * kMiB);
constexpr size_t kPeakAllowanceDivisor = 10;

constexpr size_t kSparingRangePages = pages_for(256 * kKiB);

}  // namespace

void Reclaimer::configure(const Settings& settings) {
  retain_pages_.set(settings.retain_bytes ? *settings.retain_bytes / kPageBytes : kAutomatic);
  idle_ns_.set(settings.idle_ns.value_or(0));
  ticks_.set(settings.idle_ns.has_value());
  for (PagePool& pool : pages_.pools()) pool.allow_huge_pages(settings.huge_pages);
}

void Reclaimer::cap_budget(std::optional<size_t> bytes) {
  cap_pages_.set(bytes ? *bytes / kPageBytes : SIZE_MAX);
  if (pages_.total(&PagePool::spare_pages) <= cap_pages_.get()) return;
  for (const bool large : {true, false}) release(large, keep_pages(large));
}

Allowance Reclaimer::allowance() const {
  const size_t retain_pages = retain_pages_.get();
  return {.retain_pages = retain_pages == kAutomatic ? std::nullopt : std::optional(retain_pages),
          .cap_pages = cap_pages_.get(),
          .awake = awake_.get(),
          .sparing = sparing_.get(),
          .floor_pages = floor_pages_.get(),
          .small_demand_pages = pages_.pool(false).budget_pages(),
          .large_demand_pages = pages_.pool(true).budget_pages(),
          .small_warm_pages = pages_.pool(false).releasable_pages()};
}

size_t Reclaimer::keep_pages(bool large) const { return allowance().keep_pages(large); }

size_t Reclaimer::release(bool large, size_t keep_pages, uint64_t deadline_ns) {
  return pages_.pool(large).release({std::max(keep_pages, allowance().least_pages(large)),
                                     deadline_ns, sparing_.get() ? kSparingRangePages : 1});
}

bool Reclaimer::any_epoch_is_open() const {
  bool any = false;
  caches_.for_each([&](const ThreadCache& cache) { any = any || cache.epochs.any(); });
  return any;
}

void Reclaimer::release_after_free(ThreadCache* cache) {
  if (awake_.get() && any_epoch_is_open()) {
    deferring_.set(true);
    // Had the heap just come to rest, no tick would follow to lift this.
    std::atomic_thread_fence(std::memory_order_seq_cst);
    if (awake_.get()) return;
    deferring_.set(false);
  }
  // At rest no tick will empty the cache, and after scattered frees each block in it pins a page.
  if (!awake_.get() && has_excess(false, slack_pages(false))) empty_own(cache);
  size_t released = 0;
  for (const bool large : {false, true}) {
    if (!has_excess(large, slack_pages(large))) continue;
    // Use has fallen this far, so this is a trough, however much has been kept since the last one.
    pages_.pool(large).close_cycle(false);
    if (has_excess(large, slack_pages(large))) released += release(large, keep_pages(large));
  }
  if (!awake_.get()) released_at_rest_pages_.add_shared(released);
}

bool Reclaimer::is_worth_waking(const ThreadCache* cache) const {
  const size_t cold_pages = pages_.total(&PagePool::cold_pages_this_cycle);
  const bool in_epoch = cache != nullptr && cache->epochs.any();
  const bool has_fixed_budget = retain_pages_.get() != kAutomatic && retain_pages_.get() != 0;
  return released_at_rest_pages_.get() >= kReleasedPagesToWake ||
         (in_epoch && cold_pages >= kColdPagesInEpochToWake) ||
         (has_fixed_budget && cold_pages >= kColdPagesToWakeForFixedBudget);
}

void Reclaimer::after_growth(const ThreadCache* cache) {
  grown_.set(true);
  if (!awake_.get() && is_worth_waking(cache)) wants_waking_.set(true);
  peak_used_pages_.raise_to(pages_.total(&PagePool::used_pages));
  const size_t ceiling = peak_used_pages_.get() + kPeakAllowancePages +
                         pages_.pool(true).peak_used_pages() / kPeakAllowanceDivisor;
  // A huge page's unused part counts too, and must not set this off.
  if (pages_.total(&PagePool::dirty_pages) > ceiling + 2 * kChunkPages &&
      retain_pages_.get() == kAutomatic && !sparing_.get()) {
    for (const bool large : {true, false}) {
      const size_t excess = minus_or_zero(pages_.total(&PagePool::dirty_pages), ceiling);
      const size_t spare = pages_.pool(large).spare_pages();
      if (excess > 0 && spare > kChunkPages) {
        release(large, std::max(minus_or_zero(spare, excess), kChunkPages));
      }
    }
  }
  peak_dirty_pages_.raise_to(pages_.total(&PagePool::dirty_pages));
}

void Reclaimer::empty_own(ThreadCache* cache) {
  if (cache == nullptr || !cache->holds_blocks.get()) return;
  const CacheVisit visit(caches_, cache);
  blocks_.empty(*cache);
}

// Frees the pages that only a thread's cache or a slab was holding.
void Reclaimer::tidy(ThreadCache* cache, bool may_sleep) {
  empty_own(cache);
  caches_.empty_others(cache, may_sleep);
  blocks_.sweep();
}

void Reclaimer::end_epoch(ThreadCache* cache) {
  if (deferring_.get()) deferring_.set(false);
  const bool drew_pages = pages_.total(&PagePool::cycle_has_demand) != 0;
  for (PagePool& pool : pages_.pools()) pool.close_cycle(true);
  const bool holds_blocks = cache != nullptr && cache->holds_blocks.get();
  const size_t flushed_bytes = holds_blocks ? peek(cache->flushed_bytes) : 0;
  if (flushed_bytes >= kFlushedBytesToEmpty) empty_own(cache);
  if (retain_pages_.get() == 0 && (drew_pages || holds_blocks)) {
    const uint64_t now_ns = os_.now_ns();
    if (flushed_bytes >= kFlushedBytesToTidy || now_ns >= next_tidy_ns_.get()) {
      next_tidy_ns_.set(now_ns + kTidyEveryNs);
      tidy(cache, false);
    }
  }
  if (has_excess(false, 0) || has_excess(true, 0)) release_at_epoch_end();
}

uint64_t Reclaimer::pause_deadline_ns(uint64_t start_ns) const {
  if (!awake_.get()) return UINT64_MAX;
  if (retain_pages_.get() == kAutomatic) return start_ns + kLongestPauseNs;
  return ticks_.get() ? start_ns + kLongestPauseForFixedBudgetNs : UINT64_MAX;
}

void Reclaimer::release_at_epoch_end() {
  const uint64_t start_ns = os_.now_ns();
  const uint64_t deadline_ns = pause_deadline_ns(start_ns);
  // Large pages go first against the deadline: they yield the most for the time.
  const size_t released =
      release(true, keep_pages(true), deadline_ns) + release(false, keep_pages(false), deadline_ns);
  longest_pause_ns_.raise_to(os_.now_ns() - start_ns);
  if (!awake_.get() && retain_pages_.get() != 0 && released > 0) {
    // A second such epoch shows that the pages would have been worth keeping.
    if (released_at_rest_pages_.add_shared(released) > released) wants_waking_.set(true);
  }
}

size_t Reclaimer::release_all(ThreadCache* cache) {
  tidy(cache, true);
  return release(false, 0) + release(true, 0);
}

size_t Reclaimer::purge(ThreadCache* cache) {
  const size_t released = release_all(cache);
  if (os_.address_space_is_limited()) unmap_unused(true);
  return released * kPageBytes;
}

void Reclaimer::make_room(ThreadCache* cache) {
  release_all(cache);
  unmap_unused(true);
}

// A region that another thread is releasing pages from does not look empty until that is done.
void Reclaimer::unmap_unused(bool after_releasers) {
  const uint64_t deadline_ns = os_.now_ns() + (after_releasers ? kLongestWaitForReleasersNs : 0);
  while (pages_.total(&PagePool::releaser_count) != 0 && os_.now_ns() < deadline_ns) {
    os_.sleep_ns(kReleaserPollNs);
  }
  for (PagePool& pool : pages_.pools()) pool.unmap_unused_regions();
}

void Reclaimer::set_awake(bool awake) {
  awake_.set(awake);
  for (PagePool& pool : pages_.pools()) pool.set_watched(awake);
}

void Reclaimer::wake() {
  const uint64_t now_ns = os_.now_ns();
  watch_ = {pages_.total(&PagePool::take_count), now_ns, now_ns};
  wants_waking_.set(false);
  released_at_rest_pages_.set(0);
  set_awake(true);
}

void Reclaimer::rest(ThreadCache* cache) {
  set_awake(false);
  std::atomic_thread_fence(std::memory_order_seq_cst);
  deferring_.set(false);
  wants_waking_.set(false);
  released_at_rest_pages_.set(0);
  for (PagePool& pool : pages_.pools()) pool.forget_demand();
  if (sparing_.get()) {
    for (const bool large : {false, true}) release(large, 0);
  } else {
    release_all(cache);
  }
  unmap_unused(os_.address_space_is_limited());
}

uint64_t Reclaimer::tick_interval_ns() const {
  return std::clamp(idle_ns_.get() / 4, kMillisecondNs, kLongestTickNs);
}

bool Reclaimer::tick() {
  const uint64_t now_ns = os_.now_ns();
  const uint64_t take_count = pages_.total(&PagePool::take_count);
  if (std::exchange(watch_.take_count, take_count) != take_count) {
    watch_.last_demand_ns = now_ns;
  } else if (now_ns - watch_.last_demand_ns >= idle_ns_.get()) {
    rest(nullptr);
    return false;
  }
  deferring_.set(false);

  // What nobody needed for a whole tick goes if it is over the budget. What nobody needed for the
  // idle time goes regardless, so that a trickle of demand cannot keep a large cache alive.
  const bool window_over = now_ns - watch_.window_start_ns >= idle_ns_.get();
  if (window_over) watch_.window_start_ns = now_ns;
  for (const bool large : {false, true}) {
    PagePool& pool = pages_.pool(large);
    size_t& unneeded = watch_.unneeded_pages[large ? 1 : 0];
    const size_t low_water = pool.take_low_water();
    unneeded = std::min(unneeded, low_water);
    size_t surplus = minus_or_zero(low_water, keep_pages(large));
    if (window_over) surplus = std::max(surplus, std::exchange(unneeded, SIZE_MAX));
    if (surplus >= kSlackPages) release(large, minus_or_zero(pool.releasable_pages(), surplus));
  }
  return true;
}

}  // namespace epochalloc
