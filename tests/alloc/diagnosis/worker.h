// A made-up worker, which writes its record as a real one would. Each message takes a second.
#pragma once

#include <algorithm>
#include <deque>
#include <memory>

#include "alloc/diagnosis/wording.h"
#include "alloc/sampling/history.h"

namespace epochalloc::diagnosis {

class Worker {
 public:
  Worker() { snapshot.pid = 1; }

  // A forked child.
  Worker(const Worker& parent)
      : own_(std::make_unique<Snapshot>(parent.snapshot)), now(parent.now) {
    snapshot.point_count = 0;
    snapshot.copying.forked_ns = ++now.time_ns;
    now.epochs = now.work_ns = 0;
  }

  // Allocates a block at a line of app.py, in a message that has this label.
  void allocate(StackId line, size_t bytes, const std::string& label = "") {
    Stack& stack = snapshot.stacks[line];
    stack.depth = std::max<uint8_t>(stack.depth, 1);
    stack.frames[stack.site] = {text("app.py"), text("handle"), line};
    Sample& sample = snapshot.samples[snapshot.sample_count++] = {};
    sample = {bytes, ++now.time_ns, 0, static_cast<uint32_t>(bytes), line, text(label), 1, 0, 0, 0};
    now.live_bytes += static_cast<int64_t>(bytes);
  }

  void free_oldest(StackId line) {
    Sample* const end = snapshot.samples + snapshot.sample_count--;
    Sample* const oldest = std::ranges::find(snapshot.samples, end, line, &Sample::stack);
    now.live_bytes -= static_cast<int64_t>(oldest->weight_bytes);
    std::copy(oldest + 1, end, oldest);
  }

  void end_message(const std::string& label = "") {
    LabelRow& row = snapshot.labels[text(label)];
    std::ranges::copy(label, row.text);
    ++row.messages;
    ++now.epochs;
    work();
  }

  void work(uint64_t duration_ns = kSecondNs) {
    now.time_ns += duration_ns;
    now.work_ns += duration_ns;
    now.kernel_bytes = now.live_bytes + now.cached_bytes + now.fragmented_bytes + outside_bytes;
    add_point(snapshot, now);
    if (2 * now.work_ns <= 3 * marked_ns_) return;
    marked_ns_ = now.work_ns;
    add_mark(snapshot, now.time_ns);
  }

  // As if a walk had found that `path` holds all the blocks of a line.
  void add_holder(const std::string& path, StackId line) {
    const std::vector growth = growth_of_samples({snapshot});
    HolderDetail& detail = snapshot.walk.details[snapshot.walk.holder_count];
    Holder& holder = snapshot.walk.holders[snapshot.walk.holder_count++];
    for (size_t index = 0; index < growth.size(); ++index) {
      const Sample& sample = snapshot.samples[index];
      if (sample.stack != line) continue;
      holder.live_bytes += sample.weight_bytes;
      holder.growth_bytes += growth[index];
      if (sample.born_ns < snapshot.copying.forked_ns)
        detail.inherited_bytes += sample.weight_bytes;
    }
    holder.stack = line;
    std::ranges::copy(path, holder.path);
  }

  TextId text(const std::string& wanted) {
    TextId id = 0;
    while (snapshot.text(id) != wanted && (id == 0 || *snapshot.text(id) != '\0')) id += 2;
    std::ranges::copy(wanted, snapshot.texts + id * kTextCellBytes);
    return id;
  }

 private:
  std::unique_ptr<Snapshot> own_ = std::make_unique<Snapshot>();
  uint64_t marked_ns_ = 0;

 public:
  Snapshot& snapshot = *own_;
  Point now = {};
  int64_t outside_bytes = 0;
};

// The diagnosis of some workers, the first of which is the parent of the others.
struct Judged {
  Judged(std::initializer_list<const Worker*> workers) {
    for (const Worker* worker : workers) processes.push_back({worker->snapshot, processes.size()});
    for (const Process& process : processes) {
      if (process.snapshot.walk.holder_count != 0) walked.push_back(&process);
    }
    diagnosis = diagnose(processes, walked);
  }

  const Finding& first() const { return diagnosis.findings[0]; }
  std::vector<Code> codes() const {
    std::vector<Code> found(diagnosis.findings.size());
    std::ranges::transform(diagnosis.findings, found.begin(), &Finding::code);
    return found;
  }
  std::string text() const {
    Symbols symbols(Symbols::Depth::kNone);
    return Wording{diagnosis, symbols, std::nullopt}.text();
  }

  std::vector<Process> processes;
  std::vector<const Process*> walked;
  Diagnosis diagnosis;
};

}  // namespace epochalloc::diagnosis
