// The C interface's epochs.
#include <epochalloc/epochalloc.h>

#include <bit>

#include "alloc/api/background.h"
#include "alloc/api/host.h"
#include "alloc/api/labels.h"
#include "alloc/api/observer.h"
#include "alloc/api/private_api.h"
#include "alloc/api/runtime.h"

using namespace epochalloc;
using namespace epochalloc::process;

epochalloc_label epochalloc_label_of(const char* text, size_t length) noexcept {
  return text != nullptr ? labels.intern({text, length}) : 0;
}

const char* epochalloc_label_text(epochalloc_label label) noexcept {
  return label <= Labels::kOverflow ? labels.text(static_cast<LabelId>(label)) : "";
}

epochalloc_epoch epochalloc_epoch_begin(epochalloc_label label) noexcept {
  const OwnHeap own;
  if (own.get() == nullptr) return {};
  const auto id = static_cast<LabelId>(std::min<epochalloc_label>(label, Labels::kOverflow));
  return std::bit_cast<epochalloc_epoch>(own.get()->epochs.begin(id));
}

void epochalloc_epoch_end(epochalloc_epoch* epoch) noexcept {
  if (epoch == nullptr || epoch->opaque[0] == 0) return;
  OpenEpochs::end(std::bit_cast<OpenEpochs::Handle>(std::exchange(*epoch, {})));
  const OwnHeap own;
  if (own.get() != nullptr) {
    own.get()->epochs_ended.add(1);
    profile::count_epoch(*own.get());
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
  observe_rename(renamed);
}

epochalloc_label epochalloc_private_open_label() noexcept {
  const ThreadHeap* thread = existing_heap();
  return thread == nullptr ? 0 : thread->epochs.label();
}
