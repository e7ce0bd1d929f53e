#include <epochalloc/epochalloc.h>
#include <unistd.h>

#include <bit>
#include <cstdlib>
#include <cstring>

#include "alloc/api/host.h"
#include "alloc/api/idle_thread.h"
#include "alloc/api/labels.h"
#include "alloc/api/malloc_family.h"
#include "alloc/api/observer.h"
#include "alloc/api/private_api.h"
#include "alloc/api/runtime.h"
#include "alloc/os/files.h"

using namespace epochalloc;
using namespace epochalloc::process;

static_assert(EPOCHALLOC_DOMAIN_MALLOC == index_of(Domain::kMalloc) &&
              EPOCHALLOC_DOMAIN_PYTHON == index_of(Domain::kPython) &&
              EPOCHALLOC_DOMAIN_TORCH == index_of(Domain::kTorch));

const char* epochalloc_version() noexcept { return EPOCHALLOC_VERSION; }

int epochalloc_enabled() noexcept { return enabled() ? 1 : 0; }

int epochalloc_serves_malloc() noexcept {
  void* volatile block = std::malloc(1);
  const bool ours = owns(block);
  std::free(block);
  return ours ? 1 : 0;
}

int epochalloc_check_settings(char* text, size_t capacity) noexcept {
  struct Faults {
    char* text;
    size_t room;  // less the terminator
    int count;
  } faults{text, text != nullptr ? minus_or_zero(capacity, 1) : 0, 0};
  read_settings(
      environ,
      [](TextParts fault, void* context) {
        Faults& found = *static_cast<Faults*>(context);
        const size_t length = format_line(fault, found.text, found.room);
        found = {found.text + length, found.room - length, found.count + 1};
      },
      &faults);
  if (text != nullptr && capacity > 0) text[faults.text - text] = '\0';
  return faults.count;
}

void* epochalloc_malloc(size_t size) noexcept { return c_malloc(size); }
void* epochalloc_calloc(size_t count, size_t size) noexcept { return c_calloc(count, size); }
void* epochalloc_realloc(void* block, size_t size) noexcept { return c_realloc(block, size); }
void epochalloc_free(void* block) noexcept { c_free(block); }
size_t epochalloc_usable_size(void* block) noexcept { return usable_size(block); }

void* epochalloc_allocate(epochalloc_domain domain, size_t size, size_t alignment) noexcept {
  if (static_cast<unsigned>(domain) >= kDomainCount || !std::has_single_bit(alignment)) {
    errno = EINVAL;
    return nullptr;
  }
  return allocate_aligned(static_cast<Domain>(domain), size, alignment);
}

epochalloc_domain epochalloc_domain_of(const void* block) noexcept {
  const std::optional<BlockInfo> info = heap.describe(block);
  return info ? static_cast<epochalloc_domain>(info->domain) : EPOCHALLOC_DOMAIN_FOREIGN;
}

epochalloc_label epochalloc_label_of(const char* text, size_t length) noexcept {
  return text != nullptr ? labels.intern({text, length}) : 0;
}

const char* epochalloc_label_text(epochalloc_label label) noexcept {
  return label <= Labels::kOverflow ? labels.text(static_cast<LabelId>(label)) : "";
}

epochalloc_epoch epochalloc_epoch_begin(epochalloc_label label) noexcept {
  const OwnCache own;
  if (own.get() == nullptr) return {};
  const auto id = static_cast<LabelId>(std::min<epochalloc_label>(label, Labels::kOverflow));
  return std::bit_cast<epochalloc_epoch>(own.get()->epochs.begin(id));
}

void epochalloc_epoch_end(epochalloc_epoch* epoch) noexcept {
  if (epoch == nullptr || epoch->opaque[0] == 0) return;
  OpenEpochs::end(std::bit_cast<OpenEpochs::Handle>(std::exchange(*epoch, {})));
  const OwnCache own;
  if (own.get() != nullptr) {
    own.get()->epochs_ended.add(1);
    profile::count_epoch(*own.get());
  }
  heap.reclaimer().end_epoch(own.get());
  if (host::follows_epochs.get()) host::after_epoch();
  if (heap.reclaimer().wants_waking()) start_idle_thread(nullptr);
}

void epochalloc_private_epoch_rename(epochalloc_epoch* epoch, epochalloc_label label) noexcept {
  if (epoch->opaque[0] == 0) return;
  const auto handle = std::bit_cast<OpenEpochs::Handle>(*epoch);
  const OpenEpochs::Handle renamed = OpenEpochs::rename(handle, static_cast<LabelId>(label));
  *epoch = std::bit_cast<epochalloc_epoch>(renamed);
  observe_rename(renamed);
}

epochalloc_label epochalloc_private_open_label() noexcept {
  const ThreadCache* cache = existing_cache();
  return cache == nullptr ? 0 : cache->epochs.label();
}

size_t epochalloc_purge() noexcept {
  heap.verify_freed_blocks();
  const size_t released = heap.reclaimer().purge(existing_cache());
  return released + host::purge();
}

epochalloc_stats epochalloc::process::own_stats() {
  const Ledger ledger = heap.ledger();
  const size_t observer_bytes = observer_metadata_bytes();
  epochalloc_stats all{};
  all.size = sizeof all;
  all.live_bytes = ledger.live_bytes;
  all.cached_bytes = ledger.cached_bytes;
  all.fragmented_bytes = ledger.fragmented_bytes;
  all.metadata_bytes = ledger.metadata_bytes + observer_bytes;
  all.resident_bytes = ledger.resident_bytes + observer_bytes;
  all.outside_bytes = minus_or_zero(anonymous_resident_bytes(), ledger.resident_bytes);
  std::ranges::copy(ledger.domain_live_bytes, all.domain_live_bytes);
  all.peak_live_bytes = ledger.peak_live_bytes;
  all.peak_resident_bytes = ledger.peak_resident_bytes + observer_bytes;
  all.budget_bytes = heap.reclaimer().budget_bytes();
  all.epochs_ended = ledger.epochs_ended;
  for (const PagePool& pool : heap.pages().pools()) {
    all.purge_calls += pool.released().calls.get();
    all.purged_bytes += pool.released().bytes.get();
    all.purge_nanoseconds += pool.released().nanoseconds.get();
  }
  all.longest_pause_nanoseconds = heap.reclaimer().longest_pause_ns();
  host::describe(all);
  return all;
}

int epochalloc_get_stats(epochalloc_stats* stats) noexcept {
  if (stats == nullptr || stats->size < sizeof stats->size) return EINVAL;
  host::measure();
  epochalloc_stats all = own_stats();
  all.size = std::min(all.size, stats->size);
  std::memcpy(stats, &all, all.size);
  return 0;
}

void epochalloc_private_allow_threads(int allowed) noexcept {
  if (allowed != 0) {
    allow_idle_thread(false);
  } else {
    forbid_idle_thread();
  }
}
