#include "tests/alloc/support/fake_os.h"

#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <utility>

namespace epochalloc::test {
namespace {

// All of a reservation; but QEMU's mincore refuses pages that are not committed, which come last.
Extent countable_part(Extent reserved) {
  const auto page_bytes = static_cast<size_t>(getpagesize());
  size_t bytes = 0;
  for (size_t step = std::bit_ceil(reserved.bytes); step >= page_bytes; step /= 2) {
    if (bytes + step > reserved.bytes) continue;
    unsigned char page[2] = {};  // QEMU reads it as a string
    void* last = pointer_to(reserved.start + bytes + step - page_bytes);
    if (mincore(last, page_bytes, page) == 0) bytes += step;
  }
  return {reserved.start, bytes};
}

}  // namespace

size_t resident_bytes_in(Extent extent) {
  const auto page_bytes = static_cast<size_t>(getpagesize());
  std::vector<unsigned char> pages(round_up(extent.bytes, page_bytes) / page_bytes);
  EXPECT_EQ(mincore(pointer_to(extent.start), extent.bytes, pages.data()), 0);
  return page_bytes * std::ranges::count_if(pages, [](unsigned char page) { return page & 1; });
}

FakeOs::~FakeOs() {
  for (const auto& [start, bytes] : reserved_) Os::unmap({start, bytes});
  for (const auto& [start, bytes] : mapped_) Os::unmap({start, bytes});
}

bool FakeOs::admit(Call call) {
  ++call_count_;
  return call == Call::kOther || !fails || !fails(call);
}

// A real kernel refuses such a start, and rounds such a length up over a neighbour's bytes.
void FakeOs::expect_whole_pages(Extent extent) const {
  EXPECT_EQ(extent.start % page_bytes_, 0U);
  EXPECT_EQ(extent.bytes % page_bytes_, 0U);
}

std::vector<Extent> FakeOs::take_releases() {
  const std::lock_guard guard(mutex_);
  return std::exchange(releases_, {});
}

size_t FakeOs::reserved_bytes() const {
  const std::lock_guard guard(mutex_);
  size_t total = 0;
  for (const auto& [start, bytes] : reserved_) total += bytes;
  return total;
}

size_t FakeOs::resident_bytes() const {
  const std::lock_guard guard(mutex_);
  size_t total = 0;
  for (const auto& [start, bytes] : reserved_)
    total += resident_bytes_in(countable_part({start, bytes}));
  return total;
}

// It really sleeps, since other threads may have to get on meanwhile.
void FakeOs::sleep_ns(uint64_t duration_ns) {
  admit(Call::kOther);
  Os::sleep_ns(duration_ns);
  advance(duration_ns);
}

Address FakeOs::reserve(size_t bytes) {
  const Address start = admit(Call::kReserve) ? Os::reserve(bytes) : 0;
  const std::lock_guard guard(mutex_);
  if (start != 0) reserved_[start] = bytes;
  return start;
}

bool FakeOs::commit(Extent extent) {
  expect_whole_pages(extent);
  return admit(Call::kCommit) && Os::commit(extent);
}

Address FakeOs::map(size_t bytes) {
  const Address start = admit(Call::kMap) ? Os::map(bytes) : 0;
  const std::lock_guard guard(mutex_);
  if (start != 0) mapped_[start] = bytes;
  return start;
}

void FakeOs::unmap(Extent extent) {
  admit(Call::kOther);
  const std::lock_guard guard(mutex_);
  auto& mappings = reserved_.contains(extent.start) ? reserved_ : mapped_;
  EXPECT_EQ(mappings[extent.start], extent.bytes) << "not one whole mapping";
  mappings.erase(extent.start);
  Os::unmap(extent);
}

bool FakeOs::release(Extent extent) {
  expect_whole_pages(extent);
  if (!admit(Call::kRelease)) {
    // As over a locked page, it fails partway.
    Os::release({extent.start, round_down(extent.bytes / 2, page_bytes_)});
    return false;
  }
  EXPECT_TRUE(Os::release(extent));
  {
    const std::lock_guard guard(mutex_);
    auto within = reserved_.upper_bound(extent.start);
    if (within == reserved_.begin()) return true;
    --within;
    if (extent.start >= within->first + within->second) return true;
    releases_.push_back(extent);
  }
  if (after_release) after_release(extent);
  return true;
}

void FakeOs::populate(Extent extent) {
  EXPECT_EQ(extent.start % page_bytes_, 0U);
  if (admit(Call::kPopulate)) Os::populate(extent);
}

void FakeOs::advise_huge(Extent extent, bool /*wanted*/) {
  expect_whole_pages(extent);
  admit(Call::kOther);
}

void FakeOs::split_huge(Address /*page*/) { admit(Call::kOther); }

bool FakeOs::barrier_all_threads() { return admit(Call::kBarrier) && Os::barrier_all_threads(); }

}  // namespace epochalloc::test
