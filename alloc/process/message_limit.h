// Fails the message that passes its limit. A large block is refused if its caller checks for that.
// For other blocks, an interpreter is asked to raise an error instead.
#pragma once

#include "alloc/process/meter.h"

#pragma GCC visibility push(hidden)
namespace epochalloc::process::message_limit {

inline constexpr size_t kLeastRefusedBytes = 256 * kKiB;

// Set once any message has had a limit.
extern constinit Relaxed<bool> is_in_use;

// `limit_bytes` is as epochalloc_epoch_begin_limited takes it.
void set(records::Message& message, uint64_t limit_bytes, const ThreadHeap& thread,
         bool shares_thread);
// So that a message fails only once, and nothing fails after its end.
void withdraw_interrupt(ThreadHeap& thread);
inline bool has_failed(const records::Message& message) {
  return message.large_grace_bytes.get() != 0;
}

bool refuses_large(ThreadHeap& thread, Domain domain, size_t more_bytes, const void* caller);
// Before a block of `size` is made, or a block of `old_bytes` grows to that.
inline bool refuses(ThreadHeap& thread, Domain domain, size_t size, size_t old_bytes,
                    const void* caller) {
  return size >= kLeastRefusedBytes && is_in_use.get() && size > old_bytes &&
         refuses_large(thread, domain, size - old_bytes, caller);
}

// After growth, by the thread that works for `message`, which may be null.
void check_small_growth(ThreadHeap& thread, records::Message* message);

// torch tries malloc when its hook has no block, and that has to fail too. This says whether the
// calling thread's last tensor was refused, for a hook whose malloc is not epochalloc's.
inline bool take_refusal_of_tensor() {
  ThreadHeap* thread = existing_heap();
  return thread != nullptr && std::exchange(thread->metering.refused_tensor_bytes, 0) != 0;
}

}  // namespace epochalloc::process::message_limit
#pragma GCC visibility pop
