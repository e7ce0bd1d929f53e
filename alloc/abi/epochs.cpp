// The C interface's epochs.
#include <epochalloc/epochalloc.h>

#include <bit>

#include "alloc/process/attribution.h"
#include "alloc/process/background.h"
#include "alloc/process/context_api.h"
#include "alloc/process/host.h"
#include "alloc/process/meter.h"
#include "alloc/process/observer.h"
#include "alloc/process/private_api.h"
#include "alloc/process/runtime.h"
#include "alloc/record/labels.h"

using namespace epochalloc;
using namespace epochalloc::process;
using records::Labels;
using records::labels;

namespace {

epochalloc_epoch begin_epoch(epochalloc_label label, uint64_t flags, uint64_t limit_bytes) {
  const OwnHeap own(Need::kEpoch);
  if (own.get() == nullptr) return {};
  const auto id = static_cast<LabelId>(std::min<epochalloc_label>(label, Labels::kOverflow));
  return std::bit_cast<epochalloc_epoch>(meter::begin(*own.get(), id, flags, limit_bytes));
}

}  // namespace

epochalloc_label epochalloc_label_of(const char* text, size_t length) noexcept {
  return text != nullptr ? labels.intern({text, length}) : 0;
}

const char* epochalloc_label_text(epochalloc_label label) noexcept {
  return label <= Labels::kOverflow ? labels.text(static_cast<LabelId>(label)) : "";
}

epochalloc_epoch epochalloc_epoch_begin(epochalloc_label label) noexcept {
  return begin_epoch(label, 0, 0);
}

epochalloc_epoch epochalloc_epoch_begin_limited(epochalloc_label label,
                                                uint64_t limit_bytes) noexcept {
  return begin_epoch(label, 0, limit_bytes);
}

epochalloc_epoch epochalloc_private_epoch_begin_marked(epochalloc_label label, int shares_thread,
                                                       uint64_t limit_bytes) noexcept {
  return begin_epoch(label,
                     OpenEpochs::kHasMark | (shares_thread != 0 ? OpenEpochs::kSharesThread : 0),
                     limit_bytes);
}

void epochalloc_epoch_end(epochalloc_epoch* epoch) noexcept {
  if (epoch == nullptr || epoch->opaque[0] == 0) return;
  const auto handle = std::bit_cast<OpenEpochs::Handle>(std::exchange(*epoch, {}));
  OpenEpochs::end(handle);
  const OwnHeap own(Need::kEpoch);
  meter::end(own.get(), handle);
  if (own.get() != nullptr) {
    own.get()->epochs_ended.add(1);
    records::count_epoch(*own.get());
  }
  heap.scavenger().end_epoch(own.get());
  if (host::follows_epochs.get()) host::after_epoch();
  if (heap.scavenger().wants_waking()) background::start(nullptr);
}

void epochalloc_private_epoch_rename(epochalloc_epoch* epoch, epochalloc_label label) noexcept {
  if (epoch->opaque[0] == 0) return;
  const auto handle = std::bit_cast<OpenEpochs::Handle>(*epoch);
  const OpenEpochs::Handle renamed = OpenEpochs::rename(handle, static_cast<LabelId>(label));
  *epoch = std::bit_cast<epochalloc_epoch>(renamed);
  relabel_samples(renamed);
  meter::rename(renamed);
}

void epochalloc_private_epoch_share(const epochalloc_epoch* epoch) noexcept {
  meter::share(std::bit_cast<OpenEpochs::Handle>(*epoch));
}

int epochalloc_private_open_cost(epochalloc_private_cost* cost) noexcept {
  const OwnHeap own(Need::kAllocate);
  records::Message* message = own.get() != nullptr ? meter::running(*own.get(), nullptr) : nullptr;
  if (message == nullptr) return 0;
  *cost = {labels.text(message->label.get()), meter::peak_so_far(*own.get(), *message),
           meter::is_approximate(*message)};
  return 1;
}

uint64_t epochalloc_private_open_bytes() noexcept {
  int64_t bytes = 0;
  meter::messages.for_each([&](const records::Message& message) {
    if (message.parent.get() == 0) bytes += std::max<int64_t>(message.own_bytes.get(), 0);
  });
  return bytes;
}

int epochalloc_private_parse_limit(const char* text, uint64_t* limit_bytes) noexcept {
  static_assert(kAutoLimit == EPOCHALLOC_LIMIT_AUTO);
  const std::optional<uint64_t> bytes = parse_limit(text);
  if (bytes) *limit_bytes = *bytes != 0 ? *bytes : EPOCHALLOC_LIMIT_NONE;
  return bytes ? 1 : 0;
}

void epochalloc_private_mark_renamed(uint64_t mark) noexcept { relabel_samples(mark); }

epochalloc_label epochalloc_private_open_label() noexcept { return open_label(existing_heap()); }
