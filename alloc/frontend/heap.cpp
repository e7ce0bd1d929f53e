#include "alloc/frontend/heap.h"

#include <cstring>

#include "alloc/base/report.h"

namespace epochalloc {
namespace {

constexpr int64_t kReportStepBytes = 128 * kKiB;

}  // namespace

void Heap::configure(const Settings& settings) {
  scavenger_.configure(settings);
  checking_.set(settings.check);
}

BlockInfo Heap::describe_or_stop(const void* block) const {
  const std::optional<BlockInfo> info = describe(block);
  if (!info) stop_on_misuse("double free, or free of a misaligned or interior pointer,", block);
  return *info;
}

BlockInfo Heap::describe_live(const void* block) const {
  const BlockInfo info = describe_or_stop(block);
  bool is_free = checking() && Quarantine::is_marked_free(block);
  if (info.kind == Tag::Kind::kBump) {
    const Address owner = BumpPage::of(address_of(block))->owner.load(std::memory_order_acquire);
    is_free |=
        owner != Span::kNoOwner &&
        peek(pointer_to<ThreadHeap>(owner)->spare_blocks[info.usable_bytes / kGranuleBytes]) ==
            address_of(block);
  }
  if (is_free) stop_on_misuse("double free", block);
  return info;
}

void Heap::count(ThreadHeap* thread, Domain domain, size_t from_bytes, size_t to_bytes) {
  auto change = static_cast<int64_t>(to_bytes - from_bytes);
  if (thread == nullptr) {
    heapless_live_bytes_[index_of(domain)].add_shared(change);
  } else {
    thread->live_bytes[index_of(domain)] += change;
    change = thread->unreported_live_bytes();
    if (change > -kReportStepBytes && change < kReportStepBytes) return;
    thread->reported_live_bytes += change;
  }
  peak_live_bytes_.raise_to(reported_live_bytes_.add_shared(change));
}

void* Heap::try_refill(ThreadHeap& thread, Domain domain, size_t size) {
  const bool is_small = size <= kLargestSlabBlock;
  if (size >= RunCache::kLongestRunPages * kPageBytes) return nullptr;
  int64_t& until_sample = is_small ? thread.bytes_until_sample : thread.sampling.bytes_left[1];
  if (until_sample < static_cast<int64_t>(size)) return nullptr;
  void* block = nullptr;
  size_t bytes = round_up(size, kPageBytes);
  if (thread.enter().is_open()) {
    if (is_small) {
      block = SmallBlocks::allocate_owned(thread, bin_for(domain, size));
      bytes = class_of_bin(bin_for(domain, size)).bytes;
    } else if (const size_t pages = pages_for(size); thread.runs.has(pages)) {
      block = pointer_to(thread.runs.pop(pages_.map(), pages));
      pages_.map().set_tag(address_of(block), Tag::run(domain, pages));
      thread.refills.add(1);
    }
  }
  thread.leave();
  if (block == nullptr) return nullptr;
  until_sample -= static_cast<int64_t>(size);
  thread.live_bytes[index_of(domain)] += static_cast<int64_t>(bytes);
  return block;
}

bool Heap::try_cache_run(ThreadHeap& thread, Tag tag, void* block) {
  const size_t pages = tag.run_pages();
  if (!tag.is_unsampled(Tag::Kind::kRun) || address_of(block) % kPageBytes != 0 ||
      pages > RunCache::kLongestRunPages) {
    return false;
  }
  const bool fits =
      thread.enter().is_open() && thread.runs.pages() + pages <= scavenger_.run_cache_pages();
  if (fits) {
    thread.runs.push(pages_.map(), address_of(block), pages);
    thread.holds_pages.set(true);
    thread.live_bytes[index_of(tag.run_domain())] -= static_cast<int64_t>(pages * kPageBytes);
  }
  thread.leave();
  return fits;
}

void* Heap::allocate(ThreadHeap& thread, BlockRequest request) {
  if (request.size > kMaxBlockBytes || request.alignment > kMaxBlockBytes) return nullptr;
  // Slabs start on a page, and the class of a multiple of a power of two is itself such a multiple.
  // A bump page would not keep to that.
  size_t size = round_up(std::max<size_t>(request.size, 1), request.alignment);
  const bool may_bump = request.domain == Domain::kPython && size <= kLargestBumpBlock;
  if (may_bump && request.alignment > kGranuleBytes) size = kKiB;
  void* block = nullptr;
  if (size <= kLargestSlabBlock && request.alignment <= kPageBytes) {
    const size_t bin = bin_for(request.domain, size);
    block = allocate_small(thread, bin);
    if (block != nullptr && request.zeroed) std::memset(block, 0, class_of_bin(bin).bytes);
  } else {
    block = allocate_run(thread, request.domain,
                         {.pages = std::max<size_t>(pages_for(request.size), 1),
                          .touch = request.zeroed ? Touch::kLazy : touch_of(request.domain),
                          .alignment_pages = pages_for(request.alignment)});
  }
  if (block != nullptr && checking()) Quarantine::clear_mark(block);
  return block;
}

// Pages are fetched from outside the thread's heap, because fetching them may call the kernel.
void* Heap::allocate_small(ThreadHeap& thread, size_t bin) {
  Extent fetched;
  // A slab and its record take two fetches. With memory exhausted, each could undo the other.
  constexpr int kMostFetches = 6;
  for (int fetches = 0;; ++fetches) {
    SmallBlocks::Refill refill{};
    {
      const HeapVisit visit(threads_, thread);
      if (fetched.bytes != 0)
        thread.runs.push(pages_.map(), fetched.start, fetched.bytes / kPageBytes);
      thread.holds_pages.set(true);
      refill = blocks_.allocate(thread, bin);
    }
    if (refill.block != nullptr) {
      count(&thread, domain_of_bin(bin), 0, class_of_bin(bin).bytes);
      return refill.block;
    }
    if (fetches == kMostFetches) return nullptr;
    fetched = {take_for_cache(thread, {.pages = refill.missing_pages}).start,
               refill.missing_pages * kPageBytes};
    if (fetched.start == 0) return nullptr;
  }
}

void Heap::deallocate(ThreadHeap* thread, void* block) {
  const BlockInfo info = describe_live(block);
  if (checking()) [[unlikely]] {
    hold_back(thread, block, info);
  } else {
    give_back(thread, block, info);
  }
  scavenger_.after_free();
}

void Heap::give_back(ThreadHeap* thread, void* block, BlockInfo info) {
  count(thread, info.domain, info.usable_bytes, 0);
  if (!info.is_small()) {
    free_run(thread, {address_of(block), info.usable_bytes}, info.kind);
  } else if (thread != nullptr) {
    const HeapVisit visit(threads_, *thread);
    blocks_.free(*thread, block);
  } else {
    threads_.postbox().inbox.push(block);
  }
}

void* Heap::reallocate(ThreadHeap& thread, void* block, size_t size) {
  const BlockInfo info = describe_live(block);
  if (size > kMaxBlockBytes) return nullptr;
  if (info.is_small() && fits_snugly(size, info.usable_bytes)) return block;
  void* moved = nullptr;
  if (!info.is_small() && size > kLargestSlabBlock) {
    if (void* resized = resize_run(thread, block, info, pages_for(size), moved)) return resized;
  }
  if (moved == nullptr) moved = allocate(thread, {info.domain, size});
  if (moved == nullptr) return size <= info.usable_bytes ? block : nullptr;
  std::memcpy(moved, block, std::min(size, info.usable_bytes));
  deallocate(&thread, block);
  return moved;
}

// The forking thread's spans are handed over first, so that the child does not go on filling them.
void Heap::lock_for_fork(ThreadHeap* own, bool alone) {
  scavenger_.flush_own(own);
  if (alone) return;
  threads_.lock_for_fork(own);
  spans_.lock().lock();
  for (PagePool& pool : pages_.pools()) pool.lock_for_fork();
}

void Heap::unlock_after_fork(ThreadHeap* own, bool in_child, bool alone) {
  if (!alone) {
    for (PagePool& pool : pages_.pools()) pool.unlock_after_fork();
    spans_.lock().unlock();
    threads_.unlock_after_fork(in_child);
  }
  if (!in_child) return;
  // Another library's handler may have allocated since, and no span may be owned at this point.
  scavenger_.flush_own(own);
  spans_.forget_inherited();
}

void Heap::forget_lost_threads() {
  for (PagePool& pool : pages_.pools()) pool.orphan_release();
  pages_.mappings().orphan_release();
  scavenger_.stop_deferring();
  scavenger_.retention().after_fork_in_child();
}

}  // namespace epochalloc
