#include "alloc/heap/heap.h"

#include "alloc/base/pages.h"
#include "alloc/base/report.h"

namespace epochalloc {
namespace {

constexpr int64_t kReportStepBytes = 128 * kKiB;

}  // namespace

void Heap::configure(const Settings& settings) {
  scavenger_.configure(settings);
  for (PagePool& pool : pages_.pools()) pool.fills().allow_huge_pages(settings.huge_pages);
  pages_.mappings().fills().allow_huge_pages(settings.huge_pages);
  checking_.set(settings.check);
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

void* Heap::try_refill(ThreadHeap& thread, Domain domain, size_t size, size_t alignment) {
  const bool is_small = size <= kLargestSlabBlock && alignment <= kPageBytes;
  if (size >= RunCache::kLongestRunPages * kPageBytes) return nullptr;
  int64_t& until_sample =
      size <= kLargestSlabBlock ? thread.bytes_until_sample : thread.sampling.bytes_left[1];
  if (until_sample < static_cast<int64_t>(size)) return nullptr;
  void* block = nullptr;
  size_t bytes = round_up(size, kPageBytes);
  if (thread.enter().is_open()) {
    if (is_small) {
      block = SmallBlocks::allocate_owned(thread, bin_for(domain, size));
      bytes = class_of_bin(bin_for(domain, size)).bytes;
    } else if (const size_t pages = pages_for(size); thread.runs.has(pages, alignment)) {
      block = pointer_to(thread.runs.pop(pages_.map(), pages));
      pages_.map().set_tag(address_of(block), Tag::run(domain, pages));
    }
  }
  thread.leave();
  if (block == nullptr) return nullptr;
  until_sample -= static_cast<int64_t>(size);
  thread.live_bytes[index_of(domain)] += static_cast<int64_t>(bytes);
  return block;
}

bool Heap::try_pass_on(ThreadHeap& thread, Tag tag, void* block) {
  if (tag.is_unsampled(Tag::Kind::kSlab)) {
    const std::optional<BlockInfo> info = epochalloc::describe(tag, address_of(block));
    const Address owner = Slab::of(tag)->owner.load(std::memory_order_acquire);
    if (!info || owner == Slab::kNoOwner || owner == address_of(&thread)) return false;
    const bool is_open = thread.enter().is_open();
    if (is_open) {
      thread.outbox.add(pointer_to<ThreadHeap>(owner)->inbox, block, info->usable_bytes);
      thread.holds_pages.set(true);
      count(&thread, info->domain, info->usable_bytes, 0);
    }
    thread.leave();
    return is_open;
  }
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
  // Rounding the size up aligns the block: slabs start on a page, and the size class of a multiple
  // of a power of two is itself such a multiple.
  const size_t size = round_up(std::max<size_t>(request.size, 1), request.alignment);
  void* block = nullptr;
  if (size <= kLargestSlabBlock && request.alignment <= kPageBytes) {
    const size_t bin = bin_for(request.domain, size);
    block = allocate_small(thread, bin);
    if (block != nullptr && request.zeroed) std::memset(block, 0, class_of_bin(bin).bytes);
  } else {
    block = allocate_pages(thread, request);
  }
  if (block != nullptr && checking()) Quarantine::clear_mark(block);
  return block;
}

// Pages are fetched outside the HeapVisit, since a thread must not be busy during a system call.
void* Heap::allocate_small(ThreadHeap& thread, size_t bin) {
  Grant fetched;
  // A new slab may need a fetch for its pages and one for its record. When memory is exhausted,
  // each fetch can flush what the other got, so the retries are bounded.
  constexpr int kMostFetches = 6;
  for (int fetches = 0;; ++fetches) {
    SmallBlocks::Refill refill{};
    {
      const HeapVisit visit(threads_, thread);
      if (fetched.start != 0) thread.runs.push(pages_.map(), fetched.start, fetched.pages);
      thread.holds_pages.set(true);
      refill = blocks_.allocate(thread, bin);
    }
    if (refill.block != nullptr) {
      count(&thread, domain_of_bin(bin), 0, class_of_bin(bin).bytes);
      return refill.block;
    }
    if (fetches == kMostFetches) return nullptr;
    fetched = take_for_cache(thread, refill.missing);
    if (fetched.start == 0) fetched = take_from_any_pool(thread, refill.missing);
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
    free_pages(thread, {address_of(block), info.usable_bytes}, info.kind);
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
  if (!info.is_small() && size > kLargestSlabBlock) {
    if (void* resized = resize_pages(thread, block, info, size)) return resized;
  }
  const bool outgrows_pages = !info.is_small() && size > info.usable_bytes;
  if (outgrows_pages && info.kind == Tag::Kind::kRun && info.usable_bytes > kChunkBytes &&
      !checking()) {
    return move_long_run(thread, block, info, size);
  }
  void* moved =
      outgrows_pages ? allocate_roomily(thread, info, size) : allocate(thread, {info.domain, size});
  if (moved == nullptr) return size <= info.usable_bytes ? block : nullptr;
  copy_sparsely(moved, block, std::min(size, info.usable_bytes));
  deallocate(&thread, block);
  return moved;
}

// The forking thread gives up its slabs first, since filling them in the child would copy pages. A
// pool lock's holder never blocks, so even a signal handler can wait for the locks that it lacks.
void Heap::lock_for_fork(ThreadHeap* own, Fork fork) {
  if (fork != Fork::kInterrupting) scavenger_.flush_own(own);
  if (fork == Fork::kAlone) return;
  interrupted_lock_ = nullptr;
  for (PoolLock* lock : pool_locks()) {
    if (lock->is_held_by_caller()) interrupted_lock_ = lock;
  }
  threads_.lock_for_fork(own, interrupted_lock_ != nullptr);
  for (PoolLock* lock : pool_locks()) {
    if (lock != interrupted_lock_) lock->lock();
  }
}

void Heap::unlock_after_fork(ThreadHeap* own, Fork fork, bool in_child) {
  if (in_child) {
    for (PagePool& pool : pages_.pools()) pool.after_fork_in_child();
    pages_.mappings().fills().after_fork_in_child();
  }
  if (fork != Fork::kAlone) {
    for (PoolLock* lock : pool_locks()) {
      if (lock != interrupted_lock_) lock->unlock();
    }
    in_child ? threads_.unlock_in_child(own, fork == Fork::kInterrupting)
             : threads_.unlock_in_parent();
  }
  if (!in_child || fork == Fork::kInterrupting) return;
  // Another library's fork handler may have allocated, and forget_inherited() needs no slab owned.
  scavenger_.flush_own(own);
  slabs_.forget_inherited();
}

}  // namespace epochalloc
