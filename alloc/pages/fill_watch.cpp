#include "alloc/pages/fill_watch.h"

#include <algorithm>
#include <bit>

namespace epochalloc {
namespace {

// The limit on huge pages not yet seen to be filled. A wrong guess wastes this plus one block.
constexpr size_t kMostBytesOnTrial = 8 * kMiB;
// A block gets huge pages only if this many times its size has been filled recently, and a blank
// block subtracts this many times its size. The count of filled bytes halves every second.
constexpr size_t kEvidencePerByte = 8;
// The count is capped at what this many of the largest block need, so a rare blank one is harmless.
constexpr size_t kMostBlocksOfCredit = 4;

// One page is sampled in each eighth of a block. A block with two to six blank samples, such as a
// ReLU's output, counts as neither filled nor blank.
constexpr size_t kSampledPages = 8;
constexpr size_t kMostBlankIfFilled = 1;
constexpr size_t kLeastBlankToCancel = 7;
// The trial of a block on small pages ends after this many reviews, which frees its slot.
constexpr size_t kOldestSmallTrial = 15;

// About what a chunk's 512 small pages cost to fault in and release.
constexpr int64_t kSmallPagesNs = 1'200'000;
constexpr int64_t kMostSavedNs = 256 * kSmallPagesNs;
// Where huge pages have been dearer, trying them again may add an eighth to the cost of small ones.
constexpr int64_t kRetryNsPerPage = kSmallPagesNs / 8 / kChunkPages;
// Fault times are capped at this, since a longer one probably means the thread was descheduled.
constexpr uint64_t kLongestFaultNs = 20 * kMillisecondNs;

}  // namespace

// Samples the block's pages. Unless `is_final`, the trial ends only if the block is filled.
void FillWatch::judge(Trial& trial, bool is_final) {
  const Extent block = trial.block;
  const size_t pages = block.bytes / kPageBytes;
  size_t blank = 0;
  for (size_t sample = 0; sample < kSampledPages; ++sample) {
    // Evenly spaced samples could coincide with a program's evenly spaced writes.
    const size_t scattered = (block.start + sample) * 0x9e3779b97f4a7c15 >> 32;
    const size_t page = (sample * pages + scattered % pages) / kSampledPages;
    const Content content = os_.probe(block.start + page * kPageBytes);
    blank += content != Content::kData ? 1 : 0;
    trial.untouched += content == Content::kUntouched ? 1 : 0;
    if (blank > kMostBlankIfFilled && !is_final) return;
  }
  const bool is_sparse = std::exchange(trial, {}).untouched >= 3 && 2 * blank > kSampledPages;
  sparse_score_.set(std::clamp(sparse_score_.get() + (is_sparse ? 1 : -1), 0, 5));
  if (blank >= kLeastBlankToCancel) {
    filled_bytes_ = minus_or_zero(filled_bytes_, kEvidencePerByte * block.bytes);
  } else if (blank <= kMostBlankIfFilled) {
    largest_filled_bytes_ = std::max(largest_filled_bytes_, block.bytes);
    const size_t credit_bytes = kMostBlocksOfCredit * std::max(largest_filled_bytes_, kChunkBytes);
    filled_bytes_ = std::min(filled_bytes_ + block.bytes, kEvidencePerByte * credit_bytes);
  }
}

bool FillWatch::review(size_t block_bytes) {
  const bool is_offered = mode() != HugePageMode::kNever;
  const Guard guard(lock_);
  const uint64_t second = os_.now_ns() / kSecondNs;
  filled_bytes_ >>= std::min<uint64_t>(second - std::exchange(second_, second), 63);
  size_t bytes_on_trial = 0;
  for (Trial& trial : trials_) {
    if (trial.block.bytes == 0) continue;
    // A block that stays blank is sampled at doubling intervals.
    const bool is_final = ++trial.age == kOldestSmallTrial && trial.huge_bytes == 0;
    if (is_final || std::has_single_bit(trial.age)) judge(trial, is_final);
    bytes_on_trial += trial.huge_bytes;
  }
  return is_offered && bytes_on_trial < kMostBytesOnTrial && block_bytes <= largest_filled_bytes_ &&
         kEvidencePerByte * std::max(block_bytes, kChunkBytes) <= filled_bytes_ && saved_ns_ >= 0;
}

void FillWatch::begin_trial(Extent block, Extent huge_chunks) {
  const bool is_huge = huge_chunks.bytes != 0;
  // Where the host gives huge pages unasked, a run gets those that it would get from glibc: every
  // chunk that lies within it, but not the one in which it starts.
  const Address first = round_up(block.start + 1, kChunkBytes);
  const Address end = round_down(block.end(), kChunkBytes);
  if (!is_huge && first < end && mode() == HugePageMode::kAlways) {
    os_.advise_huge({first, end - first}, true);
  }
  int64_t saving_ns = static_cast<int64_t>(block.bytes / kPageBytes) * kRetryNsPerPage;
  if (is_huge) {
    os_.advise_huge(huge_chunks, true);
    // Time the first huge fault, as an estimate for all of the block's chunks.
    const uint64_t start_ns = os_.now_ns();
    os_.touch(huge_chunks.start);
    const auto took_ns = static_cast<int64_t>(std::min(os_.now_ns() - start_ns, kLongestFaultNs));
    saving_ns = (kSmallPagesNs - took_ns) * static_cast<int64_t>(huge_chunks.bytes / kChunkBytes);
  }
  const Guard guard(lock_);
  // A block on small pages can bring a negative balance back to zero, but not above it.
  saved_ns_ = std::min(saved_ns_ + saving_ns, is_huge ? kMostSavedNs : std::max(saved_ns_, 0L));
  Trial* slot = is_huge ? &trials_[1] : &trials_[0];
  while (is_huge && slot->block.bytes != 0 && slot + 1 != std::end(trials_)) ++slot;
  if (slot->block.bytes == 0) *slot = {block, huge_chunks.bytes};
}

void FillWatch::judge_before_release(Extent pages) {
  const Guard guard(lock_);
  for (Trial& trial : trials_) {
    if (trial.block.start < pages.end() && pages.start < trial.block.end()) judge(trial, true);
  }
}

}  // namespace epochalloc
