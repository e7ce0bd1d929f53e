#include <epochalloc/epochalloc.h>
#include <unistd.h>

#include <bit>
#include <cstdlib>
#include <cstring>

#include "alloc/abi/malloc_family.h"
#include "alloc/process/background.h"
#include "alloc/process/host.h"
#include "alloc/process/private_api.h"
#include "alloc/process/runtime.h"
#include "alloc/process/stats.h"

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

int epochalloc_get_stats(epochalloc_stats* stats) noexcept {
  if (stats == nullptr || stats->size < sizeof stats->size) return EINVAL;
  const HeapCall call(existing_heap());
  host::measure();
  if (stats->size > offsetof(epochalloc_stats, private_bytes)) measure_own_footprint();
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
