// The epochs that one thread has begun and nobody has ended.
#pragma once

#include <algorithm>

#include "alloc/base/layout.h"
#include "alloc/base/relaxed.h"

namespace epochalloc {

using LabelId = uint8_t;

// A set, not a stack: under asyncio epochs overlap, and any thread may end one.
class OpenEpochs {
 public:
  // A serial number above a message's index, these flags and a label; 0 when empty. Only the owning
  // thread stores a new entry. Any other changes a slot by compare-and-swap, and so cannot undo
  // that store.
  using Slot = Relaxed<uint64_t>;
  // Its label is also in a mark, which goes with a task. Where there is a mark, that decides.
  static constexpr uint64_t kHasMark = 0x100;
  // Other tasks take turns on the thread, so the label applies only where the mark is.
  static constexpr uint64_t kSharesThread = 0x200;
  static constexpr int kMessageBits = 12;

  struct Handle {
    Slot* slot;
    uint64_t entry;
  };

  // For the owning thread. When every slot is in use, one epoch loses its label to the new one.
  Handle begin(LabelId label, uint64_t flags = 0, uint64_t message = 0) {
    const uint64_t entry = (++serial_ << kMessageBits | message) << 10 | flags | label;
    Slot* chosen = &slots_[serial_ % kSlots];
    for (Slot& slot : slots_) {
      if (slot.get() != 0) continue;
      chosen = &slot;
      break;
    }
    chosen->set(entry);
    return {chosen, entry};
  }

  // Slots are never unmapped, so a handle stays safe after its thread has gone.
  static void end(Handle handle) { handle.slot->replace(handle.entry, 0); }

  // Returns the handle that the epoch has from now on.
  static Handle rename(Handle handle, LabelId label) {
    const uint64_t entry = (handle.entry & ~uint64_t{0xff}) | label;
    handle.slot->replace(handle.entry, entry);
    return {handle.slot, entry};
  }

  uint64_t newest(uint64_t required_bits = UINT64_MAX, uint64_t excluded_bits = 0) const {
    uint64_t entry = 0;
    for (const Slot& slot : slots_) {
      const uint64_t seen = slot.get();
      if ((seen & required_bits) != 0 && (seen & excluded_bits) == 0 && seen > entry) entry = seen;
    }
    return entry;
  }
  bool any() const { return newest() != 0; }
  // Whether tasks take turns on the thread, given that `nested` of its epochs are the caller's.
  bool has_others(ptrdiff_t nested) const {
    return newest(kSharesThread) != 0 || std::ranges::count_if(slots_, &Slot::get) > nested;
  }
  // The entry of the newest open epoch that has a label, or 0.
  uint64_t newest_labelled() const { return newest(0xff); }
  // Of those that label the whole thread, the newest with a label, or else the newest; or 0.
  uint64_t of_thread() const {
    const uint64_t labelled = newest(0xff, kSharesThread);
    return labelled != 0 ? labelled : newest(UINT64_MAX, kSharesThread);
  }
  static uint64_t serial_of(uint64_t entry) { return entry >> 10 >> kMessageBits; }
  static size_t message_of(uint64_t entry) { return (entry >> 10) % (1 << kMessageBits); }

  void clear() {
    for (Slot& slot : slots_) slot.set(0);
  }

 private:
  static constexpr size_t kSlots = 16;

  Slot slots_[kSlots];
  uint64_t serial_ = 0;
};

}  // namespace epochalloc
