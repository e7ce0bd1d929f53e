// This process's private and proportional memory, measured within a share of the time.
#include "alloc/api/footprint_api.h"

#include "alloc/api/private_api.h"
#include "alloc/api/runtime.h"
#include "alloc/base/time_share.h"
#include "alloc/profile/footprint.h"

namespace epochalloc::process::footprint {
namespace {

constexpr TimeShare kFreshShare(100, 10 * kSecondNs);

constinit Lock measuring;  // guards the share
constinit TimeShare share = kFreshShare;
constinit Relaxed<uint64_t> private_bytes;
constinit Relaxed<uint64_t> proportional_bytes;

}  // namespace

void measure() {
  const std::unique_lock guard(measuring, std::try_to_lock);
  const uint64_t start_ns = os.now_ns();
  // While another thread measures, the last figures serve. Before the first there are none.
  if (guard ? !share.allows(start_ns) : proportional_bytes.get() != 0) return;
  const profile::Footprint found = profile::measure_footprint(0);
  private_bytes.set(found.private_bytes);
  proportional_bytes.set(found.proportional_bytes);
  if (guard) share.charge(start_ns, os.now_ns() - start_ns);
}

void describe(epochalloc_stats& stats) {
  stats.private_bytes = private_bytes.get();
  stats.proportional_bytes = proportional_bytes.get();
}

void forget_in_child() {
  new (&measuring) Lock;
  share = kFreshShare;
  private_bytes.set(0);
  proportional_bytes.set(0);
}

}  // namespace epochalloc::process::footprint

epochalloc_private_footprint epochalloc_private_footprint_of(int pid) noexcept {
  const epochalloc::profile::Footprint found = epochalloc::profile::measure_footprint(pid);
  return {found.private_bytes, found.proportional_bytes};
}
