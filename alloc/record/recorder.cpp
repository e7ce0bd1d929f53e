#include "alloc/record/recorder.h"

#include <charconv>

#include "alloc/base/time_share.h"
#include "alloc/base/wait.h"
#include "alloc/os/clocks.h"
#include "alloc/os/files.h"
#include "alloc/record/costs.h"
#include "alloc/sampling/history.h"

namespace epochalloc::records {
namespace {

// Each periodic job waits this many times as long as it took.
constexpr uint64_t kWaitPerCost = 1000;
constexpr uint64_t kShortestPeriodNs = 20 * kMillisecondNs;
constexpr uint64_t kPublicationPeriodNs = 250 * kMillisecondNs;
// A job that seemed slow may only have been preempted.
constexpr uint64_t kLongestWaitNs = 2 * kSecondNs;
constexpr uint64_t kLongestScanWaitNs = 60 * kSecondNs;

// A program that marks no epoch reads no file below the first size, gains no descriptor below the
// second, and publishes nothing below the third. The background thread may be the first to see that
// size, and cannot make the descriptor itself.
constexpr size_t kPagesToRecord = pages_for(2 * kMiB);
constexpr int64_t kBytesToReserve = 8 * kMiB;
constexpr int64_t kBytesToPublish = 16 * kMiB;
// Nor does a short-lived one get a file, unless it grows fast enough to be killed for it.
constexpr uint64_t kAgeForFileNs = kSecondNs;
constexpr int64_t kGrowthForFileBytes = 64 * kMiB;

constexpr uint64_t kWorkToBeginNs = 100 * kMillisecondNs;
constexpr uint64_t kWorkToSettleNs = 10 * kSecondNs;
constexpr uint64_t kEpochsBetweenPublications = 4;
constexpr size_t kLeastSwingPages = pages_for(4 * kMiB);
constexpr int64_t kOutsideStepBytes = 2 * kMiB;

uint64_t period_ns(uint64_t age_ns) {
  return std::clamp(age_ns / 64, kShortestPeriodNs, kSecondNs);
}

bool is_in_malloc(Occasion occasion) {
  return occasion == Occasion::kWorking || occasion == Occasion::kImporting ||
         occasion == Occasion::kSwing;
}

size_t used_pages(Heap& heap) { return heap.pages().used_pages(); }

std::optional<uint64_t> status_field(std::string_view status, std::string_view name) {
  const size_t digits = status.find_first_of("0123456789", status.find(name));
  if (digits == std::string_view::npos) return std::nullopt;
  uint64_t number = 0;
  std::from_chars(status.data() + digits, status.data() + status.size(), number);
  return number;
}

// 0 without /proc. statm is quicker, but counts shared memory with files.
int64_t kernel_resident_bytes(std::string_view status) {
  const std::optional<uint64_t> anonymous_kib = status_field(status, "\nRssAnon:");
  const uint64_t shared_kib = status_field(status, "\nRssShmem:").value_or(0);
  return static_cast<int64_t>(anonymous_kib ? (*anonymous_kib + shared_kib) * kKiB
                                            : anonymous_resident_bytes());
}

}  // namespace

bool Recorder::has_subject(Heap& heap) const {
  return started_ns_.get() != 0 || used_pages(heap) >= kPagesToRecord ||
         heap.threads().epochs_ended() != 0;
}

bool Recorder::has_new_peak(Heap& heap) const {
  const size_t peak_pages = peak_used_pages_.get();
  return used_pages(heap) > peak_pages + peak_pages / 16 + kLeastSwingPages;
}

bool Recorder::has_shrunk(Heap& heap) const {
  return heap.scavenger().is_asleep() &&
         2 * used_pages(heap) + kLeastSwingPages < published_used_pages_.get();
}

bool Recorder::is_out_of_date(const Settings& settings, uint64_t activity) {
  const Guard guard(lock_);
  const bool is_large = life_.published.kernel_bytes >= kBytesToPublish;
  // A process that fell asleep in its first second has yet to write its file.
  const bool lacks_file = is_large && settings.keeps_snapshot_file && !life_.has_tried_file;
  return activity != life_.described_activity || lacks_file ||
         (is_large && copies_.is_due(0, true));
}

void Recorder::try_record(const Subject& subject, Occasion occasion) {
  if (!has_subject(subject.heap)) return;
  if (!is_in_malloc(occasion)) {
    lock_.lock();
  } else if (!lock_.try_lock()) {
    return;
  }
  record(subject, occasion);
  lock_.unlock();
}

void Recorder::follow_teeth(Sampler& sampler, int64_t live_bytes, uint64_t now_ns) {
  if (now_ns < next_tooth_ns_.get() || !lock_.try_lock()) return;
  next_tooth_ns_.set(now_ns + ToothWatch::kPeriodNs);
  life_.teeth.follow(sampler.snapshot().teeth, std::max<int64_t>(live_bytes, 1), now_ns);
  lock_.unlock();
}

void Recorder::record_into(const Subject& subject, Snapshot& copy) {
  const Guard guard(lock_);
  record(subject, Occasion::kAsked);
  life_.next_count_ns = 0;
  describe(subject);
  subject.sampler.copy_to(copy);
}

void Recorder::prepare_for_background(Heap& heap) {
  if (used_pages(heap) < pages_for(kBytesToReserve)) return;
  const std::unique_lock guard(lock_, std::try_to_lock);
  if (guard && shared_.reserve() && shared_.exists()) has_chores_.set(true);
}

bool Recorder::take_question() {
  const Guard guard(lock_);
  return shared_.take_question();
}

void Recorder::record(const Subject& subject, Occasion occasion) {
  const Point point = read(subject, occasion);
  add_point(subject.sampler.snapshot(), point);
  subject.sampler.pass_time(point.time_ns);
  mark(subject, point);
  const uint64_t wait_ns = (subject.os.now_ns() - point.time_ns) * kWaitPerCost;
  if (occasion != Occasion::kIdle && occasion != Occasion::kFallingAsleep) {
    const uint64_t least_ns = period_ns(age_ns(point.time_ns));
    next_reading_ns_.set(point.time_ns + std::clamp(wait_ns, least_ns, 2 * least_ns));
  }
  peak_used_pages_.raise_to(used_pages(subject.heap));
  if (occasion == Occasion::kSwing) published_used_pages_.set(used_pages(subject.heap));

  const bool is_worker = point.epochs != 0 || point.kernel_bytes >= kBytesToPublish ||
                         point.live_bytes >= kGrowthForFileBytes;
  const bool publishes = is_worker || shared_.exists();
  const bool does_chores = has_chores() && !put_off(subject, occasion);
  if (does_chores) has_chores_.set(false);
  restart_scans_with_work(point);
  if (publishes || occasion == Occasion::kAsked) scan(subject, occasion);
  const bool has_scanned = scan_copies(subject, point, occasion);
  const bool needs_memfd =
      publishes || std::max(point.kernel_bytes, point.live_bytes) >= kBytesToReserve;
  const bool is_blank = needs_memfd && file_thread::is_programs_thread() && shared_.reserve();
  if (publishes && (is_blank || does_chores || has_scanned || should_publish(point, occasion)))
    publish(subject, point, occasion);
}

// True if a chore that is due has to wait for the background thread.
bool Recorder::put_off(const Subject& subject, Occasion occasion) {
  if (!is_in_malloc(occasion) || !subject.has_background) return false;
  has_chores_.set(true);
  return true;
}

Point Recorder::read(const Subject& subject, Occasion occasion) {
  const uint64_t now_ns = subject.os.now_ns();
  const Ledger ledger = subject.heap.ledger();
  const std::string_view status = read_file("/proc/self/status", status_);
  const int64_t kernel_bytes = kernel_resident_bytes(status);
  subject.sampler.snapshot().counts.threads = status_field(status, "\nThreads:").value_or(0);
  if (started_ns_.get() == 0) {
    started_ns_.set(now_ns);
    life_.last_work_ns = now_ns;
    life_.first_kernel_bytes = kernel_bytes;
  }
  if (occasion == Occasion::kWorking || occasion == Occasion::kImporting) {
    // One long sleep must not outweigh all the work round it.
    const uint64_t passed_ns =
        std::min(now_ns - std::exchange(life_.last_work_ns, now_ns), 3 * period_ns(age_ns(now_ns)));
    if (occasion == Occasion::kWorking) life_.work_ns += passed_ns;
  }
  subject.sampler.snapshot().epochs_ended = ledger.epochs_ended;
  Point point{};
  point.time_ns = now_ns;
  point.work_ns = life_.work_ns;
  point.epochs = ledger.epochs_ended - life_.first_epochs;
  point.live_bytes = static_cast<int64_t>(ledger.live_bytes);
  point.cached_bytes = static_cast<int64_t>(ledger.cached_bytes);
  point.fragmented_bytes = static_cast<int64_t>(ledger.fragmented_bytes);
  point.metadata_bytes =
      static_cast<int64_t>(ledger.metadata_bytes + metadata_bytes(subject.sampler));
  point.kernel_bytes = kernel_bytes;
  return point;
}

// Marks are half as far again into the history each, so one is always near a quarter of the way.
void Recorder::mark(const Subject& subject, const Point& point) {
  const auto axis = point.epochs != 0 ? &Point::epochs : &Point::work_ns;
  if (2 * point.*axis <= 3 * life_.marked.*axis) return;
  life_.marked = point;
  count_things(subject);
  subject.sampler.mark(point.time_ns);
}

// What a program maps as it starts is no growth, so scans from before its work are not compared
// with.
void Recorder::restart_scans_with_work(const Point& point) {
  const int stage = point.epochs != 0 ? 2 : static_cast<int>(point.work_ns >= kWorkToBeginNs);
  if (std::exchange(life_.stage, stage) == stage) return;
  life_.owes_scan |= std::exchange(life_.due_outside_bytes, 0) != 0;
  mappings_.forget();
}

// Only growth is worth a scan, so a steady process makes none after its first. One that grows makes
// one whenever its progress has doubled, or its warming up would later count as growth.
void Recorder::scan(const Subject& subject, Occasion occasion) {
  Snapshot& snapshot = subject.sampler.snapshot();
  const Point& point = snapshot.history().back();
  const int64_t outside_bytes = point.low_outside_bytes;
  life_.scanned_outside_bytes = std::min(life_.scanned_outside_bytes, outside_bytes);
  const uint64_t progress = point.epochs != 0 ? point.epochs : point.work_ns;
  const bool has_grown =
      outside_bytes > life_.scanned_outside_bytes + kOutsideStepBytes &&
      (point.time_ns >= life_.next_scan_ns || progress > 2 * life_.scanned_progress ||
       outside_bytes > life_.peak_outside_bytes * 5 / 4 + kOutsideStepBytes);
  const bool is_due = has_grown || life_.owes_scan;
  if (!is_due && snapshot.mapping_count != 0 && occasion != Occasion::kAsked) return;
  // The first is not worth starting a thread for.
  if (!is_due && is_in_malloc(occasion) && subject.has_background) return;
  if (life_.due_outside_bytes == 0) life_.due_outside_bytes = outside_bytes;
  if (put_off(subject, occasion)) return;

  const uint64_t start_ns = subject.os.now_ns();
  with_files([&] {
    mappings_.scan(snapshot, subject.heap.pages().map(), progress,
                   outside_bytes - life_.due_outside_bytes);
  });
  life_.next_scan_ns =
      start_ns + std::min((subject.os.now_ns() - start_ns) * kWaitPerCost, kLongestScanWaitNs);
  life_.owes_scan = false;
  life_.scanned_progress = progress;
  life_.scanned_outside_bytes = outside_bytes;
  life_.peak_outside_bytes = std::max(life_.peak_outside_bytes, outside_bytes);
  subject.measure_footprint();
}

bool Recorder::scan_copies(const Subject& subject, const Point& point, Occasion occasion) {
  const bool is_last_chance = occasion == Occasion::kAsked || occasion == Occasion::kFallingAsleep;
  if (point.kernel_bytes < kBytesToPublish || !copies_.is_due(point.time_ns, is_last_chance) ||
      put_off(subject, occasion)) {
    return false;
  }
  with_files([&] { copies_.scan(subject.sampler, subject.os); });
  subject.measure_footprint();
  return true;
}

bool Recorder::should_publish(const Point& point, Occasion occasion) const {
  return occasion == Occasion::kSwing || occasion == Occasion::kFallingAsleep ||
         occasion == Occasion::kAsked || point.time_ns >= life_.next_publication_ns ||
         point.epochs >= life_.published.epochs * 5 / 4 + kEpochsBetweenPublications;
}

void Recorder::count_things(const Subject& subject) {
  Snapshot& snapshot = subject.sampler.snapshot();
  costs.describe_labels(snapshot);
  const uint64_t start_ns = subject.os.now_ns();
  if (start_ns < life_.next_count_ns) return;
  snapshot.counts.descriptors = 0;
  for_each_entry("/proc/self/fd", [&](const char* /*name*/) { ++snapshot.counts.descriptors; });
  life_.next_count_ns = start_ns + wait_after_ns(subject.os.now_ns() - start_ns, kWaitPerCost);
}

void Recorder::describe(const Subject& subject) {
  count_things(subject);
  Snapshot& snapshot = subject.sampler.snapshot();
  costs.describe(snapshot);
  life_.described_activity = subject.describe_messages(snapshot);
  // Each time, because workers change their names.
  identify_process(snapshot);
  if (!life_.has_settled) std::ranges::copy(snapshot.program, snapshot.settled_program);
  life_.has_settled = snapshot.history().back().epochs != 0 || life_.work_ns >= kWorkToSettleNs;
  snapshot.unix_ns = unix_now_ns();
  snapshot.copying.collector_bytes = collector_bytes_.get();
  snapshot.copying.has_watched_collector = has_watched_collector_.get() ? 1 : 0;

  const epochalloc_stats stats = subject.stats();
  static_assert(sizeof stats <= sizeof snapshot.stats);
  std::memcpy(snapshot.stats, &stats, sizeof stats);
  if (life_.serial == 0) snapshot.serves_malloc = subject.serves_malloc() != 0 ? 1 : 0;
  snapshot.lost_hooks = subject.lost_hooks(snapshot.serves_malloc != 0, stats);
  const Settings& settings = subject.settings;
  snapshot.keeps_cache = settings.retain_bytes.value_or(0) != 0 || !settings.idle_ns ? 1 : 0;
}

void Recorder::publish(const Subject& subject, const Point& point, Occasion occasion) {
  const uint64_t start_ns = subject.os.now_ns();
  const bool is_first = !shared_.exists();
  if (Slot* slot = shared_.next()) {
    describe(subject);
    subject.sampler.copy_to(slot->snapshot);
    slot->seal(++life_.serial);
    if (wants_file(subject.settings, point) && !put_off(subject, occasion)) {
      write_file(subject.settings, *slot);
    }
  }
  const uint64_t wait_ns = is_first ? 0 : (subject.os.now_ns() - start_ns) * kWaitPerCost;
  life_.next_publication_ns = start_ns + std::clamp(wait_ns, kPublicationPeriodNs, kLongestWaitNs);
  life_.published = point;
  published_used_pages_.set(used_pages(subject.heap));
}

bool Recorder::wants_file(const Settings& settings, const Point& point) const {
  // A block counts before it is touched, since touching it may be what kills the process.
  const int64_t bytes = std::max(point.kernel_bytes, point.live_bytes);
  const bool is_large = bytes >= kBytesToPublish || *settings.snapshot_directory != '\0';
  return settings.keeps_snapshot_file &&
         (file_.exists() || (is_large && age_ns(point.time_ns) >= kAgeForFileNs) ||
          bytes - life_.first_kernel_bytes >= kGrowthForFileBytes);
}

void Recorder::write_file(const Settings& settings, const Slot& slot) {
  life_.has_tried_file = true;
  writing_.store(true);
  if (!finished_.load()) file_.write(settings, slot);
  writing_.store(false);
}

size_t Recorder::metadata_bytes(const Sampler& sampler) const {
  if (shared_.exists()) return sizeof sampler + sizeof *this + kPublishedBytes;
  // Until then most of the tables are untouched.
  return sampler.has_sampled() ? sizeof(SampleTable) : 0;
}

void Recorder::restart_in_child(Sampler& sampler, uint64_t epochs_ended, pid_t parent_pid,
                                uint64_t now_ns) {
  // The thread that held it is gone, and all that it may have been changing is reset below.
  new (&lock_) Lock;
  life_ = {};
  has_chores_.set(false);
  writing_.store(false);
  life_.first_epochs = epochs_ended;
  collector_bytes_.set(0);
  has_watched_collector_.set(false);
  copies_.start_in_child(sampler.snapshot(), parent_pid, now_ns);
  shared_.forget_in_child();
  if (started_ns_.get() == 0) return;
  std::ranges::fill(sampler.snapshot().peak_sites, PeakSite{});
  file_.forget_in_child();
  mappings_.forget();
  Snapshot& snapshot = sampler.snapshot();
  snapshot.point_count = 0;
  snapshot.mapping_count = 0;
  snapshot.teeth = {};
  if (std::exchange(snapshot.walk_count, 0) != 0) snapshot.walk = {};
  std::ranges::fill(snapshot.mark_ns, 0);
  started_ns_.set(0);
  published_used_pages_.set(0);
}

void Recorder::finish(const Settings& settings, Os& os) {
  if (!settings.keeps_snapshot_file) return;
  finished_.store(true);
  // A write that is under way could make the file again.
  wait_until(os, kLongestWaitNs, [this] { return !writing_.load(); });
  file_.remove(settings);
}

}  // namespace epochalloc::records
