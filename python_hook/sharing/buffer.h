#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <span>
#include <utility>

namespace epochalloc::sharing {

// A growing array of plain values, for code that has neither exceptions nor a C++ runtime.
template <class T>
class Buffer {
 public:
  Buffer() = default;
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer() { std::free(items_); }

  // These two return false if memory is exhausted.
  [[nodiscard]] bool push(T item) {
    if (size_ == capacity_) {
      const size_t capacity = std::max<size_t>(2 * capacity_, 64);
      void* grown = std::realloc(items_, capacity * sizeof(T));
      if (grown == nullptr) return false;
      items_ = static_cast<T*>(grown);
      capacity_ = capacity;
    }
    items_[size_++] = item;
    return true;
  }
  [[nodiscard]] bool reset_to_zeros(size_t size) {
    std::free(std::exchange(items_, static_cast<T*>(std::calloc(size, sizeof(T)))));
    size_ = capacity_ = items_ != nullptr ? size : 0;
    return items_ != nullptr;
  }

  T pop() { return items_[--size_]; }
  size_t size() const { return size_; }
  T& operator[](size_t index) { return items_[index]; }
  std::span<T> all() { return {items_, size_}; }

 private:
  T* items_ = nullptr;
  size_t size_ = 0;
  size_t capacity_ = 0;
};

// A hash table that keeps its records in insertion order. Each record's `key` is a pointer.
template <class Record>
class Table {
 public:
  static constexpr uint32_t kFull = UINT32_MAX;

  // The position of the record with this key, which is added if need be. After kFull the table
  // is of no more use.
  uint32_t find_or_add(decltype(Record::key) key) {
    if (slots_.size() == 0 && !grow()) return kFull;
    uint32_t& slot = slot_of(key);
    if (slot != 0) return slot - 1;
    if (!records_.push({key})) return kFull;
    const uint32_t count = slot = static_cast<uint32_t>(size());
    return 2 * size() < slots_.size() || grow() ? count - 1 : kFull;
  }

  Record* find(decltype(Record::key) key) {
    const uint32_t slot = slots_.size() != 0 ? slot_of(key) : 0;
    return slot != 0 ? &records_[slot - 1] : nullptr;
  }

  size_t size() const { return records_.size(); }
  Record& operator[](size_t position) { return records_[position]; }
  std::span<Record> all() { return records_.all(); }

 private:
  uint32_t& slot_of(const void* key) {
    const uint64_t hash = reinterpret_cast<uintptr_t>(key) * 0x9e3779b97f4a7c15;
    for (size_t index = hash >> 32;; ++index) {
      uint32_t& slot = slots_[index & (slots_.size() - 1)];
      if (slot == 0 || records_[slot - 1].key == key) return slot;
    }
  }

  bool grow() {
    if (size() > UINT32_MAX / 4 || !slots_.reset_to_zeros(std::max<size_t>(4 * size(), 64))) {
      return false;
    }
    for (uint32_t position = 0; position < size(); ++position) {
      slot_of(records_[position].key) = position + 1;
    }
    return true;
  }

  Buffer<Record> records_;
  Buffer<uint32_t> slots_;  // a position plus 1, or 0
};

}  // namespace epochalloc::sharing
