#include "alloc/backend/huge_pages.h"

#include <algorithm>
#include <bit>

namespace epochalloc {
namespace {

// A wrong guess wastes at most this, and one block more.
constexpr size_t kMostBytesOnTrial = 8 * kMiB;
// A block needs this many times its size in evidence, and one that is not filled cancels as much.
constexpr size_t kEvidencePerByte = 8;
// Evidence is saved up for this many of the largest block, so a rare sparse one changes nothing.
constexpr size_t kMostBlocksOfCredit = 4;

// A block counts as filled if all but one of these samples hold data, one from each eighth of it.
constexpr size_t kSampledPages = 8;

}  // namespace

bool HugePages::is_filled(Extent block) const {
  const size_t stride = block.bytes / kPageBytes / kSampledPages;
  size_t blank = 0;
  for (size_t sample = 0; sample < kSampledPages && blank < 2; ++sample) {
    // Evenly spaced samples could coincide with a program's evenly spaced writes.
    const size_t scattered = (block.start + sample) * 0x9e3779b97f4a7c15 >> 32;
    const size_t page = sample * stride + scattered % stride;
    if (!os_.holds_data(block.start + page * kPageBytes)) ++blank;
  }
  return blank < 2;
}

void HugePages::conclude(Trial& trial, bool filled) {
  const size_t bytes = std::exchange(trial, {}).block.bytes;
  if (filled) largest_filled_bytes_ = std::max(largest_filled_bytes_, bytes);
  const size_t most_bytes =
      kMostBlocksOfCredit * kEvidencePerByte * std::max(largest_filled_bytes_, kChunkBytes);
  filled_bytes_ = filled ? std::min(filled_bytes_ + bytes, most_bytes)
                         : minus_or_zero(filled_bytes_, kEvidencePerByte * bytes);
}

bool HugePages::suit(size_t block_bytes) {
  if (mode() == HugePageMode::kNever) return false;
  const Guard guard(lock_);
  size_t bytes_on_trial = 0;
  for (Trial& trial : trials_) {
    // A block that stays blank is looked at ever less often.
    if (trial.block.bytes != 0 && std::has_single_bit(++trial.age) && is_filled(trial.block)) {
      conclude(trial, true);
    }
    bytes_on_trial += trial.huge_bytes;
  }
  return bytes_on_trial < kMostBytesOnTrial && block_bytes <= largest_filled_bytes_ &&
         kEvidencePerByte * std::max(block_bytes, kChunkBytes) <= filled_bytes_;
}

void HugePages::watch(Extent block, size_t huge_bytes) {
  if (block.bytes < kSampledPages * kPageBytes || mode() == HugePageMode::kNever) return;
  const Guard guard(lock_);
  // It takes a vacant slot, or else that of the oldest block on small pages.
  Trial& slot = *std::ranges::min_element(trials_, {}, [](const Trial& trial) {
    return std::tuple(trial.block.bytes != 0, trial.huge_bytes, SIZE_MAX - trial.age);
  });
  if (slot.block.bytes != 0) conclude(slot, false);
  slot = {block, huge_bytes};
}

void HugePages::judge_before_release(Extent pages) {
  const Guard guard(lock_);
  for (Trial& trial : trials_) {
    if (trial.block.start < pages.end() && pages.start < trial.block.end()) {
      conclude(trial, is_filled(trial.block));
    }
  }
}

}  // namespace epochalloc
