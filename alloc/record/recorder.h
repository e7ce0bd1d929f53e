// Reads the ledger into a snapshot's history, and publishes the snapshot. It has no thread: those
// that allocate, and the background thread while there is one, lend it a bounded share of their
// time. Scanning mappings and writing files have no bound, so they are chores for the latter.
#pragma once

#include <epochalloc/epochalloc.h>

#include "alloc/heap/heap.h"
#include "alloc/record/copy_watch.h"
#include "alloc/record/mapping_watch.h"
#include "alloc/record/publisher.h"
#include "alloc/record/snapshot_file.h"
#include "alloc/record/tooth_watch.h"
#include "alloc/sampling/sampler.h"

namespace epochalloc::records {

// What is being recorded.
struct Subject {
  Heap& heap;
  Os& os;
  Sampler& sampler;
  const Settings& settings;
  epochalloc_stats (*stats)();
  void (*measure_footprint)();  // for `stats`; it is a chore
  int (*serves_malloc)();
  uint8_t (*lost_hooks)(bool serves_malloc, const epochalloc_stats& stats);
  uint64_t (*describe_messages)(Snapshot& snapshot);  // the open ones; returns the activity
  bool has_background;                                // a thread that can be asked to do the chores
};

enum class Occasion : uint8_t {
  kWorking,        // the program is allocating
  kImporting,      // so is it here, but that says nothing about its work
  kSwing,          // the heap's size has jumped; what follows may be a kill or a long sleep
  kIdle,           // a tick of the background thread
  kFallingAsleep,  // its last
  kAsked,          // diagnose()
};

// All zeros when new.
class Recorder {
 public:
  bool is_due(uint64_t now_ns) const { return now_ns >= next_reading_ns_.get(); }
  // False for a small program, which is then spared the reading of files.
  bool has_subject(Heap& heap) const;
  bool has_new_peak(Heap& heap) const;
  // Most of the heap has been freed, with no background thread to notice.
  bool has_shrunk(Heap& heap) const;
  // Whether there is news that did not wake the heap: small messages, or pages that a forked child
  // has copied by reading objects. `activity` is a number that changes with each message.
  bool is_out_of_date(const Settings& settings, uint64_t activity);
  void ask_for_chores() { has_chores_.set(true); }
  bool has_chores() const { return has_chores_.get(); }

  // For a thread that allocates, it does nothing if another is at it.
  void try_record(const Subject& subject, Occasion occasion);
  // For a program that marks no epochs, as often as it likes.
  void follow_teeth(Sampler& sampler, int64_t live_bytes, uint64_t now_ns);
  // Takes a reading and copies the result.
  void record_into(const Subject& subject, Snapshot& copy);
  bool is_published() const { return shared_.exists(); }
  // For the thread that starts the background thread, as a forked child may before any reading.
  void prepare_for_background(Heap& heap);
  bool take_question();

  uint64_t age_ns(uint64_t now_ns) const {
    return started_ns_.get() != 0 ? minus_or_zero(now_ns, started_ns_.get()) : 0;
  }
  size_t metadata_bytes(const Sampler& sampler) const;

  // The child has its parent's blocks, and so keeps the samples, but begins its own history.
  void restart_in_child(Sampler& sampler, uint64_t epochs_ended, pid_t parent_pid, uint64_t now_ns);
  // A garbage collector's runs are being watched, and have just faulted in this much.
  void blame_collector(uint64_t fault_bytes) {
    collector_bytes_.add(fault_bytes);
    has_watched_collector_.set(true);
  }
  // Async-signal-safe.
  void finish(const Settings& settings, Os& os);

 private:
  void record(const Subject& subject, Occasion occasion);
  Point read(const Subject& subject, Occasion occasion);
  void mark(const Subject& subject, const Point& point);
  void restart_scans_with_work(const Point& point);
  void scan(const Subject& subject, Occasion occasion);
  bool scan_copies(const Subject& subject, const Point& point, Occasion occasion);
  bool should_publish(const Point& point, Occasion occasion) const;
  void count_things(const Subject& subject);
  void describe(const Subject& subject);
  void publish(const Subject& subject, const Point& point, Occasion occasion);
  bool wants_file(const Settings& settings, const Point& point) const;
  void write_file(const Settings& settings, const Slot& slot);
  bool put_off(const Subject& subject, Occasion occasion);

  // It comes before the sampler's, and guards all that follows. The relaxed fields are also read
  // without it, to decide whether to take it.
  Lock lock_;
  Relaxed<uint64_t> next_reading_ns_;
  Relaxed<uint64_t> next_tooth_ns_;
  Relaxed<uint64_t> started_ns_;
  Relaxed<size_t> peak_used_pages_;
  Relaxed<size_t> published_used_pages_;
  Relaxed<bool> has_chores_;
  Relaxed<uint64_t> collector_bytes_;
  Relaxed<bool> has_watched_collector_;
  std::atomic<bool> finished_{false};  // set without the lock, as the process exits
  std::atomic<bool> writing_{false};

  struct Life {
    uint64_t first_epochs = 0;
    int64_t first_kernel_bytes = 0;
    uint64_t work_ns = 0;
    uint64_t last_work_ns = 0;
    Point marked = {};
    Point published = {};
    uint64_t next_publication_ns = 0;
    uint64_t next_scan_ns = 0;
    uint64_t next_count_ns = 0;
    uint64_t scanned_progress = 0;
    int64_t scanned_outside_bytes = 0;  // lowered as the estimate falls
    int64_t peak_outside_bytes = 0;
    int64_t due_outside_bytes = 0;  // when the first scan fell due
    int stage = 0;                  // 1 once it has worked, and 2 once it has ended an epoch
    bool owes_scan = false;
    uint64_t serial = 0;
    ToothWatch teeth;
    uint64_t described_activity = 0;
    bool has_tried_file = false;
    bool has_settled = false;
  } life_;
  SharedSlots shared_;
  SnapshotFile file_;
  MappingWatch mappings_;
  CopyWatch copies_;
  char status_[2048] = {};  // kept off small thread stacks
};

}  // namespace epochalloc::records
