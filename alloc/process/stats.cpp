#include "alloc/process/stats.h"

#include "alloc/base/time_share.h"
#include "alloc/os/files.h"
#include "alloc/os/footprint.h"
#include "alloc/process/growth_alarm.h"
#include "alloc/process/host.h"
#include "alloc/process/observer.h"
#include "alloc/process/private_api.h"

namespace epochalloc::process {
namespace {

constexpr TimeShare kFreshShare(100, 10 * kSecondNs);

constinit Lock measuring;  // guards the share
constinit TimeShare share = kFreshShare;
constinit Relaxed<uint64_t> private_bytes;
constinit Relaxed<uint64_t> proportional_bytes;

// One collection runs at a time.
constinit Relaxed<uint64_t> collections;
constinit Relaxed<uint64_t> collection_ns;
constinit Relaxed<uint64_t> longest_collection_ns;
constinit Relaxed<uint64_t> collected_bytes;

}  // namespace

epochalloc_stats own_stats() {
  const Ledger ledger = heap.ledger();
  const size_t observer_bytes = recorder.metadata_bytes(sampler);
  epochalloc_stats all{};
  all.size = sizeof all;
  all.live_bytes = ledger.live_bytes;
  all.cached_bytes = ledger.cached_bytes;
  all.fragmented_bytes = ledger.fragmented_bytes;
  all.metadata_bytes = ledger.metadata_bytes + observer_bytes;
  all.resident_bytes = ledger.resident_bytes + observer_bytes;
  all.outside_bytes = minus_or_zero(anonymous_resident_bytes(), ledger.resident_bytes);
  std::ranges::copy(ledger.domain_live_bytes, all.domain_live_bytes);
  all.peak_live_bytes = ledger.peak_live_bytes;
  all.peak_resident_bytes = ledger.peak_resident_bytes + observer_bytes;
  all.budget_bytes = heap.scavenger().budget_pages() * kPageBytes;
  all.epochs_ended = ledger.epochs_ended;
  const PageHeap& pages = heap.pages();
  all.purge_calls = pages.total(&PoolCounters::release_calls);
  all.purged_bytes = pages.total(&PoolCounters::released_pages) * kPageBytes;
  all.purge_nanoseconds = pages.total(&PoolCounters::release_ns);
  all.refaulted_bytes = pages.total(&PoolCounters::refaulted_pages) * kPageBytes;
  all.refault_nanoseconds = pages.total(&PoolCounters::refault_ns);
  all.longest_pause_nanoseconds = heap.scavenger().longest_pause_ns();
  host::describe(all);
  all.collections = collections.get();
  all.collection_nanoseconds = collection_ns.get();
  all.longest_collection_nanoseconds = longest_collection_ns.get();
  all.collected_bytes = collected_bytes.get();
  all.private_bytes = private_bytes.get();
  all.proportional_bytes = proportional_bytes.get();
  return all;
}

void measure_own_footprint() {
  const std::unique_lock guard(measuring, std::try_to_lock);
  const uint64_t start_ns = os.now_ns();
  // While another thread measures, the last figures serve. Before the first there are none.
  if (guard ? !share.allows(start_ns) : proportional_bytes.get() != 0) return;
  const Footprint found = measure_footprint(0);
  private_bytes.set(found.private_bytes);
  proportional_bytes.set(found.proportional_bytes);
  if (guard) share.charge(start_ns, os.now_ns() - start_ns);
}

void forget_footprint_in_child() {
  new (&measuring) Lock;
  share = kFreshShare;
  private_bytes.set(0);
  proportional_bytes.set(0);
}

}  // namespace epochalloc::process

using namespace epochalloc;
using namespace epochalloc::process;

epochalloc_private_footprint epochalloc_private_footprint_of(int pid) noexcept {
  return std::bit_cast<epochalloc_private_footprint>(measure_footprint(pid));
}

int epochalloc_private_wants_pacer() noexcept { return settings().pacer ? 1 : 0; }

epochalloc_private_gauge epochalloc_private_read_gauge() noexcept {
  return {static_cast<uint64_t>(std::max<int64_t>(heap.rough_live_bytes(existing_heap()), 0)),
          heap.pages().pool(kSmallPool).used_pages() * kPageBytes, host::least_headroom_bytes()};
}

void epochalloc_private_set_alarm(void (*bell)(uint64_t), uint64_t step_bytes) noexcept {
  growth_alarm.set(bell, static_cast<int64_t>(step_bytes), heap.rough_live_bytes(nullptr));
}

void epochalloc_private_collection_begin() noexcept {
  if (ThreadHeap* thread = existing_heap()) thread->sampling.collecting = true;
}

void epochalloc_private_collection_end(uint64_t nanoseconds, uint64_t freed_bytes) noexcept {
  if (ThreadHeap* thread = existing_heap()) thread->sampling.collecting = false;
  collections.add(1);
  collection_ns.add(nanoseconds);
  longest_collection_ns.raise_to(nanoseconds);
  collected_bytes.add(freed_bytes);
}
