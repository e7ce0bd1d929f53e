#include "tests/alloc/support/fake_os.h"

#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

#include "alloc/base/lock.h"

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
  EXPECT_EQ(PoolLock::held_count(), 0) << "a system call under a pool's lock";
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

size_t FakeOs::huge_page_faults() {
  const std::lock_guard guard(mutex_);
  huge_pages_.catch_up();
  return huge_pages_.fault_count();
}

size_t FakeOs::resident_bytes() {
  const std::lock_guard guard(mutex_);
  huge_pages_.catch_up();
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
  if (!admit(Call::kMap)) return 0;
  const std::lock_guard guard(mutex_);
  return map_aligned(bytes);
}

Address FakeOs::map_block(size_t bytes, size_t alignment) {
  expect_whole_pages({0, bytes});
  if (!admit(Call::kMap)) return 0;
  const std::lock_guard guard(mutex_);
  return map_aligned(bytes, alignment);
}

void FakeOs::unmap(Extent extent) {
  admit(Call::kOther);
  const std::lock_guard guard(mutex_);
  if (reserved_.contains(extent.start)) {
    EXPECT_EQ(reserved_.extract(extent.start).mapped(), extent.bytes) << "not one whole region";
  } else {
    cut_from_mappings(extent);
  }
  huge_pages_.unmap(extent);
  Os::unmap(extent);
}

void FakeOs::cut_from_mappings(Extent extent) {
  const auto after = mapped_.upper_bound(extent.start);
  ASSERT_NE(after, mapped_.begin());
  const Extent whole{std::prev(after)->first, std::prev(after)->second};
  ASSERT_LE(extent.end(), whole.end()) << "not within one mapping";
  mapped_.erase(whole.start);
  if (extent.start > whole.start) mapped_[whole.start] = extent.start - whole.start;
  if (extent.end() < whole.end()) mapped_[extent.end()] = whole.end() - extent.end();
}

Address FakeOs::remap(Extent extent, size_t bytes) {
  expect_whole_pages(extent);
  if (!admit(Call::kRemap)) return 0;
  const std::lock_guard guard(mutex_);
  const Address start = map_aligned(bytes);
  if (start == 0) return 0;
  // By copying, which sanitizers and emulators can follow.
  std::memcpy(pointer_to(start), pointer_to(extent.start), extent.bytes);
  huge_pages_.unmap(extent);
  cut_from_mappings(extent);
  Os::unmap(extent);
  return start;
}

// The kernel's own choice of address need not suit the page size that this pretends to have.
Address FakeOs::map_aligned(size_t bytes, size_t alignment) {
  const Address start =
      Os::map_block(round_up(bytes, kPageBytes), std::max(alignment, page_bytes_));
  if (start == 0) return 0;
  Os::advise_huge({start, bytes}, false);
  mapped_[start] = bytes;
  return start;
}

size_t FakeOs::address_space_limit() {
  admit(Call::kOther);
  return address_space_bytes;
}

// The real one asks the kernel only once.
HugePageMode FakeOs::huge_page_mode() { return huge_pages; }

bool FakeOs::release(Extent extent) {
  expect_whole_pages(extent);
  if (!admit(Call::kRelease)) {
    // As over a locked page, it fails partway.
    Os::release({extent.start, round_down(extent.bytes / 2, page_bytes_)});
    return false;
  }
  {
    const std::lock_guard guard(mutex_);
    huge_pages_.release(extent);
    EXPECT_TRUE(Os::release(extent));
    auto within = reserved_.upper_bound(extent.start);
    if (within == reserved_.begin()) return true;
    --within;
    if (extent.start >= within->first + within->second) return true;
    releases_.push_back(extent);
    advance(extent.bytes / kPageBytes * release_page_ns);
  }
  if (after_release) after_release(extent);
  return true;
}

void FakeOs::touch(Address page) {
  advance(huge_fault_ns);
  Os::touch(page);
}

// Reading a page that is not resident would make mincore count it.
Content FakeOs::probe(Address page) {
  admit(Call::kOther);
  const Address start = round_down(page, static_cast<size_t>(getpagesize()));
  return resident_bytes_in({start, kPageBytes}) != 0 ? Os::probe(page) : Content::kUntouched;
}

void FakeOs::advise_huge(Extent extent, bool wanted) {
  expect_whole_pages(extent);
  admit(Call::kOther);
  const std::lock_guard guard(mutex_);
  huge_pages_.advise(extent, wanted);
}

void FakeOs::split_huge(Address page) {
  admit(Call::kOther);
  const std::lock_guard guard(mutex_);
  huge_pages_.split(page);
}

bool FakeOs::barrier_all_threads() { return admit(Call::kBarrier) && Os::barrier_all_threads(); }

}  // namespace epochalloc::test
