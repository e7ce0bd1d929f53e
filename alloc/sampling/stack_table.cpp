#include "alloc/sampling/stack_table.h"

#include <algorithm>

#include "alloc/base/bits.h"

namespace epochalloc::records {
namespace {

constexpr size_t kLongestTextBytes = 8 * kTextCellBytes - 1;
constexpr int kMostEvictions = 4;
// So many are kept for the cyclic garbage that they made, though none of it is left.
constexpr uint64_t kMostGarbageStacks = 16;

size_t cells_for(size_t length) { return length / kTextCellBytes + 1; }

bool share_site(const Stack& one, const Stack& other) {
  const Frame& a = one.frames[one.site];
  const Frame& b = other.frames[other.site];
  return a.file == b.file && a.position == b.position;
}

uint64_t hash_of(const CallStack& stack) {
  uint64_t hash = 0;
  for (const CallStack::Entry& frame : std::span(stack.frames, stack.depth)) {
    hash = hash_bytes(frame.file.data(), frame.file.size(), hash + frame.position);
    hash = hash_bytes(frame.function.data(), frame.function.size(), hash);
  }
  return hash | 1;
}

}  // namespace

StackTable::Interned StackTable::intern(Snapshot& snapshot, const CallStack& stack,
                                        std::string_view label, uint64_t now_ns) {
  Interned ids{};
  for (int attempt = 0; attempt <= kMostEvictions; ++attempt) {
    if (try_intern(snapshot, label, ids.label) && try_intern(snapshot, stack, ids.stack)) {
      last_used_ns_[ids.stack] = now_ns;
      return ids;
    }
    if (attempt > 0) evict_one(snapshot);
    sweep(snapshot);
  }
  return {};
}

bool StackTable::try_intern(Snapshot& snapshot, const CallStack& stack, StackId& id) {
  id = stack.importing ? kImportStack : kUnknownStack;
  if (stack.importing || stack.depth == 0) return true;

  const std::span hashes = std::span(stack_hashes_).subspan(kFirstRealStack);
  const uint64_t hash = hash_of(stack);
  auto place = std::ranges::find(hashes, hash);
  if (place == hashes.end()) place = std::ranges::find(hashes, kFree);
  if (place == hashes.end()) return false;
  id = static_cast<StackId>(&*place - stack_hashes_);
  if (*place == hash) return true;

  Stack stored{};
  stored.depth = stack.depth;
  stored.site = stack.site;
  stored.native = stack.native ? 1 : 0;
  for (size_t index = 0; index < stack.depth; ++index) {
    Frame& frame = stored.frames[index];
    frame.position = stack.frames[index].position;
    if (!try_intern(snapshot, stack.frames[index].file, frame.file) ||
        !try_intern(snapshot, stack.frames[index].function, frame.function)) {
      return false;
    }
  }
  snapshot.stacks[id] = stored;
  *place = hash;
  return true;
}

bool StackTable::try_intern(Snapshot& snapshot, std::string_view text, TextId& id) {
  id = 0;
  if (text.empty()) return true;
  // The end of a path says more than its start.
  text.remove_prefix(minus_or_zero(text.size(), kLongestTextBytes));
  const auto hash = static_cast<uint32_t>(hash_bytes(text.data(), text.size()) | 2);
  const size_t needed = cells_for(text.size());
  size_t vacancy = 0;
  size_t free_run = 0;
  for (size_t cell = 1; cell < kTextCells; ++cell) {
    if (cell_hashes_[cell] == hash && snapshot.text(static_cast<TextId>(cell)) == text) {
      id = static_cast<TextId>(cell);
      return true;
    }
    free_run = cell_hashes_[cell] == kFree ? free_run + 1 : 0;
    if (free_run == needed && vacancy == 0) vacancy = cell + 1 - needed;
  }
  if (vacancy == 0) return false;
  char* stored = snapshot.texts + vacancy * kTextCellBytes;
  std::memset(stored, 0, needed * kTextCellBytes);
  std::memcpy(stored, text.data(), text.size());
  std::fill_n(cell_hashes_ + vacancy, needed, kContinued);
  cell_hashes_[vacancy] = hash;
  id = static_cast<TextId>(vacancy);
  return true;
}

std::array<PeakSite, 3> StackTable::heaviest(const Snapshot& snapshot, const OpenMessage& message,
                                             std::string_view label) {
  std::ranges::fill(held_bytes_, 0);
  uint8_t domains[kMostStacks] = {};
  for (const Sample& sample : snapshot.live_samples()) {
    if (!snapshot.is_in(message, sample, label)) continue;
    if (sample.weight_bytes >= held_bytes_[sample.stack] / 2) domains[sample.stack] = sample.domain;
    held_bytes_[sample.stack] += sample.weight_bytes;
  }
  std::array<PeakSite, 3> sites{};
  for (StackId id = kFirstRealStack; id < kMostStacks; ++id) {
    if (held_bytes_[id] == 0) continue;
    for (StackId other = id + 1; other < kMostStacks; ++other) {
      if (held_bytes_[other] != 0 && share_site(snapshot.stacks[id], snapshot.stacks[other])) {
        held_bytes_[id] += std::exchange(held_bytes_[other], 0);
      }
    }
    PeakSite site{static_cast<uint32_t>(held_bytes_[id] / kKiB), id,
                  static_cast<uint8_t>(message.label), domains[id]};
    for (PeakSite& listed : sites) {
      if (site.kib > listed.kib) std::swap(site, listed);
    }
  }
  return sites;
}

void StackTable::sweep(Snapshot& snapshot) {
  Bitmap<kMostStacks> stacks_in_use;
  Bitmap<kTextCells> texts_in_use;
  for (const Sample& sample : snapshot.live_samples()) {
    stacks_in_use.set(sample.stack);
    texts_in_use.set(sample.label);
  }
  for (const Holder& holder : snapshot.walk.listed()) stacks_in_use.set(holder.stack);
  for (const PeakSite& site : snapshot.peak_sites) {
    if (site.kib == 0 || stacks_in_use.test(site.stack)) continue;
    // No sample has the stack, so all but its site can go, and leave their texts' room to others.
    Stack& stack = snapshot.stacks[site.stack];
    stack = {{stack.frames[stack.site]}, {}, std::min<uint8_t>(stack.depth, 1), 0, stack.native, 0};
    stack_hashes_[site.stack] = kSiteOnly;
    stacks_in_use.set(site.stack);
  }
  uint64_t collected_bytes = 0;
  for (const uint64_t bytes : snapshot.collected_bytes) collected_bytes += bytes;
  for (size_t id = kFirstRealStack; id < kMostStacks; ++id) {
    uint64_t& collected = snapshot.collected_bytes[id];
    if (!stacks_in_use.test(id) && collected * kMostGarbageStacks <= collected_bytes) {
      stack_hashes_[id] = kFree;
      snapshot.collected_bytes[kUnknownStack] += std::exchange(collected, 0);
      continue;
    }
    for (const Frame& frame : snapshot.stacks[id].frames) {
      texts_in_use.set(frame.file);
      texts_in_use.set(frame.function);
    }
  }
  bool keep = false;
  for (size_t cell = 1; cell < kTextCells; ++cell) {
    if (cell_hashes_[cell] != kContinued) keep = texts_in_use.test(cell);
    if (!keep) cell_hashes_[cell] = kFree;
  }
}

// Gives up a stack that holds little and has long been quiet, so that start-up's many stacks cannot
// shut out a leak that begins later. Its samples keep their site if another stack has that too.
void StackTable::evict_one(Snapshot& snapshot) {
  std::ranges::fill(held_bytes_, 0);
  uint64_t total_bytes = 0;
  uint64_t holders = 0;
  for (const Sample& sample : snapshot.live_samples()) {
    if (sample.stack < kFirstRealStack) continue;
    holders += held_bytes_[sample.stack] == 0 ? 1 : 0;
    held_bytes_[sample.stack] += sample.weight_bytes;
    total_bytes += sample.weight_bytes;
  }
  StackId victim = kUnknownStack;
  for (StackId id = kFirstRealStack; id < kMostStacks; ++id) {
    if (held_bytes_[id] == 0 || held_bytes_[id] * holders > total_bytes) continue;
    if (victim == kUnknownStack || last_used_ns_[id] < last_used_ns_[victim]) victim = id;
  }
  if (victim == kUnknownStack) return;
  StackId heir = kUnknownStack;
  for (StackId id = kFirstRealStack; id < kMostStacks; ++id) {
    if (id != victim && held_bytes_[id] > held_bytes_[heir] &&
        share_site(snapshot.stacks[id], snapshot.stacks[victim])) {
      heir = id;
    }
  }
  for (size_t mark = 0; mark < kMarks; ++mark) {
    snapshot.stacks[heir].marked_kib[mark] += snapshot.stacks[victim].marked_kib[mark];
  }
  for (Sample& sample : std::span(snapshot.samples, snapshot.sample_count)) {
    if (sample.stack == victim) sample.stack = heir;
  }
  for (Holder& holder : snapshot.walk.holders) {
    if (holder.stack == victim) holder.stack = heir;
  }
}

}  // namespace epochalloc::records
