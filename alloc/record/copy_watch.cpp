#include "alloc/record/copy_watch.h"

#include <sys/resource.h>

#include "alloc/os/page_table.h"

namespace epochalloc::records {
namespace {

constexpr uint64_t kLeastFaultBytes = 4 * kMiB;
constexpr uint64_t kWaitPerScanCost = 1000;
constexpr uint64_t kLongestCopyScanWaitNs = 10 * kSecondNs;

uint8_t copied_eighths(const PageTable& table, Address block, size_t size) {
  if (size <= PageTable::page_bytes()) return table.at(block).is_private() ? 8 : 0;
  uint8_t eighths = 0;
  for (size_t part = 0; part < 8; ++part) {
    eighths += table.at(block + size * (2 * part + 1) / 16).is_private() ? 1 : 0;
  }
  return eighths;
}

}  // namespace

uint64_t faulted_bytes(int whose) {
  rusage usage{};
  getrusage(whose, &usage);
  return static_cast<uint64_t>(usage.ru_minflt) * PageTable::page_bytes();
}

void CopyWatch::start_in_child(Snapshot& snapshot, pid_t parent_pid, uint64_t now_ns) {
  *this = {};
  parent_pid_ = parent_pid;
  snapshot.copying = {};
  snapshot.copying.forked_ns = now_ns;
}

bool CopyWatch::is_due(uint64_t now_ns, bool is_urgent) const {
  if (parent_pid_ == 0) return false;
  const uint64_t fault_bytes = faulted_bytes(RUSAGE_SELF);
  return fault_bytes >= scanned_fault_bytes_ + kLeastFaultBytes &&
         (is_urgent || now_ns >= next_scan_ns_ || 2 * fault_bytes >= 3 * scanned_fault_bytes_);
}

void CopyWatch::scan(Sampler& sampler, Os& os) {
  Snapshot& snapshot = sampler.snapshot();
  Copying& copying = snapshot.copying;
  // A daemon has its pages to itself because its parent has gone.
  if (getppid() != parent_pid_) return start_in_child(snapshot, 0, 0);

  const uint64_t start_ns = os.now_ns();
  const PageTable table;
  uint64_t inherited_bytes = 0;
  uint64_t copied_bytes = 0;
  for (size_t index = 0; const auto found = sampler.sample_at(index); ++index) {
    const auto [block, sample] = *found;
    if (sample.born_ns >= copying.forked_ns) continue;
    const uint8_t eighths = copied_eighths(table, block, sample.size);
    sampler.set_copied(index, block, eighths);
    inherited_bytes += sample.weight_bytes;
    copied_bytes += sample.weight_bytes / 8 * eighths;
  }
  scanned_fault_bytes_ = faulted_bytes(RUSAGE_SELF);
  // Pages also become private when all the others write to them.
  copied_bytes = std::min(copied_bytes, scanned_fault_bytes_);
  if (copied_bytes > copying.copied_bytes + copying.copied_bytes / 64) {
    copying.until_ns = start_ns;
    copying.until_epochs = snapshot.history().back().epochs;
  }
  copying.inherited_bytes = inherited_bytes;
  copying.copied_bytes = copied_bytes;
  next_scan_ns_ =
      start_ns + std::min((os.now_ns() - start_ns) * kWaitPerScanCost, kLongestCopyScanWaitNs);
}

}  // namespace epochalloc::records
