// Blocks that are whole pages: runs in the pools, and those with a mapping of their own.
#include <cstring>

#include "alloc/frontend/heap.h"

namespace epochalloc {
namespace {

// Copying a page costs about this fraction of faulting one in.
constexpr size_t kCopiesPerFault = 12;
// Below this, a copy is brief, and the pages that it leaves behind are soon of use.
constexpr size_t kFewestPagesToRemap = pages_for(32 * kMiB);
// A cache that misses keeps no more than this: its runs are better joined with their neighbours.
constexpr size_t kMostPagesKeptOnMiss = pages_for(256 * kKiB);

void zero(Os& os, const Grant& grant) {
  // Releasing a range that has clean pages in it zeroes it without making those resident.
  const bool aligned = (grant.stale.start | grant.stale.bytes) % os.page_bytes() == 0;
  if (grant.stale_has_clean && aligned) {
    os.end_huge_pages(grant.stale);
    if (os.release(grant.stale)) return;
  }
  std::memset(pointer_to(grant.stale.start), 0, grant.stale.bytes);
}

}  // namespace

Grant Heap::take_pages(ThreadHeap& thread, PageRequest request) {
  Grant grant = pages_.take(request);
  if (grant.start == 0 && !request.cached_only) {
    // Under a limit, what is cached or reserved elsewhere may be just what is missing.
    empty_quarantine();
    scavenger_.make_room(&thread);
    grant = pages_.take(request);
  }
  // Pages that the background thread has faulted in are growth too, though they are not clean.
  if (grant.has_clean || pages_.pool(kSmallPool).pages_ahead() != 0) scavenger_.after_growth();
  return grant;
}

// After a miss in the run cache. It returns one run, and puts any others that it gets in the cache.
Grant Heap::take_for_cache(ThreadHeap& thread, PageRequest request) {
  {
    const HeapVisit visit(threads_, thread);
    if (thread.runs.pages() > kMostPagesKeptOnMiss) {
      PageReturns returns(pages_);
      thread.runs.flush(pages_.map(), returns);
    }
    if (request.pages <= RunCache::kLongestRunPages && request.alignment_pages == 1) {
      request.most_runs = thread.runs.note_miss(request.pages, scavenger_.run_cache_pages() / 2);
    }
  }
  const Grant grant = take_pages(thread, request);
  if (grant.start == 0 || grant.runs == 1) return grant;
  const HeapVisit visit(threads_, thread);
  thread.holds_pages.set(true);
  for (size_t run = grant.runs - 1; run > 0; --run) {
    thread.runs.push(pages_.map(), grant.start + run * request.pages * kPageBytes, request.pages);
  }
  return grant;
}

void* Heap::allocate_run(ThreadHeap& thread, Domain domain, PageRequest request) {
  Grant grant;
  if (request.pages <= RunCache::kLongestRunPages && request.alignment_pages == 1) {
    const HeapVisit visit(threads_, thread);
    if (thread.runs.has(request.pages)) grant.start = thread.runs.pop(pages_.map(), request.pages);
    grant.stale = {grant.start, request.pages * kPageBytes};
    thread.refills.add(1);
  }
  if (grant.start == 0) {
    grant = request.touch == Touch::kLazy ? take_pages(thread, request)
                                          : take_for_cache(thread, request);
  }
  if (grant.start == 0) return nullptr;
  pages_.map().set_tag(grant.start, Tag::run(domain, request.pages));
  count(&thread, domain, 0, request.pages * kPageBytes);
  if (request.touch == Touch::kLazy) zero(os_, grant);
  return pointer_to(grant.start);
}

void Heap::free_run(ThreadHeap* thread, Extent run, Tag::Kind kind) {
  const size_t pages = run.bytes / kPageBytes;
  if (kind == Tag::Kind::kMapping) {
    pages_.map().set_tag(run.start, Tag::free_run());
    return pages_.mappings().free(run);
  }
  if (thread == nullptr ||
      pages > std::min(RunCache::kLongestRunPages, scavenger_.run_cache_pages())) {
    pages_.map().set_tag(run.start, {});
    return pages_.give(run);
  }
  const HeapVisit visit(threads_, *thread);
  if (thread->runs.pages() + pages > scavenger_.run_cache_pages()) {
    PageReturns returns(pages_);
    thread->runs.flush(pages_.map(), returns);
    ++thread->overflows;
  }
  thread->runs.push(pages_.map(), run.start, pages);
  thread->holds_pages.set(true);
}

// Null if the block is better copied: to `target`, if this has set it, or wherever a new one goes.
void* Heap::resize_run(ThreadHeap& thread, void* block, BlockInfo info, size_t pages,
                       void*& target) {
  const Address start = address_of(block);
  const size_t old_pages = info.usable_bytes / kPageBytes;
  const bool is_mapping = info.kind == Tag::Kind::kMapping;
  // A block stays in its pool until it is well over the line between them.
  if (is_mapping || pages_.pool_at(start) == kLargePool ? 2 * pages < PageHeap::kLargePages
                                                        : pages > 2 * PageHeap::kLargePages) {
    return nullptr;
  }
  if (pages <= old_pages) {
    shrink_run(&thread, block, info, pages);
    scavenger_.after_free();
    return block;
  }
  if (is_mapping) return remap(thread, block, info, pages);

  Region& region = *pages_.map().region(start);
  PagePool& pool = pages_.pool(pages_.pool_at(start));
  const Address end = start + info.usable_bytes;
  const PageRequest more{.pages = pages - old_pages, .touch = touch_of(info.domain)};
  const std::optional<size_t> clean = pool.clean_pages_after(region, end, more.pages);
  const bool may_remap = old_pages >= kFewestPagesToRemap && !checking();
  if (clean ? *clean * kCopiesPerFault > old_pages : may_remap) {
    target = allocate_run(thread, info.domain, {.pages = pages, .cached_only = true});
    if (target != nullptr) return nullptr;
  }
  const Grant grant = clean ? pool.extend(region, end, more) : Grant{};
  if (grant.start == 0) return may_remap ? remap(thread, block, info, pages) : nullptr;
  if (grant.has_clean) scavenger_.after_growth();
  pages_.map().set_tag(start, Tag::run(info.domain, pages));
  count(&thread, info.domain, info.usable_bytes, pages * kPageBytes);
  return block;
}

void* Heap::remap(ThreadHeap& thread, void* block, BlockInfo info, size_t pages) {
  const Extent old{address_of(block), info.usable_bytes};
  const size_t bytes = round_up(pages * kPageBytes, os_.page_bytes());
  // The tag goes first: once a mapping has moved, another may take its place.
  pages_.map().set_tag(old.start, {});
  bool is_clean = false;
  const Address start = info.kind == Tag::Kind::kMapping
                            ? pages_.mappings().grow(old, bytes)
                            : pages_.mappings().create_from(old, bytes, is_clean);
  if (start == 0) {
    pages_.map().set_tag(old.start, Tag::run(info.domain, old.bytes / kPageBytes, info.kind));
    return nullptr;
  }
  if (info.kind == Tag::Kind::kRun) {
    is_clean ? pages_.pool(kLargePool).give_clean(old) : pages_.give(old);
  }
  pages_.map().set_tag(start, Tag::run(info.domain, bytes / kPageBytes, Tag::Kind::kMapping));
  count(&thread, info.domain, old.bytes, bytes);
  scavenger_.after_growth();
  return pointer_to(start);
}

void Heap::shrink_run(ThreadHeap* thread, void* block, BlockInfo info, size_t pages) {
  const bool is_mapping = info.kind == Tag::Kind::kMapping;
  const size_t bytes = round_up(pages * kPageBytes, is_mapping ? os_.page_bytes() : kPageBytes);
  if (bytes == info.usable_bytes) return;
  pages_.map().set_tag(address_of(block), Tag::run(info.domain, bytes / kPageBytes, info.kind));
  count(thread, info.domain, info.usable_bytes, bytes);
  const Extent tail{address_of(block) + bytes, info.usable_bytes - bytes};
  is_mapping ? pages_.mappings().free(tail) : pages_.give(tail);
}

}  // namespace epochalloc
