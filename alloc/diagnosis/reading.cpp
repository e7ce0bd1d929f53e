#include "alloc/diagnosis/reading.h"

#include <algorithm>

namespace epochalloc::records {
namespace {

// More than any address space, and small enough that sums and differences cannot overflow.
constexpr int64_t kMostBytes = int64_t{1} << 50;

// 0 for a version that is not known.
size_t snapshot_bytes(uint64_t version) {
  if (version == 1) return offsetof(Snapshot, collected_bytes);
  if (version == 2) return offsetof(Snapshot, walk) + offsetof(Walk, details);
  return version == kSnapshotVersion ? sizeof(Snapshot) : 0;
}

size_t slot_bytes(uint64_t version) { return offsetof(Slot, snapshot) + snapshot_bytes(version); }

bool are_sizes(std::initializer_list<int64_t> sizes) {
  return std::ranges::all_of(
      sizes, [](int64_t bytes) { return bytes > -kMostBytes && bytes < kMostBytes; });
}

bool ends(std::span<const char> text) { return text.back() == '\0'; }

bool is_sound(uint64_t bytes) { return bytes < kMostBytes; }

bool is_sound(const Stack& stack) {
  return stack.depth <= kMostFrames && stack.site < std::max<size_t>(stack.depth, 1) &&
         std::ranges::all_of(stack.frames, [](const Frame& frame) {
           return frame.file < kTextCells && frame.function < kTextCells;
         });
}

bool is_sound(const Sample& sample) {
  return sample.stack < kMostStacks && sample.label < kTextCells && sample.domain < kDomainCount &&
         sample.weight_bytes < kMostBytes && sample.copied_eighths <= 8;
}

bool is_sound(const Point& point) {
  return are_sizes({point.live_bytes, point.cached_bytes, point.fragmented_bytes,
                    point.metadata_bytes, point.kernel_bytes, point.low_live_bytes,
                    point.low_cached_bytes, point.low_fragmented_bytes, point.low_outside_bytes});
}

bool is_sound(const Mapping& mapping) {
  return ends(mapping.name) && are_sizes({mapping.resident_bytes, mapping.growth_bytes});
}

bool is_sound(const Copying& copying) {
  return is_sound(copying.inherited_bytes) && is_sound(copying.copied_bytes) &&
         is_sound(copying.collector_bytes);
}

bool is_sound(const Holder& holder) {
  return ends(holder.path) && holder.stack < kMostStacks && is_sound(holder.live_bytes) &&
         is_sound(holder.growth_bytes);
}

bool is_sound(const HolderDetail& detail) {
  return ends(detail.type) && ends(detail.owner) && is_sound(detail.inherited_bytes);
}

bool is_sound(const LabelRow& label) { return ends(label.text) && is_sound(label.max_peak_bytes); }

bool is_sound(const PeakSite& site) {
  return site.stack < kMostStacks && site.domain < kDomainCount;
}

bool is_sound(const OpenMessage& message) {
  return message.label < kMostLabels && are_sizes({message.growth_bytes});
}

bool is_sound(const Snapshot& snapshot) {
  const auto all = [](const auto& items) {
    return std::ranges::all_of(items, [](const auto& item) { return is_sound(item); });
  };
  return snapshot.point_count - 1 < kMostPoints && snapshot.mapping_count <= kMostMappings &&
         snapshot.sample_count <= kMostSamples && ends(snapshot.texts) && ends(snapshot.program) &&
         all(snapshot.stacks) && all(snapshot.live_samples()) && all(snapshot.history()) &&
         all(snapshot.outside_mappings()) && all(snapshot.collected_bytes) &&
         is_sound(snapshot.copying) && ends(snapshot.settled_program) &&
         snapshot.walk_obstacle <= WalkObstacle::kNoLibrary && all(snapshot.walk.details) &&
         all(snapshot.labels) && all(snapshot.peak_sites) && all(snapshot.open_messages) &&
         snapshot.open_message_count <= kMostOpenMessages &&
         snapshot.bucket_count <= kMostBuckets && snapshot.bucket_shift <= 8 &&
         is_sound(snapshot.teeth.bytes) && snapshot.walk.outcome <= WalkOutcome::kOutOfMemory &&
         snapshot.walk.holder_count <= kMostHolders && all(snapshot.walk.listed());
}

Fault read_slot(std::span<const char> bytes, Slot& slot) {
  const size_t size = std::min(bytes.size(), sizeof slot);
  if (size == 0) return Fault::kCutOff;
  std::memcpy(&slot, bytes.data(), size);
  if (std::memcmp(slot.magic, Slot::kMagic.data(), std::min(size, sizeof slot.magic)) != 0) {
    return Fault::kForeign;
  }
  if (size < offsetof(Slot, checksum)) return Fault::kCutOff;
  if (snapshot_bytes(slot.version) == 0) return Fault::kOtherVersion;
  const size_t stored = slot_bytes(slot.version);
  if (size < stored) return Fault::kCutOff;
  std::memset(reinterpret_cast<char*>(&slot) + stored, 0, sizeof slot - stored);
  const uint64_t checksum = hash_bytes(&slot.snapshot, snapshot_bytes(slot.version), slot.serial);
  return slot.checksum == checksum && is_sound(slot.snapshot) ? Fault::kNone : Fault::kDamaged;
}

}  // namespace

Fault read_published(std::span<const char> file, Slot& slot) {
  const Fault first = read_slot(file, slot);
  if (first != Fault::kNone && first != Fault::kDamaged) return first;
  const size_t stored = slot_bytes(slot.version);
  if (file.size() < 2 * stored) return first;
  const uint64_t first_serial = slot.serial;
  if (read_slot(file.subspan(stored), slot) == Fault::kNone &&
      (first != Fault::kNone || slot.serial > first_serial)) {
    return Fault::kNone;
  }
  return read_slot(file, slot);
}

}  // namespace epochalloc::records
