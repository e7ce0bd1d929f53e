// The epochs that one thread has begun and nobody has ended.
#pragma once

#include "alloc/base/layout.h"
#include "alloc/base/relaxed.h"

namespace epochalloc {

using LabelId = uint8_t;

// A set, not a stack: under asyncio epochs overlap, and any thread may end one.
class OpenEpochs {
 public:
  using Slot = Relaxed<uint64_t>;  // a serial number above a label; 0 when empty

  struct Handle {
    Slot* slot;
    uint64_t entry;
  };

  // For the owning thread. When every slot is in use, one epoch loses its label to the new one.
  Handle begin(LabelId label) {
    const uint64_t entry = ++serial_ << 8 | label;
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
  static void end(Handle handle) {
    if (handle.slot->get() == handle.entry) handle.slot->set(0);
  }

  // Returns the handle that the epoch has from now on.
  static Handle rename(Handle handle, LabelId label) {
    const uint64_t entry = (handle.entry & ~uint64_t{0xff}) | label;
    if (handle.slot->get() == handle.entry) handle.slot->set(entry);
    return {handle.slot, entry};
  }

  bool any() const { return newest() != 0; }
  // The label of the newest open epoch that has one.
  LabelId label() const { return static_cast<LabelId>(newest(0xff)); }
  // The serial number of that epoch, or else of the newest; 0 if none is open.
  uint64_t serial() const { return serial_of(newest(label() != 0 ? 0xff : UINT64_MAX)); }
  static uint64_t serial_of(uint64_t entry) { return entry >> 8; }

  void clear() {
    for (Slot& slot : slots_) slot.set(0);
  }

 private:
  static constexpr size_t kSlots = 16;

  uint64_t newest(uint64_t required_bits = UINT64_MAX) const {
    uint64_t entry = 0;
    for (const Slot& slot : slots_) {
      const uint64_t seen = slot.get();
      if ((seen & required_bits) != 0 && seen > entry) entry = seen;
    }
    return entry;
  }

  Slot slots_[kSlots];
  uint64_t serial_ = 0;
};

}  // namespace epochalloc
