#include <epochalloc/epochalloc.h>
#include <unistd.h>

#include <bit>
#include <cstdlib>
#include <cstring>

#include "alloc/api/background.h"
#include "alloc/api/collections.h"
#include "alloc/api/footprint_api.h"
#include "alloc/api/host.h"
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

int epochalloc_private_is_told_to_disable() noexcept {
  return read_settings(
             environ, [](TextParts, void*) {}, nullptr)
                 .disable
             ? 1
             : 0;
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
  const std::optional<BlockInfo> info = heap.describe(block, true);
  return info ? static_cast<epochalloc_domain>(info->domain) : EPOCHALLOC_DOMAIN_FOREIGN;
}

size_t epochalloc_purge() noexcept {
  const HeapCall call(existing_heap());
  heap.verify_freed_blocks();
  const size_t released = heap.scavenger().purge(existing_heap());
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
  all.budget_bytes = heap.scavenger().budget_pages() * kPageBytes;
  all.epochs_ended = ledger.epochs_ended;
  const PageHeap& pages = heap.pages();
  all.purge_calls = pages.total(&PoolCounters::release_calls);
  all.purged_bytes = pages.total(&PoolCounters::released_pages) * kPageBytes;
  all.purge_nanoseconds = pages.total(&PoolCounters::release_ns);
  all.refaulted_bytes = pages.total(&PoolCounters::refaulted_pages) * kPageBytes;
  all.refault_nanoseconds = pages.total(&PoolCounters::refault_ns);
  all.longest_pause_nanoseconds = heap.scavenger().longest_pause_ns();
  host::describe(all);
  describe_collections(all);
  footprint::describe(all);
  return all;
}

int epochalloc_get_stats(epochalloc_stats* stats) noexcept {
  if (stats == nullptr || stats->size < sizeof stats->size) return EINVAL;
  const HeapCall call(existing_heap());
  host::measure();
  if (stats->size > offsetof(epochalloc_stats, private_bytes)) footprint::measure();
  epochalloc_stats all = own_stats();
  all.size = std::min(all.size, stats->size);
  std::memcpy(stats, &all, all.size);
  return 0;
}

void epochalloc_private_address_space_limited() noexcept {
  if (!background::is_own_process() || os.address_space_limit() == SIZE_MAX) return;
  const HeapCall call(existing_heap());
  heap.scavenger().make_room(existing_heap());
}

void epochalloc_private_allow_threads(int allowed) noexcept {
  if (allowed != 0) {
    background::allow(false);
  } else {
    background::forbid();
  }
}
