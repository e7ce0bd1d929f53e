// The walk's own memory. It is mapped apart from the heap, and counted against the walk's limits.
#pragma once

#include <sys/mman.h>

#include <algorithm>
#include <span>

#include "alloc/format/walk.h"
#include "alloc/os/clocks.h"

namespace epochalloc::holders {

using records::WalkOutcome;

inline Address mapped(void* start) { return start != MAP_FAILED ? address_of(start) : 0; }
inline Address map(size_t bytes) {
  return mapped(mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
}
inline void unmap(Extent extent) { munmap(pointer_to(extent.start), extent.bytes); }

// The walk's limits on time and memory. When one is hit, the walk reports what it has so far.
class Budget {
 public:
  Budget(uint64_t longest_ns, size_t most_bytes)
      : deadline_ns_(precise_now_ns() + longest_ns), most_bytes_(most_bytes) {}

  bool is_spent() const { return is_spent_; }
  // Which limit was hit first, or kWhole if none was.
  WalkOutcome outcome() const { return outcome_; }

  // For each small piece of work. False once the budget is spent.
  bool step() {
    if (++steps_ % kStepsPerLook == 0 && !is_spent() && precise_now_ns() > deadline_ns_) {
      spend(WalkOutcome::kOutOfTime);
    }
    return !is_spent();
  }
  bool charge(size_t bytes) {
    if (used_bytes_ + bytes > most_bytes_) return refuse();
    used_bytes_ += bytes;
    return true;
  }
  bool refuse() {
    spend(WalkOutcome::kOutOfMemory);
    return false;
  }
  // Raises the limits, so that the next stage can run even if this one was cut short.
  void extend(uint64_t more_ns, size_t more_bytes) {
    deadline_ns_ += more_ns;
    most_bytes_ += more_bytes;
    is_spent_ = false;
  }

 private:
  static constexpr uint32_t kStepsPerLook = 2048;

  void spend(WalkOutcome why) {
    is_spent_ = true;
    if (outcome_ == WalkOutcome::kWhole) outcome_ = why;
  }

  uint64_t deadline_ns_;
  size_t most_bytes_;
  size_t used_bytes_ = 0;
  uint32_t steps_ = 0;
  bool is_spent_ = false;
  WalkOutcome outcome_ = WalkOutcome::kWhole;
};

// A growable array in its own mapping. Growth may move the items.
template <class T>
class Array {
 public:
  explicit Array(Budget& budget) : budget_(budget) {}
  Array(const Array&) = delete;
  Array& operator=(const Array&) = delete;
  ~Array() {
    if (memory_.start != 0) unmap(memory_);
  }

  // False, with the budget spent, if there is no room.
  bool push(const T& item) {
    if ((size_ + 1) * sizeof(T) > charged_bytes_ && !grow()) [[unlikely]] {
      return false;
    }
    (*this)[size_++] = item;
    return true;
  }
  void truncate(size_t size) { size_ = size; }
  T pop() { return (*this)[--size_]; }

  uint32_t size() const { return static_cast<uint32_t>(size_); }
  T& operator[](size_t index) const { return pointer_to<T>(memory_.start)[index]; }
  std::span<T> items() const { return {pointer_to<T>(memory_.start), size_}; }

 private:
  static constexpr size_t kStepBytes = 64 * kKiB;

  // The mapping doubles, but only what is touched is charged.
  [[gnu::noinline]] bool grow() {
    if (!budget_.charge(kStepBytes)) return false;
    if (charged_bytes_ == memory_.bytes) {
      const size_t bytes = std::max(2 * memory_.bytes, kStepBytes);
      const Address start =
          memory_.start == 0
              ? map(bytes)
              : mapped(mremap(pointer_to(memory_.start), memory_.bytes, bytes, MREMAP_MAYMOVE));
      if (start == 0) return budget_.refuse();
      memory_ = {start, bytes};
    }
    charged_bytes_ += kStepBytes;
    return true;
  }

  Budget& budget_;
  Extent memory_;
  size_t charged_bytes_ = 0;
  size_t size_ = 0;
};

// Shadow memory: a zeroed Cell for each `kSpan` addresses, allocated on first use. Neighbouring
// objects have neighbouring cells, so it misses the CPU cache far less than a hash table would.
template <class Cell, size_t kSpan, unsigned kBits = kAddressBits>
class Shadow {
 public:
  explicit Shadow(Budget& budget) : budget_(budget), pools_(budget) {
    if (leaves_ == nullptr) budget.refuse();
  }
  Shadow(const Shadow&) = delete;
  Shadow& operator=(const Shadow&) = delete;
  ~Shadow() {
    for (const Address pool : pools_.items()) unmap({pool, kPoolBytes});
    if (leaves_ != nullptr) unmap({address_of(leaves_), kTopBytes});
  }

  Cell get(Address address) const {
    const Cell* cell = find(address);
    return cell != nullptr ? *cell : Cell{};
  }
  // Null, with the budget spent, if there is no room.
  Cell* at(Address address) {
    Cell* cell = find(address);
    return cell != nullptr ? cell : make(address);
  }
  Cell* find(Address address) const {
    if (address >> kBits != 0 || leaves_ == nullptr) return nullptr;
    Cell** leaf = leaves_[address / kLeafSpan];
    Cell* page = leaf != nullptr ? leaf[address % kLeafSpan / kPageSpan] : nullptr;
    return page != nullptr ? page + address % kPageSpan / kSpan : nullptr;
  }

 private:
  static constexpr size_t kPageSpan = kPageBytes / sizeof(Cell) * kSpan;
  static constexpr size_t kLeafPages = 4096;
  static constexpr size_t kLeafSpan = kLeafPages * kPageSpan;
  static constexpr size_t kTopBytes = (size_t{1} << kBits) / kLeafSpan * sizeof(Address);
  static constexpr size_t kPoolBytes = kMiB;
  static_assert(kLeafPages * sizeof(Address) <= kPoolBytes);

  [[gnu::noinline]] Cell* make(Address address) {
    if (address >> kBits != 0 || leaves_ == nullptr) return nullptr;
    Cell**& leaf = leaves_[address / kLeafSpan];
    if (leaf == nullptr) leaf = pointer_to<Cell*>(take(kLeafPages * sizeof(Address)));
    if (leaf == nullptr) return nullptr;
    leaf[address % kLeafSpan / kPageSpan] = pointer_to<Cell>(take(kPageBytes));
    return find(address);
  }

  Address take(size_t bytes) {
    if (!budget_.charge(bytes)) return 0;
    if (rest_.bytes < bytes) {
      const Extent pool{map(kPoolBytes), kPoolBytes};
      if (pool.start == 0 || !pools_.push(pool.start)) {
        if (pool.start != 0) unmap(pool);
        budget_.refuse();
        return 0;
      }
      rest_ = pool;
    }
    rest_.bytes -= bytes;
    return std::exchange(rest_.start, rest_.start + bytes);
  }

  Budget& budget_;
  Array<Address> pools_;
  Extent rest_;
  Cell*** leaves_ = pointer_to<Cell**>(map(kTopBytes));
};

}  // namespace epochalloc::holders
