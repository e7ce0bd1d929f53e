#include "alloc/sampling/sampler.h"

#include "alloc/sampling/countdown.h"
#include "alloc/sampling/history.h"

namespace epochalloc::records {
namespace {

// Unwinding costs about this many times what reading an interpreter's frames does.
constexpr uint64_t kNativeUnits = 2;
constexpr uint64_t kCollectedBytesToFade = 16 * kGiB;

}  // namespace

// Another library's fork handler may allocate or free while this thread holds the lock for it.
Sampler::Hold::Hold(Sampler& sampler)
    : lock_(sampler.forking_thread_.get() == pthread_self() ? nullptr : &sampler.lock_) {
  if (lock_ != nullptr) lock_->lock();
}

Sampler::Hold::~Hold() {
  if (lock_ != nullptr) lock_->unlock();
}

void Sampler::add(PageMap& map, const void* block, Sample sample, const CallStack& stack,
                  std::string_view label, uint32_t epoch_key) {
  const Hold hold(*this);
  has_sampled_.set(true);
  latest_ns_.raise_to(sample.born_ns);
  const bool has_native = stack.depth != 0 && stack.frames[0].function.empty();
  paces_[size_range_of(sample.size)].charge(has_native ? kNativeUnits : 1, sample.born_ns);
  const StackTable::Interned ids = stacks_.intern(snapshot_, stack, label, sample.born_ns);
  sample.stack = ids.stack;
  sample.label = ids.label;
  samples_.add(snapshot_, map, address_of(block), sample, epoch_key);
}

void Sampler::remove(PageMap& map, const void* block, bool was_garbage) {
  const Hold hold(*this);
  if (const Sample* sample =
          was_garbage ? samples_.sample_of(snapshot_, address_of(block)) : nullptr) {
    uint64_t& collected = snapshot_.collected_bytes[sample->stack];
    collected += sample->weight_bytes;
    // Halving them all keeps their shares, and lets a later site overtake one that has been mended.
    if (collected > kCollectedBytesToFade) {
      for (uint64_t& bytes : snapshot_.collected_bytes) bytes /= 2;
    }
  }
  samples_.remove(snapshot_, map, address_of(block));
}

void Sampler::relabel(uint32_t epoch_key, std::string_view label) {
  const CallStack no_frames{};
  const Hold hold(*this);
  samples_.relabel(snapshot_, epoch_key, stacks_.intern(snapshot_, no_frames, label, 0).label);
}

void Sampler::pass_time(uint64_t now_ns) {
  const Hold hold(*this);
  for (Pace& pace : paces_) pace.charge(0, now_ns);
}

void Sampler::mark(uint64_t now_ns) {
  const Hold hold(*this);
  add_mark(snapshot_, now_ns);
}

void Sampler::copy_to(Snapshot& copy) {
  const Hold hold(*this);
  copy = snapshot_;
}

std::optional<std::pair<Address, Sample>> Sampler::sample_at(size_t index) {
  const Hold hold(*this);
  if (index >= snapshot_.sample_count) return std::nullopt;
  return {{samples_.block_at(index), snapshot_.samples[index]}};
}

void Sampler::set_copied(size_t index, Address block, uint8_t eighths) {
  const Hold hold(*this);
  if (samples_.block_at(index) == block) snapshot_.samples[index].copied_eighths = eighths;
}

void Sampler::copy_samples(Snapshot& copy, std::span<Address, kMostSamples> blocks) {
  const Hold hold(*this);
  copy.sample_count = snapshot_.sample_count;
  std::ranges::copy(snapshot_.live_samples(), copy.samples);
  std::ranges::copy(snapshot_.stacks, copy.stacks);
  std::ranges::copy(snapshot_.mark_ns, copy.mark_ns);
  for (size_t index = 0; index < copy.sample_count; ++index)
    blocks[index] = samples_.block_at(index);
}

void Sampler::keep_peak_sites(const OpenMessage& message, std::string_view label) {
  const Hold hold(*this);
  for (PeakSite& site : snapshot_.peak_sites) {
    if (site.label == message.label) site = {};
  }
  for (const PeakSite site : stacks_.heaviest(snapshot_, message, label)) {
    PeakSite& lightest = *std::ranges::min_element(snapshot_.peak_sites, {}, &PeakSite::kib);
    if (site.kib > lightest.kib &&
        site.kib * kKiB * 20 >= static_cast<uint64_t>(message.growth_bytes)) {
      lightest = site;
    }
  }
}

void Sampler::move_peak_sites(uint8_t from_label, uint8_t to_label) {
  const Hold hold(*this);
  for (PeakSite& site : snapshot_.peak_sites) {
    if (site.label == to_label) site = {};
    if (site.label == from_label) site.label = to_label;
  }
}

FixedText<400> Sampler::describe_heaviest(const OpenMessage& message, std::string_view label) {
  const Hold hold(*this);
  const PeakSite site = stacks_.heaviest(snapshot_, message, label)[0];
  if (site.kib == 0) return FixedText<400>();
  const Frame& frame = snapshot_.stacks[site.stack].frames[snapshot_.stacks[site.stack].site];
  return FixedText<400>("; about ", Mebibytes{site.kib * kKiB}, " is from ",
                        snapshot_.text(frame.file), frame.is_native() ? " at offset " : ":",
                        frame.position);
}

void Sampler::keep_walk(const Walk& walk) {
  const Hold hold(*this);
  snapshot_.walk = walk;
  ++snapshot_.walk_count;
}

void Sampler::keep_walk_obstacle(WalkObstacle obstacle) {
  const Hold hold(*this);
  snapshot_.walk_obstacle = obstacle;
}

// A signal handler that forks may have interrupted the holder.
void Sampler::lock_for_fork() {
  if (lock_.is_held_by_caller()) return;
  lock_.lock();
  forking_thread_.set(pthread_self());
}

void Sampler::unlock_after_fork() {
  if (forking_thread_.get() != pthread_self()) return;
  forking_thread_.set({});
  lock_.unlock();
}

}  // namespace epochalloc::records
