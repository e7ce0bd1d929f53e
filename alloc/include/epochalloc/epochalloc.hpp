// The C++ interface of epochalloc: a header over the C one, so the library has no C++ ABI.
#pragma once

#include <epochalloc/epochalloc.h>

#include <cstddef>
#include <map>
#include <memory_resource>
#include <new>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace epochalloc {

// Text interned once, for epochs that begin too often to look it up each time.
class Label {
 public:
  Label() = default;
  explicit Label(std::string_view text) noexcept
      : id_(epochalloc_label_of(text.data(), text.size())) {}

  epochalloc_label id() const noexcept { return id_; }

 private:
  epochalloc_label id_ = 0;
};

// One message's worth of work. Ending it releases spare memory and invalidates nothing.
class Epoch {
 public:
  // Past `limit_bytes` of growth, large allocations fail. 0 applies EPOCHALLOC_MESSAGE_LIMIT.
  explicit Epoch(Label label = {}, uint64_t limit_bytes = 0) noexcept
      : handle_(epochalloc_epoch_begin_limited(label.id(), limit_bytes)) {}
  explicit Epoch(std::string_view label, uint64_t limit_bytes = 0) noexcept
      : Epoch(Label(label), limit_bytes) {}
  Epoch(Epoch&& other) noexcept : handle_(std::exchange(other.handle_, {})) {}
  Epoch& operator=(Epoch&& other) noexcept {
    if (this != &other) {
      end();
      handle_ = std::exchange(other.handle_, {});
    }
    return *this;
  }
  Epoch(const Epoch&) = delete;
  Epoch& operator=(const Epoch&) = delete;
  ~Epoch() { end(); }

  // Ends the epoch early. Later calls do nothing.
  void end() noexcept { epochalloc_epoch_end(&handle_); }

 private:
  epochalloc_epoch handle_;
};

using Stats = epochalloc_stats;

inline Stats stats() noexcept {
  Stats result{};
  result.size = sizeof result;
  epochalloc_get_stats(&result);
  return result;
}

using Diagnosis = epochalloc_diagnosis;

// Whether memory is growing, and why. `text` has it in plain words.
inline Diagnosis diagnose() {
  Diagnosis result{};
  result.size = sizeof result;
  if (epochalloc_diagnose(&result) != 0) throw std::bad_alloc();
  return result;
}

using Cost = epochalloc_cost;

// What each label's messages have cost in memory.
inline std::map<std::string, Cost> costs() {
  std::vector<Cost> listed(256);
  listed.resize(epochalloc_get_costs(listed.data(), listed.size()));
  std::map<std::string, Cost> by_label;
  for (const Cost& cost : listed) by_label.emplace(cost.label, cost);
  return by_label;
}

// Releases everything that is cached, and returns the bytes released.
inline std::size_t purge() noexcept { return epochalloc_purge(); }

// Serves std::pmr containers from the process's one heap.
class MemoryResource final : public std::pmr::memory_resource {
  void* do_allocate(std::size_t bytes, std::size_t alignment) override {
    void* block = epochalloc_allocate(EPOCHALLOC_DOMAIN_MALLOC, bytes, alignment);
    if (block == nullptr) throw std::bad_alloc();
    return block;
  }
  void do_deallocate(void* block, std::size_t /*bytes*/, std::size_t /*alignment*/) override {
    epochalloc_free(block);
  }
  bool do_is_equal(const std::pmr::memory_resource& other) const noexcept override {
    return dynamic_cast<const MemoryResource*>(&other) != nullptr;
  }
};

// A resource that outlives every static container.
inline std::pmr::memory_resource* memory_resource() noexcept {
  alignas(MemoryResource) static std::byte storage[sizeof(MemoryResource)];
  static auto* const resource = new (storage) MemoryResource;
  return resource;
}

}  // namespace epochalloc
