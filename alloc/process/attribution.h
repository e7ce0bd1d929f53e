// Which epoch an allocation belongs to: the running task's if it has one, or else the thread's.
#pragma once

#include "alloc/heap/thread_heap.h"
#include "alloc/process/context_api.h"

#pragma GCC visibility push(hidden)
namespace epochalloc::process {

struct Attribution {
  LabelId label;
  uint32_t key;  // tells the epoch's samples from those of others
};

// The newest open mark in the calling thread's context, or 0: see context_api.h. It runs inside
// malloc, on any thread, so it may not allocate, lock or fault.
using MarkReader = uint64_t (*)();
// The second reader gives the context's address, which tells one task from another.
void set_mark_reader(MarkReader reader, MarkReader of_context);
uint64_t read_mark();
uint64_t read_context();

// For a sample that the thread is taking. The reader may not run inside the dynamic loader.
Attribution attribute_sample(ThreadHeap& thread, bool may_read_marks);
LabelId open_label(const ThreadHeap* thread);

// After an epoch of this thread, or a mark, has taken a new label.
void relabel_samples(OpenEpochs::Handle epoch);
void relabel_samples(uint64_t mark);

}  // namespace epochalloc::process
#pragma GCC visibility pop
