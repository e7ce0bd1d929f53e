#include "alloc/os/gvisor.h"

#include <unistd.h>

#include "alloc/base/fixed_text.h"
#include "alloc/base/time_share.h"
#include "alloc/os/files.h"
#include "alloc/os/lines.h"

namespace epochalloc {
namespace {

constexpr uint64_t kTimeParts = 100;
// Up to this much unused time counts toward the budget, which allows a few readings in a row.
constexpr uint64_t kSavedNs = 10 * kSecondNs;

using Path = FixedText<256>;

}  // namespace

ResidentSet read_resident_set(std::string_view root) {
  char buffer[160];
  std::string_view text = read_file(Path(root, "/proc/self/statm").c_str(), buffer);
  const auto next_bytes = [&] {
    return parse_count(take_field(text, ' ')).value_or(0) * static_cast<size_t>(getpagesize());
  };
  next_bytes();
  ResidentSet set{next_bytes(), next_bytes()};
  // The next field is the size of the program's code, which is never 0 on real Linux.
  set.is_gvisor = set.bytes != 0 && set.file_bytes == 0 && next_bytes() == 0;
  return set;
}

size_t GvisorFileBytes::get(uint64_t (*now_ns)(), std::string_view root) {
  // gVisor's clock starts at 0, so it is shifted to let the first readings have a full budget.
  const uint64_t start_ns = now_ns() + kSavedNs;
  uint64_t due_ns = next_reading_ns_.load();
  // Claim the reading for a second only, so that a fork during it does not block the child forever.
  if (start_ns >= due_ns &&
      next_reading_ns_.compare_exchange_strong(due_ns, start_ns + kSecondNs)) {
    const auto [resident, anonymous] =
        sum_fields(Path(root, "/proc/self/smaps").c_str(), {"Rss", "Anonymous"});
    bytes_.set(minus_or_zero(resident, anonymous));
    next_reading_ns_.store(std::max(due_ns, start_ns - kSavedNs) +
                           wait_after_ns(now_ns() + kSavedNs - start_ns, kTimeParts));
  }
  return bytes_.get();
}

std::optional<MemoryUse> read_gvisor_sandbox(std::string_view root) {
  if (!read_resident_set(root).is_gvisor) return std::nullopt;
  const auto [total, anonymous, shared] =
      sum_fields(Path(root, "/proc/meminfo").c_str(), {"MemTotal", "AnonPages", "Shmem"});
  if (total == 0) return std::nullopt;
  return MemoryUse{total, anonymous + shared};
}

}  // namespace epochalloc
