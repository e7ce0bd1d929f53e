#include "alloc/heap/quarantine.h"

#include "alloc/base/pages.h"
#include "alloc/base/report.h"

namespace epochalloc {
namespace {

// Read as a pointer, this pattern is an invalid address, so a use after free faults.
constexpr char kPattern = '\xdf';

struct [[gnu::may_alias]] Head {
  uint64_t pattern;
  uint64_t mark;
};
static_assert(sizeof(Head) <= kGranuleBytes);

// It depends on the address, so that data copied from a freed block does not match.
uint64_t mark_for(const void* block) { return address_of(block) ^ 0xdfdf'5a17'c3e9'6b2d; }

}  // namespace

bool Quarantine::is_marked_free(const void* block) {
  return static_cast<const Head*>(block)->mark == mark_for(block);
}

void Quarantine::clear_mark(void* block) { static_cast<Head*>(block)->mark = 0; }

void* Quarantine::admit(void* block, size_t bytes) {
  std::memset(block, kPattern, bytes);
  static_cast<Head*>(block)->mark = mark_for(block);
  size_t ring = 0;
  size_t first_slot = 0;
  while (bytes > kRings[ring].largest_bytes) first_slot += kRings[ring++].slots;
  return slots_[first_slot + admitted_[ring].add_shared(1) % kRings[ring].slots].exchange(block);
}

void Quarantine::verify(const void* block, size_t bytes) {
  const auto* start = static_cast<const char*>(block);
  if (!is_filled(start, sizeof(Head::pattern), kPattern) || !is_marked_free(block) ||
      !is_filled(start + sizeof(Head), bytes - sizeof(Head), kPattern)) {
    stop_on_misuse("write after free to the block", block);
  }
}

}  // namespace epochalloc
