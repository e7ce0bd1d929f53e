#include "alloc/frontend/heap.h"

#include <cstring>

#include "alloc/base/report.h"
#include "alloc/frontend/fast_path.h"

namespace epochalloc {
namespace {

// Copying a page costs about this fraction of faulting one in.
constexpr size_t kCopiesPerFault = 12;

// Python objects and tensors are filled when they are made; malloc's buffers often are not.
Touch touch_of(Domain domain) {
  return domain == Domain::kMalloc ? Touch::kUnknown : Touch::kDense;
}

// 0 if the block needs a run of pages.
size_t bin_of(BlockRequest request) {
  if (request.alignment <= kGranuleBytes && is_birth_size(request.domain, request.size)) {
    return birth_bin(granules_for(request.size));
  }
  // Slabs start on a page, and the class of a multiple of a power of two is itself such a multiple.
  const size_t size = round_up(std::max<size_t>(request.size, 1), request.alignment);
  if (size > kLargestSlabBlock || request.alignment > kPageBytes) return 0;
  return bin_for(request.domain, size);
}

}  // namespace

void Heap::configure(const Settings& settings) {
  reclaimer_.configure(settings);
  checking_.set(settings.check);
}

std::optional<BlockInfo> Heap::describe(const void* block) const {
  const Address address = address_of(block);
  const Tag tag = pages_.map().tag(address);
  if (tag.empty()) return std::nullopt;
  size_t bin = 0;
  switch (tag.kind()) {
    case Tag::Kind::kRun:
      if (address % kPageBytes != 0) return std::nullopt;
      return BlockInfo{tag.run_domain(), tag.run_pages() * kPageBytes, 0};
    case Tag::Kind::kBirth: {
      const size_t granules = BirthPage::granules_at(address);
      if (granules == 0 || granules > kMostBirthGranules) return std::nullopt;
      bin = birth_bin(granules);
      break;
    }
    case Tag::Kind::kSlab:
      bin = tag.bin();
      if (!divides(class_of_bin(bin).reciprocal, tag.offset_in_slab(address))) return std::nullopt;
      break;
  }
  return BlockInfo{block_domain_of(bin), block_bytes_of(bin), bin};
}

BlockInfo Heap::describe_or_stop(const void* block) const {
  const std::optional<BlockInfo> info = describe(block);
  if (!info) stop_on_misuse("double free, or free of a misaligned or interior pointer,", block);
  return *info;
}

BlockInfo Heap::describe_live(const void* block) const {
  const BlockInfo info = describe_or_stop(block);
  if (checking() && Quarantine::is_marked_free(block)) stop_on_misuse("double free", block);
  return info;
}

void* Heap::allocate(ThreadCache& cache, BlockRequest request) {
  if (request.size > kMaxBlockBytes || request.alignment > kMaxBlockBytes) return nullptr;
  if (const size_t bin = bin_of(request); bin != 0) {
    void* block = allocate_small(cache, bin);
    if (block == nullptr) return nullptr;
    if (request.zeroed) std::memset(block, 0, block_bytes_of(bin));
    if (checking()) Quarantine::clear_mark(block);
    return block;
  }
  return allocate_run(cache, request.domain,
                      {.pages = std::max<size_t>(pages_for(request.size), 1),
                       .touch = request.zeroed ? Touch::kLazy : touch_of(request.domain),
                       .alignment_pages = pages_for(request.alignment)});
}

// Pages are fetched from outside the cache, because fetching them may call the kernel.
void* Heap::allocate_small(ThreadCache& cache, size_t bin) {
  const size_t pages = is_birth_bin(bin) ? 1 : class_of_bin(bin).pages;
  SmallBlocks::Supply supply;
  void* block = nullptr;
  while (true) {
    {
      const CacheVisit visit(caches_, &cache);
      block = blocks_.allocate(cache, bin, supply);
    }
    if (block != nullptr) break;
    const bool for_blocks = supply.blocks == 0;
    const Address start = take_pages(cache, {.pages = for_blocks ? pages : 1}).start;
    if (start == 0) break;
    (for_blocks ? supply.blocks : supply.records) = start;
  }
  if (supply.blocks != 0) pages_.give({supply.blocks, pages * kPageBytes});
  if (supply.records != 0) pages_.give({supply.records, kPageBytes});
  return block;
}

Grant Heap::take_pages(ThreadCache& cache, PageRequest request) {
  Grant grant = pages_.take(request);
  if (grant.start == 0 && !request.warm_only) {
    // Under a limit, what is cached or reserved elsewhere may be just what is missing.
    empty_quarantine();
    reclaimer_.make_room(&cache);
    grant = pages_.take(request);
  }
  if (grant.has_cold) reclaimer_.after_growth(&cache);
  return grant;
}

void* Heap::allocate_run(ThreadCache& cache, Domain domain, PageRequest request) {
  const Grant grant = take_pages(cache, request);
  if (grant.start == 0) return nullptr;
  pages_.map().set_tag(grant.start, Tag::run(domain, request.pages));
  count_run(&cache, domain, 0, request.pages);
  if (request.touch == Touch::kLazy) zero(grant);
  if (checking()) Quarantine::clear_mark(pointer_to(grant.start));
  return pointer_to(grant.start);
}

void Heap::zero(const Grant& grant) {
  // Releasing a range that has cold pages in it zeroes it without making those resident.
  const bool aligned = (grant.stale.start | grant.stale.bytes) % os_.page_bytes() == 0;
  if (grant.stale_has_cold && aligned && os_.release(grant.stale)) return;
  std::memset(pointer_to(grant.stale.start), 0, grant.stale.bytes);
}

void Heap::count_run(ThreadCache* cache, Domain domain, size_t from_pages, size_t to_pages) {
  const CacheVisit visit(caches_, cache);
  if (to_pages > from_pages) {
    handed_out_.add(cache, domain, (to_pages - from_pages) * kPageBytes);
  } else {
    handed_out_.subtract(cache, domain, (from_pages - to_pages) * kPageBytes);
  }
}

void Heap::deallocate(ThreadCache* cache, void* block) {
  const BlockInfo info = describe_live(block);
  if (checking()) [[unlikely]] {
    hold_back(cache, block, info);
  } else {
    give_back(cache, block, info);
  }
  reclaimer_.after_free(cache);
}

void Heap::give_back(ThreadCache* cache, void* block, BlockInfo info) {
  if (info.bin != 0) {
    const CacheVisit visit(caches_, cache);
    blocks_.deallocate(cache, info.bin, block);
  } else {
    count_run(cache, info.domain, info.usable_bytes / kPageBytes, 0);
    pages_.map().set_tag(address_of(block), {});
    pages_.give({address_of(block), info.usable_bytes});
  }
}

void* Heap::reallocate(ThreadCache& cache, void* block, size_t size) {
  const BlockInfo info = describe_live(block);
  if (size > kMaxBlockBytes) return nullptr;
  if (info.bin != 0 && fits_snugly(size, info.usable_bytes)) return block;
  if (info.bin == 0 && size > kLargestSlabBlock) {
    if (void* resized = resize_run(cache, block, info, pages_for(size))) return resized;
  }
  void* moved = allocate(cache, {info.domain, size});
  if (moved == nullptr) return size <= info.usable_bytes ? block : nullptr;
  return move(cache, block, moved, std::min(size, info.usable_bytes));
}

// Null if the block is better moved to wherever a new one would go.
void* Heap::resize_run(ThreadCache& cache, void* block, BlockInfo info, size_t pages) {
  const Address start = address_of(block);
  const Address end = start + info.usable_bytes;
  const size_t old_pages = info.usable_bytes / kPageBytes;
  Region& region = *pages_.map().region(start);
  PagePool& pool = pages_.pool(region.holds_large());
  // A block stays in its pool until it is well over the line between them.
  if (region.holds_large() ? 2 * pages < PageHeap::kLargePages
                           : pages > 2 * PageHeap::kLargePages) {
    return nullptr;
  }
  if (pages == old_pages) return block;
  if (pages < old_pages) {
    shrink_run(&cache, block, info, pages);
    reclaimer_.after_free();
    return block;
  }
  const PageRequest more{.pages = pages - old_pages, .touch = touch_of(info.domain)};
  const std::optional<size_t> cold = pool.cold_pages_after(region, end, more.pages);
  if (!cold) return nullptr;
  if (*cold * kCopiesPerFault > old_pages) {
    if (void* warm = allocate_run(cache, info.domain, {.pages = pages, .warm_only = true})) {
      return move(cache, block, warm, info.usable_bytes);
    }
  }
  const Grant grant = pool.extend(region, end, more);
  if (grant.start == 0) return nullptr;
  if (grant.has_cold) reclaimer_.after_growth(&cache);
  pages_.map().set_tag(start, Tag::run(info.domain, pages));
  count_run(&cache, info.domain, old_pages, pages);
  return block;
}

void Heap::shrink_run(ThreadCache* cache, void* block, BlockInfo info, size_t pages) {
  const size_t bytes = pages * kPageBytes;
  pages_.map().set_tag(address_of(block), Tag::run(info.domain, pages));
  count_run(cache, info.domain, info.usable_bytes / kPageBytes, pages);
  pages_.give({address_of(block) + bytes, info.usable_bytes - bytes});
}

void* Heap::move(ThreadCache& cache, void* from, void* to, size_t bytes) {
  std::memcpy(to, from, bytes);
  deallocate(&cache, from);
  return to;
}

void Heap::lock_for_fork(const ThreadCache* own) {
  caches_.lock_for_fork(own);
  blocks_.lock_for_fork();
  for (PagePool& pool : pages_.pools()) pool.lock_for_fork();
}

void Heap::unlock_after_fork(bool in_child) {
  for (PagePool& pool : pages_.pools()) pool.unlock_after_fork(in_child);
  blocks_.unlock_after_fork();
  caches_.unlock_after_fork(in_child);
}

}  // namespace epochalloc
