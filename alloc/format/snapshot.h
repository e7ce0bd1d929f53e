// What a process knows about its own memory, in the form that it publishes. Every structure here is
// stored as it is, so any change to one needs a new kSnapshotVersion: see docs/formats.md.
#pragma once

#include <cstring>
#include <span>
#include <string_view>
#include <type_traits>

#include "alloc/base/hash.h"
#include "alloc/base/layout.h"

namespace epochalloc::records {

inline constexpr uint32_t kSnapshotVersion = 3;

// A terminated string in Snapshot::texts, by its first cell. 0 is the empty string.
using TextId = uint16_t;
inline constexpr size_t kTextCellBytes = 32;
inline constexpr size_t kTextCells = 768;

struct Frame {
  TextId file;        // a Python source file, or a native module
  TextId function;    // empty in a native frame, which a reader symbolises
  uint32_t position;  // a line, or an offset into the module

  bool is_native() const { return function == 0; }
};

inline constexpr size_t kMostFrames = 12;
inline constexpr size_t kMarks = 4;

// Innermost frame first. A Python stack may begin with the native frames that called malloc.
struct Stack {
  Frame frames[kMostFrames];
  uint32_t marked_kib[kMarks];  // what it held at each of Snapshot::mark_ns
  uint8_t depth;
  uint8_t site;    // the first frame that is not a general-purpose library's
  uint8_t native;  // it has no Python frame
  uint8_t unused;
};

using StackId = uint16_t;
inline constexpr size_t kMostStacks = 384;
inline constexpr StackId kUnknownStack = 0;  // no frames were found, or there was no room for them
inline constexpr StackId kImportStack = 1;   // Python was importing a module
inline constexpr StackId kFirstRealStack = 2;

// A live block, which stands for `weight_bytes` of blocks like it.
struct Sample {
  uint64_t weight_bytes;
  uint64_t born_ns;
  uint32_t born_epoch;  // epochs ended until then, modulo 2^32
  uint32_t size;        // saturated
  StackId stack;
  TextId label;
  uint8_t domain;
  uint8_t resized;         // made by realloc, so its contents are older than it is
  uint8_t copied_eighths;  // of an inherited block, that are no longer shared
  uint8_t unused;
};
inline constexpr size_t kMostSamples = 1536;

// One reading of the ledger. When later readings are merged into it, only the lows change.
struct Point {
  uint64_t time_ns;  // CLOCK_MONOTONIC, like every time here unless it says otherwise
  uint64_t work_ns;  // since the history began, less the time spent importing
  uint64_t epochs;   // ended since the history began
  int64_t live_bytes;
  int64_t cached_bytes;
  int64_t fragmented_bytes;
  int64_t metadata_bytes;
  int64_t kernel_bytes;  // anonymous and shared resident memory, as the kernel counts it
  int64_t low_live_bytes;
  int64_t low_cached_bytes;
  int64_t low_fragmented_bytes;
  int64_t low_outside_bytes;  // negative while the heap has pages that were never touched
};
inline constexpr size_t kMostPoints = 112;

// The mappings of one kind that are not the heap's. The addresses are those of the largest.
struct Mapping {
  Address start;
  Address end;
  int64_t resident_bytes;
  int64_t growth_bytes;
  char name[48];
};
inline constexpr size_t kMostMappings = 24;
inline constexpr std::string_view kThreadStacks = "thread stacks";

// What a forked child has copied of the heap that it inherited. All zeros in any other process.
struct Copying {
  uint64_t forked_ns;
  uint64_t inherited_bytes;  // that are still live
  uint64_t copied_bytes;
  uint64_t until_ns;  // when that last rose
  uint64_t until_epochs;
  uint64_t collector_bytes;  // faulted in during full runs of a garbage collector
  uint64_t has_watched_collector;
};

// Hooks that preloading should have given the process.
inline constexpr uint8_t kLostMalloc = 1;
inline constexpr uint8_t kLostObjects = 2;

// What keeps a part of the samples alive.
struct Holder {
  uint64_t live_bytes;
  uint64_t growth_bytes;
  StackId stack;   // that allocated the most telling of them
  char path[430];  // terminated
};
inline constexpr size_t kMostHolders = 8;
inline constexpr std::string_view kHeldByNativeCode = "held by native code";  // as a path

struct HolderDetail {
  uint64_t inherited_bytes;  // the part of its live bytes that a parent allocated before the fork
  uint64_t objects;          // how many of `type` it has
  char type[48];
  char owner[192];  // if native code holds the memory, the path to that library's live objects
};

enum class WalkOutcome : uint32_t { kWhole, kOutOfTime, kOutOfMemory };
// kTurnedOff and kNoThread stop only those who ask from outside.
enum class WalkObstacle : uint32_t {
  kNoInterpreter,
  kNone,
  kFreeThreaded,
  kUnknownBuild,
  kTurnedOff,
  kNoThread,
  kNoLibrary,
};

// The latest search for holders.
struct Walk {
  uint64_t time_ns;
  uint64_t pause_ns;
  uint64_t objects;
  WalkOutcome outcome;
  uint32_t holder_count;
  Holder holders[kMostHolders];  // the likeliest first

  // Version 2 ends here.
  HolderDetail details[kMostHolders];
  uint64_t tasks;  // of asyncio

  std::span<const Holder> listed() const { return {holders, holder_count}; }
};

// Libraries that map their own memory, as bits of Snapshot::pools.
inline constexpr uint64_t kArrowPool = 1;
inline constexpr uint64_t kPolarsPool = 2;
inline constexpr uint64_t kDuckDbPool = 4;

// Things that often grow along with memory.
struct Counts {
  uint32_t threads;
  uint32_t thread_stacks;
  uint32_t descriptors;
  uint32_t unused;
};

// The latest climbs of live memory that were alike, each of which ended in a sudden fall.
struct Teeth {
  uint64_t count;
  uint64_t bytes;
  uint64_t climb_ns;
  uint64_t fell_ns;
};

// The messages of one label. The first row is for messages that have no label.
struct LabelRow {
  char text[64];
  uint64_t messages;
  uint32_t marked_messages[kMarks];  // at each of Snapshot::mark_ns, modulo 2^32
  uint64_t approximate_messages;
  uint64_t failed_messages;  // that passed their limit
  uint64_t total_peak_bytes;
  uint64_t max_peak_bytes;
  uint64_t limit_bytes;  // of the latest message
};
inline constexpr size_t kMostLabels = 256;

// So many of a label's messages had their peak in this bucket of histogram.h.
struct Bucket {
  uint64_t messages : 46;
  uint64_t index : 10;
  uint64_t label : 8;
};
inline constexpr size_t kMostBuckets = 2048;

// A site that held a part of the peak of a label's worst message. It is unused if `kib` is 0.
struct PeakSite {
  uint32_t kib;
  StackId stack;
  uint8_t label;
  uint8_t domain;
};
inline constexpr size_t kMostPeakSites = 64;

// A large message that has ended. It is unused if `peak_bytes` is 0.
struct Spike {
  uint64_t time_ns;
  uint64_t peak_bytes : 56;
  uint64_t label : 8;
};
inline constexpr size_t kMostSpikes = 32;

struct OpenMessage {
  int64_t growth_bytes;
  uint64_t since_ns;  // its samples were born after this
  uint32_t label;
  uint32_t overlaps;  // others are open too, so only the samples with its label are its own
};
inline constexpr uint64_t kMostOpenMessages = 4;

inline constexpr size_t kStatsWords = 40;

struct Snapshot {
  uint64_t pid;          // in its own namespace
  uint64_t start_ticks;  // as in /proc/PID/stat
  uint64_t unix_ns;      // CLOCK_REALTIME at the last point
  char program[16];
  uint64_t stats[kStatsWords];  // an epochalloc_stats, which begins with its size
  uint64_t epochs_ended;        // what Sample::born_epoch is counted in
  uint64_t mark_ns[kMarks];
  uint8_t serves_malloc;
  uint8_t keeps_cache;  // a setting keeps the cache from being released
  uint8_t has_ucx;
  uint8_t lost_hooks;
  uint32_t point_count;
  uint32_t mapping_count;
  uint32_t sample_count;
  Point points[kMostPoints];
  Mapping mappings[kMostMappings];
  Sample samples[kMostSamples];
  Stack stacks[kMostStacks];
  char texts[kTextCells * kTextCellBytes];

  // Version 1 ends here. An older version reads as if the fields that it lacks were zero.
  uint64_t collected_bytes[kMostStacks];  // of each stack's samples, that were cyclic garbage
  Copying copying;
  uint64_t pools;            // the libraries with pools of their own that are loaded
  char settled_program[16];  // `program` as it was when work began
  uint32_t walk_count;
  WalkObstacle walk_obstacle;
  Walk walk;
  uint64_t parent_pid;
  Teeth teeth;
  Counts counts;
  Counts marked_counts[kMarks];
  uint64_t open_message_count;
  OpenMessage open_messages[kMostOpenMessages];  // the largest first
  Spike spikes[kMostSpikes];
  PeakSite peak_sites[kMostPeakSites];
  LabelRow labels[kMostLabels];
  uint32_t bucket_count;
  uint32_t bucket_shift;  // if they would not fit otherwise, 2^shift buckets are merged into one
  Bucket buckets[kMostBuckets];

  std::span<const Point> history() const { return {points, point_count}; }
  std::span<const Sample> live_samples() const { return {samples, sample_count}; }
  std::span<const Mapping> outside_mappings() const { return {mappings, mapping_count}; }
  bool is_in(const OpenMessage& message, const Sample& sample, std::string_view label) const {
    return sample.born_ns > message.since_ns &&
           (message.overlaps == 0 || text(sample.label) == label);
  }
  const char* text(TextId id) const { return texts + id * kTextCellBytes; }
};
static_assert(std::has_unique_object_representations_v<Snapshot>, "padding would leak stale bytes");

// A published file is two of these. They are written in turn, so one is whole at any moment, even
// the one at which the writer is killed.
struct Slot {
  static constexpr std::string_view kMagic = "epochalloc-snap\n";

  char magic[16];
  uint64_t version;
  uint64_t checksum;  // of `serial` and `snapshot`
  uint64_t serial;
  Snapshot snapshot;

  // Fills in everything but the snapshot.
  void seal(uint64_t new_serial) {
    std::memcpy(magic, kMagic.data(), sizeof magic);
    version = kSnapshotVersion;
    serial = new_serial;
    checksum = hash_bytes(&snapshot, sizeof snapshot, serial);
  }
};
inline constexpr size_t kPublishedBytes = 2 * sizeof(Slot);

}  // namespace epochalloc::records
