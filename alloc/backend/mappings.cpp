#include "alloc/backend/mappings.h"

#include <cstring>
#include <new>

namespace epochalloc {
namespace {

// The most that exists twice during a copy, and that is unmapped between looks at the clock.
constexpr size_t kMappingStepBytes = 8 * kMiB;

}  // namespace

template <class Move>
Address Mappings::cover(Move move) {
  const Address leaf = map_.take_spare_leaf(os_);
  if (leaf == 0) return 0;
  const Address start = move();
  map_.cover_with(leaf, start, os_);
  return start;
}

Address Mappings::create_from(Extent run, size_t bytes, bool& run_is_clean) {
  os_.end_huge_pages(run);
  const bool is_whole_pages = (run.start | run.bytes) % os_.page_bytes() == 0;
  const Address start = cover([&] {
    const Address moved = is_whole_pages ? move_from(run, bytes) : 0;
    run_is_clean = is_whole_pages;
    return moved != 0 ? moved : copy_from(run, bytes, run_is_clean);
  });
  if (start != 0) used_pages_.add_shared(bytes / kPageBytes);
  return start;
}

// Kernels before 5.7 refuse, as does any where the run spans mappings that it cannot merge.
Address Mappings::move_from(Extent run, size_t bytes) {
  const Extent moved{os_.move_out(run), run.bytes};
  if (moved.start == 0) return 0;
  if (const Address grown = os_.remap(moved, bytes)) return grown;
  std::memcpy(pointer_to(run.start), pointer_to(moved.start), run.bytes);
  os_.unmap(moved);
  return 0;
}

Address Mappings::copy_from(Extent run, size_t bytes, bool& run_is_clean) {
  const Address start = os_.map(bytes);
  if (start == 0) return 0;
  for (size_t done = 0; done < run.bytes;) {
    const Address from = run.start + done;
    const Extent step{from, std::min(round_up(from + 1, kMappingStepBytes), run.end()) - from};
    std::memcpy(pointer_to(start + done), pointer_to(step.start), step.bytes);
    const Address first = round_up(step.start, os_.page_bytes());
    const Address end = round_down(step.end(), os_.page_bytes());
    if (first < end && !os_.release({first, end - first})) run_is_clean = false;
    done += step.bytes;
  }
  return start;
}

Address Mappings::grow(Extent block, size_t bytes) {
  const Address start = cover([&] {
    if (const Address moved = os_.remap(block, bytes)) return moved;
    // Advice or a lock on a part of the block splits its mapping, and the kernel then refuses.
    bool unused = false;
    const Address copy = copy_from(block, bytes, unused);
    if (copy != 0) os_.unmap(block);
    return copy;
  });
  if (start == 0) return 0;
  if (start != block.start) map_.set_vacated(block.start);
  used_pages_.add_shared((bytes - block.bytes) / kPageBytes);
  return start;
}

void Mappings::free(Extent extent) {
  used_pages_.add_shared(0 - extent.bytes / kPageBytes);
  freed_pages_.add_shared(extent.bytes / kPageBytes);
  auto* freed = new (pointer_to(extent.start)) Freed{freed_.load(), extent.bytes};
  while (!freed_.compare_exchange_weak(freed->next, freed)) {
  }
}

// Only the thread that is releasing takes from the list, and it takes off one step at a time, so a
// child that is forked meanwhile loses no more than that.
size_t Mappings::release(uint64_t deadline_ns) {
  size_t released_bytes = 0;
  while (freed_pages() != 0 && os_.now_ns() < deadline_ns && releaser_.begin(os_, deadline_ns)) {
    const Extent step = take_step();
    if (step.bytes != 0) os_.unmap(step);
    freed_pages_.add_shared(0 - step.bytes / kPageBytes);
    releaser_.end();
    if (step.bytes == 0) break;
    released_bytes += step.bytes;
  }
  return released_bytes / kPageBytes;
}

Extent Mappings::take_step() {
  Freed* freed = freed_.load();
  while (freed != nullptr && freed->bytes <= kMappingStepBytes &&
         !freed_.compare_exchange_weak(freed, freed->next)) {
  }
  if (freed == nullptr) return {};
  Extent step{address_of(freed), freed->bytes};
  if (step.bytes > kMappingStepBytes) {
    freed->bytes -= kMappingStepBytes;
    step = {step.end() - kMappingStepBytes, kMappingStepBytes};
  } else if (!map_.tag(step.start).empty()) {
    map_.set_vacated(step.start);
    map_.set_tag(step.start, {});
  }
  return step;
}

void Mappings::orphan_release() {
  if (!releaser_.take_from_lost_thread()) return;
  size_t bytes = 0;
  for (const Freed* freed = freed_.load(); freed != nullptr; freed = freed->next)
    bytes += freed->bytes;
  freed_pages_.set(bytes / kPageBytes);
}

}  // namespace epochalloc
