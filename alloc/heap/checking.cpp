// What a heap does in place of freeing, under EPOCHALLOC_CHECK=1.
#include "alloc/heap/heap.h"

namespace epochalloc {

void Heap::hold_back(ThreadHeap* thread, void* block, BlockInfo info) {
  if (info.usable_bytes > Quarantine::kLargestBlock) {
    // Only the start of a huge block is kept, which stops reuse of its address at a bounded cost.
    resize_in_place(thread, block, info, Quarantine::kLargestBlock);
    info.usable_bytes = Quarantine::kLargestBlock;
  }
  quarantine_.held_bytes[index_of(info.domain)].add_shared(info.usable_bytes);
  if (void* older = quarantine_.admit(block, info.usable_bytes)) let_go(thread, older);
}

void Heap::let_go(ThreadHeap* thread, void* block) {
  const BlockInfo info = describe_or_stop(block);
  Quarantine::verify(block, info.usable_bytes);
  quarantine_.held_bytes[index_of(info.domain)].add_shared(0 - info.usable_bytes);
  give_back(thread, block, info);
}

void Heap::verify_freed_blocks() {
  if (!checking()) return;
  quarantine_.take_each([&](void* block, std::atomic<void*>& slot) {
    Quarantine::verify(block, describe_or_stop(block).usable_bytes);
    void* vacant = nullptr;
    if (!slot.compare_exchange_strong(vacant, block)) let_go(nullptr, block);
  });
}

void Heap::empty_quarantine() {
  if (!checking()) return;
  quarantine_.take_each([&](void* block, std::atomic<void*>& /*slot*/) { let_go(nullptr, block); });
}

}  // namespace epochalloc
