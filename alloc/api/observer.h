// Ties profile/ to the process's heap: what the slow paths, the background thread and fork call.
#pragma once

#include <epochalloc/epochalloc.h>

#include "alloc/api/attribution.h"
#include "alloc/profile/call_stack.h"
#include "alloc/profile/countdown.h"

#pragma GCC visibility push(hidden)
namespace epochalloc::process {

struct NewBlock {
  void* block;
  size_t size;
  const void* caller;
  bool resized = false;
};

void look_at_allocation(ThreadHeap& thread, NewBlock made);

// After each allocation on the slow path, from outside the thread.
inline void observe_allocation(ThreadHeap& thread, NewBlock made) {
  if (profile::count_allocation(thread, made.size)) [[unlikely]] {
    look_at_allocation(thread, made);
  }
}

// Before a block on a sampled page is freed or resized. Takes no lock unless it is a sample.
void forget_sample(const void* block);
// After a run of pages is freed.
void observe_release();
void observe_in_background(bool is_last);
// For the background thread, while it only listens.
void observe_at_rest();
// After an open epoch has taken a new label, so that its samples take it too.
void observe_rename(Attribution epoch);

void set_frame_reader(profile::FrameReader reader);
// For a preloaded interpreter: whether its objects go round the heap. It may be called in malloc.
using HookCheck = bool (*)(const epochalloc_stats& stats);
void set_hook_check(HookCheck has_lost_objects);
size_t observer_metadata_bytes();
// Takes a reading first. False if diagnosis is turned off.
bool take_snapshot(profile::Snapshot& copy);

// For holders.h. These pass to the recorder's and the sampler's functions of the same sense.
bool copy_snapshot(profile::Snapshot& copy);
void copy_samples(profile::Snapshot& copy, std::span<Address, profile::kMostSamples> blocks);
void keep_walk(const profile::Walk& walk);
void keep_walk_obstacle(profile::WalkObstacle obstacle);
bool is_published();
bool take_question();

void lock_observer_for_fork();
void unlock_observer_after_fork();
void restart_observer_in_child();

}  // namespace epochalloc::process
#pragma GCC visibility pop
