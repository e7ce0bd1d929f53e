// Blocks that are whole pages: runs in the pools, and those with a mapping of their own.
#include "alloc/base/pages.h"
#include "alloc/heap/heap.h"

namespace epochalloc {
namespace {

// On a miss, a run cache larger than this is flushed, so that its runs can merge in the pool.
constexpr size_t kMostPagesKeptOnMiss = pages_for(256 * kKiB);
// After reading this many zero bytes in a row, calloc treats the block as sparse.
constexpr size_t kBlankBytesToDiscard = 512 * kKiB;

}  // namespace

Grant Heap::take_pages(ThreadHeap& thread, size_t pool, PageRequest request) {
  const Grant grant = pages_.pool(pool).take(request);
  if (grant.has_clean) scavenger_.after_growth(&thread, request.pages);
  return grant;
}

// Handles a miss in the run cache. Returns one run, and caches any extra runs that it fetched.
Grant Heap::take_for_cache(ThreadHeap& thread, PageRequest request) {
  {
    const HeapVisit visit(threads_, thread);
    if (thread.runs.pages() > kMostPagesKeptOnMiss) thread.runs.flush(pages_);
    if (request.pages <= RunCache::kLongestRunPages &&
        request.pages % request.alignment_pages == 0) {
      request.most_runs = thread.runs.note_miss(request.pages, scavenger_.run_cache_pages() / 2);
    }
  }
  const size_t pool = request.pages >= PageHeap::kLargePages ? kLargePool : kSmallPool;
  const Grant grant = take_pages(thread, pool, request);
  if (grant.start == 0 || grant.runs == 1) return grant;
  const HeapVisit visit(threads_, thread);
  thread.holds_pages.set(true);
  for (size_t run = grant.runs - 1; run > 0; --run) {
    thread.runs.push(pages_.map(), grant.start + run * grant.pages * kPageBytes, grant.pages);
  }
  return grant;
}

// The last resort. Under an address-space limit, freeing what is cached or reserved may make room.
Grant Heap::take_from_any_pool(ThreadHeap& thread, PageRequest request) {
  empty_quarantine();
  scavenger_.make_room(&thread);
  const Grant grant = take_pages(thread, kSmallPool, request);
  return grant.start != 0 ? grant : take_pages(thread, kLargePool, request);
}

void* Heap::allocate_pages(ThreadHeap& thread, BlockRequest block) {
  PageRequest request{std::max<size_t>(pages_for(block.size), 1), pages_for(block.alignment)};
  if (block.alignment <= kMostPaddedAlignment) {
    request.pages = round_up(request.pages, request.alignment_pages);
  }
  const size_t bytes = request.pages * kPageBytes;
  Grant grant;
  if (!pages_.mappings().suit(bytes)) grant = take_run(thread, request);
  if (grant.start == 0) {
    if (void* mapped = allocate_mapping(thread, block, bytes)) return mapped;
    scavenger_.make_room(&thread);
    if (void* mapped = allocate_mapping(thread, block, bytes)) return mapped;
    grant = take_from_any_pool(thread, request);
    if (grant.start == 0) return nullptr;
  }
  if (block.zeroed) zero(grant.stale);
  return hand_out(thread, block.domain, {grant.start, bytes}, Tag::Kind::kRun);
}

Grant Heap::take_run(ThreadHeap& thread, PageRequest request) {
  if (request.pages <= RunCache::kLongestRunPages) {
    const HeapVisit visit(threads_, thread);
    if (thread.runs.has(request.pages, request.alignment_pages * kPageBytes)) {
      const Address start = thread.runs.pop(pages_.map(), request.pages);
      return {.start = start, .pages = request.pages, .stale = {start, request.pages * kPageBytes}};
    }
  }
  return take_for_cache(thread, request);
}

void* Heap::allocate_mapping(ThreadHeap& thread, BlockRequest request, size_t bytes) {
  const Address start = pages_.mappings().create(bytes, request.alignment, request.zeroed);
  if (start == 0) return nullptr;
  scavenger_.after_growth(&thread, bytes / kPageBytes);
  return hand_out(thread, request.domain, {start, bytes}, Tag::Kind::kMapping);
}

void* Heap::hand_out(ThreadHeap& thread, Domain domain, Extent block, Tag::Kind kind) {
  pages_.map().set_tag(block.start, Tag::run(domain, block.bytes / kPageBytes, kind));
  count(&thread, domain, 0, block.bytes);
  return pointer_to(block.start);
}

// Zeroes pages for calloc. Writing to a page that was never touched would make it resident, so only
// pages that hold data are cleared. A long stretch of zeros is released rather than read.
void Heap::zero(Extent pages) {
  size_t blank_bytes = 0;
  for (Address page = pages.start; page < pages.end();) {
    const Extent next{page + kPageBytes, std::min(blank_bytes, pages.end() - page - kPageBytes)};
    const bool blank = is_blank(pointer_to<const char>(page));
    if (!blank) std::memset(pointer_to(page), 0, opaque(kPageBytes));
    const bool skips = blank && next.bytes >= kBlankBytesToDiscard &&
                       scavenger_.floor_pages() == 0 && pages_.pool(kLargePool).discard(next);
    const size_t step_bytes = kPageBytes + (skips ? next.bytes : 0);
    blank_bytes = blank ? blank_bytes + step_bytes : 0;
    page += step_bytes;
  }
}

void Heap::free_pages(ThreadHeap* thread, Extent run, Tag::Kind kind) {
  const size_t pages = run.bytes / kPageBytes;
  if (kind == Tag::Kind::kMapping) {
    // Clear the tag first: once the block is unmapped, another thread may map the same address.
    pages_.map().set_tag(run.start, {});
    return scavenger_.pause([&] { pages_.mappings().free(run); });
  }
  if (thread == nullptr ||
      pages > std::min(RunCache::kLongestRunPages, scavenger_.run_cache_pages())) {
    pages_.map().set_tag(run.start, {});
    return pages_.give(run);
  }
  const HeapVisit visit(threads_, *thread);
  if (thread->runs.pages() + pages > scavenger_.run_cache_pages()) {
    thread->runs.flush(pages_);
    ++thread->overflows;
  }
  thread->runs.push(pages_.map(), run.start, pages);
  thread->holds_pages.set(true);
}

// Null if the block has to be copied.
void* Heap::resize_pages(ThreadHeap& thread, void* block, BlockInfo info, size_t size) {
  const Extent old{address_of(block), info.usable_bytes};
  const size_t bytes = round_up(size, kPageBytes);
  if (info.kind == Tag::Kind::kMapping) return resize_in_place(&thread, block, info, bytes);
  // A run within an eighth of the new size keeps its spare room, which it may grow into.
  if (bytes <= old.bytes && size_to_grow_into(bytes, bytes) >= old.bytes) return block;
  if (bytes <= old.bytes) return resize_in_place(&thread, block, info, bytes);
  if (pages_.mappings().suit(bytes)) return nullptr;

  Region& region = *pages_.map().region(old.start);
  const size_t more_pages = (bytes - old.bytes) / kPageBytes;
  const Grant grant = pages_.pool(pages_.pool_at(old.start)).extend(region, old.end(), more_pages);
  if (grant.start == 0) return nullptr;
  if (grant.has_clean) scavenger_.after_growth(&thread, more_pages);
  count(&thread, info.domain, old.bytes, 0);
  return hand_out(thread, info.domain, {old.start, bytes}, info.kind);
}

// Shrinks a run, or resizes a mapping, which the kernel may move. Null if that fails.
void* Heap::resize_in_place(ThreadHeap* thread, void* block, BlockInfo info, size_t bytes) {
  const Extent old{address_of(block), info.usable_bytes};
  if (bytes == old.bytes) return block;
  Address start = old.start;
  // Clear the tag first: once a mapping has moved, another thread may map the old address.
  pages_.map().set_tag(old.start, {});
  if (info.kind == Tag::Kind::kRun) {
    pages_.give({old.start + bytes, old.bytes - bytes});
  } else {
    start = pages_.mappings().resize(old, bytes);
  }
  const Extent kept = start != 0 ? Extent{start, bytes} : old;
  pages_.map().set_tag(kept.start, Tag::run(info.domain, kept.bytes / kPageBytes, info.kind));
  count(thread, info.domain, old.bytes, kept.bytes);
  kept.bytes > old.bytes ? scavenger_.after_growth(thread, (bytes - old.bytes) / kPageBytes)
                         : scavenger_.after_free();
  return pointer_to(start);
}

void* Heap::allocate_roomily(ThreadHeap& thread, BlockInfo outgrown, size_t size) {
  const size_t roomy_size = size_to_grow_into(outgrown.usable_bytes, size);
  void* block = nullptr;
  if (!pages_.mappings().suit(roomy_size)) block = allocate(thread, {outgrown.domain, roomy_size});
  return block != nullptr ? block : allocate(thread, {outgrown.domain, size});
}

// Frees each chunk of the run as soon as it is copied, so that the whole block need not be resident
// twice.
void* Heap::move_long_run(ThreadHeap& thread, void* block, BlockInfo info, size_t size) {
  const Extent old{address_of(block), info.usable_bytes};
  scavenger_.begin_move(old.bytes / kPageBytes);
  auto* moved = static_cast<char*>(allocate_roomily(thread, info, size));
  if (moved == nullptr) {
    scavenger_.end_move(old.bytes / kPageBytes);
    return nullptr;
  }
  pages_.map().set_tag(old.start, {});
  count(&thread, info.domain, old.bytes, 0);
  for (Extent piece{old.start, 0}; piece.end() < old.end();) {
    const Address start = piece.end();
    piece = {start, std::min(round_up(start + 1, kChunkBytes), old.end()) - start};
    copy_sparsely(moved + (start - old.start), pointer_to(start), piece.bytes);
    pages_.give(piece);
    scavenger_.end_move(piece.bytes / kPageBytes);
  }
  scavenger_.after_free();
  return moved;
}

}  // namespace epochalloc
