#include "python_hook/pacer/pacer.h"

#include <epochalloc/python.h>
#include <pthread.h>

#include "alloc/base/relaxed.h"
#include "alloc/os/clocks.h"
#include "alloc/process/private_api.h"
#include "python_hook/pacer/collector.h"
#include "python_hook/pacer/free_lists.h"
#include "python_hook/pacer/pacing_rule.h"
#include "python_hook/pacer/shared_pages.h"

namespace epochalloc::pacer {
namespace {

#ifdef Py_GIL_DISABLED
constexpr bool kIsFreeThreaded = true;
#else
constexpr bool kIsFreeThreaded = false;
#endif

// If the program removes our callback, a hastened collection would be an ordinary one and change
// CPython's schedule. So the alarm gives up after this many requests that the callback never saw.
constexpr int kMostUnansweredRings = 3;

constexpr Occasion kWithinMessages[] = {Occasion::kGrowth, Occasion::kGarbage};

enum class State : uint8_t { kUndecided, kOff, kOn };

// The main interpreter's GIL guards all of this.
State state = State::kUndecided;
bool has_begun_message = false;
Py_ssize_t module_count = 0;
constinit SharedPages with_parent;
constinit SharedPages with_children;
constinit PacingRule rule;
std::optional<Collection> requested;
bool is_collecting_now = false;     // end_message() is calling gc.collect() directly
std::optional<Collection> running;  // until it ends, its `nanoseconds` is when it began

// These are shared with the alarm, which runs inside malloc without the GIL.
constinit Relaxed<uint64_t> alarm_from_ns;
constinit Relaxed<int> unanswered_rings;
constinit Relaxed<uint64_t> lowest_bytes{UINT64_MAX};  // the lowest live bytes that it reported

bool is_in_main_interpreter() {
  return !kIsFreeThreaded && PyInterpreterState_GetID(PyInterpreterState_Get()) == 0;
}

Reading read() {
  const epochalloc_private_gauge gauge = epochalloc_private_read_gauge();
  return {gauge.live_bytes, gauge.small_bytes, gauge.headroom_bytes, clock_ns(CLOCK_MONOTONIC)};
}

size_t generations_to_collect(Reading now) {
  if (Py_IsInitialized() == 0) return 0;
  return std::min({collector::allowed_generations(), with_parent.unshared_generations(now.now_ns),
                   with_children.unshared_generations(now.now_ns)});
}

void ring(uint64_t low_bytes) {
  lowest_bytes.set(std::min(lowest_bytes.get(), low_bytes));
  if (unanswered_rings.get() >= kMostUnansweredRings) return;
  if (clock_ns(CLOCK_MONOTONIC) >= alarm_from_ns.get() && collector::hasten()) {
    unanswered_rings.add(1);
  }
}

void take_lowest() {
  rule.observe(lowest_bytes.get());
  lowest_bytes.set(UINT64_MAX);
}

void set_alarm(Reading now) {
  epochalloc_private_set_alarm(ring, rule.alarm_step_bytes(now));
  alarm_from_ns.set(rule.alarm_from_ns(now));
  unanswered_rings.set(0);
}

// The rule uses CPU time, or one finaliser that blocks could postpone collections for hours. The
// clock is a system call, so it is skipped for CPython's own young collections, which need no time.
uint64_t cpu_ns(const Collection& collection) {
  return collection.occasion || collection.generation == kOldest ? clock_ns(CLOCK_THREAD_CPUTIME_ID)
                                                                 : 0;
}

// When hastened, CPython may choose to collect an older generation. That is not treated as extra.
void begin_collection(size_t generation) {
  const Reading now = read();
  const bool is_asked_for = collector::take_haste() || is_collecting_now;
  const Collection wanted = requested.value_or(Collection{0, Occasion::kGrowth});
  requested.reset();
  take_lowest();
  const bool is_extra =
      is_asked_for && generation == 0 && wanted.generation < generations_to_collect(now);
  running = is_extra ? wanted : Collection{generation, std::nullopt};
  running->before = now;
  running->nanoseconds = cpu_ns(*running);
  if (running->generation == kOldest) epochalloc_private_watch_collection(1);
  if (!is_extra) return;
  epochalloc_private_collection_begin();
  collector::begin_extra(wanted.generation);
}

Collection end_collection(Collection done, size_t garbage_objects) {
  done.after = read();
  done.nanoseconds = minus_or_zero(cpu_ns(done), done.nanoseconds);
  rule.add(done);
  if (done.occasion) {
    collector::end_extra(done.generation, garbage_objects);
    epochalloc_private_collection_end(done.after.now_ns - done.before.now_ns, done.freed_bytes());
  } else {
    if (done.generation == kOldest) free_lists::discard();
    free_lists::refill();
    with_parent.note_collection(done.generation);
    with_children.note_collection(done.generation);
  }
  if (done.generation == kOldest) epochalloc_private_watch_collection(0);
  return done;
}

// Collections cannot nest, so if another is due it is requested through hasten().
void plan_next_collection(const Collection& done, bool found_garbage) {
  const Reading now = done.after;
  const size_t generations = generations_to_collect(now);
  if (generations == 0) return;
  // Memory allocated by imports is permanent, so an import resets the baseline for growth.
  const Py_ssize_t modules = PyDict_Size(PyImport_GetModuleDict());
  const bool has_imported = std::exchange(module_count, modules) != modules;
  // If the program marks messages, their ends are a better sign that a large structure was dropped.
  const bool heeds_garbage = found_garbage && !has_begun_message;
  for (const Occasion occasion : kWithinMessages) {
    if (has_imported) rule.reset(occasion, now.live_bytes);
    if (requested || (occasion == Occasion::kGarbage && !heeds_garbage)) continue;
    if (const auto generation = rule.choose(occasion, now, generations)) {
      requested = {*generation, occasion};
      collector::hasten();
    }
  }
  if (done.occasion || has_imported || unanswered_rings.get() != 0) set_alarm(now);
}

size_t figure_in(PyObject* details, const char* name) {
  PyObject* figure = PyDict_GetItemString(details, name);
  return figure != nullptr ? PyLong_AsSize_t(figure) : 0;
}

// The program's callbacks get the same `details`, so put in the generation that is really covered.
void correct_generation(PyObject* details, const Collection& collection) {
  if (!collection.occasion || collection.generation == 0) return;
  PyObject* generation = PyLong_FromSize_t(collection.generation);
  if (generation != nullptr) PyDict_SetItemString(details, "generation", generation);
  Py_DecRef(generation);
}

PyObject* on_collection(PyObject* /*self*/, PyObject* arguments) {
  PyObject* phase = nullptr;
  PyObject* details = nullptr;
  if (PyArg_ParseTuple(arguments, "UO!", &phase, &PyDict_Type, &details) == 0) return nullptr;
  if (state != State::kOn) return Py_BuildValue("");
  const bool starts = PyUnicode_CompareWithASCIIString(phase, "start") == 0;
  if (running) {
    const size_t garbage_objects = figure_in(details, "collected");
    const Collection done = end_collection(*std::exchange(running, std::nullopt), garbage_objects);
    if (!starts) correct_generation(details, done);
    if (!starts && !is_collecting_now) plan_next_collection(done, garbage_objects != 0);
  }
  if (starts) begin_collection(std::min(figure_in(details, "generation"), kOldest));
  if (running) correct_generation(details, *running);
  return PyErr_Occurred() != nullptr ? nullptr : Py_BuildValue("");
}

PyMethodDef callback = {"epochalloc_pacer", on_collection, METH_VARARGS, nullptr};

// Reports an empty collection, so that a forked child's diagnosis knows collections are watched.
void vouch_for_collections() {
  if (running) return;
  epochalloc_private_watch_collection(1);
  epochalloc_private_watch_collection(0);
}

void restart_in_child() {
  if (state != State::kOn) return;
  with_parent.note_fork(false);
  with_children.note_collection(kOldest);
  collector::take_haste();
  requested.reset();
  set_alarm(read());
  vouch_for_collections();
}

void stop(PyObject* /*capsule*/) {
  epochalloc_private_set_alarm(nullptr, 0);
  running.reset();
  has_begun_message = false;
  state = State::kUndecided;
  collector::forget();
}

// Runs stop() when the interpreter's dict is cleared, which is before CPython frees the state that
// the alarm writes to.
bool stop_with_interpreter() {
  PyObject* dict = PyInterpreterState_GetDict(PyInterpreterState_Get());
  PyObject* capsule = dict != nullptr ? PyCapsule_New(&state, nullptr, stop) : nullptr;
  const bool done =
      capsule != nullptr && PyDict_SetItemString(dict, "epochalloc.pacer", capsule) == 0;
  Py_DecRef(capsule);
  PyErr_Clear();
  return done;
}

const char* obstacle() {
  if (epochalloc_enabled() == 0) return "EPOCHALLOC_DISABLE is set";
  if (epochalloc_private_wants_pacer() == 0) return "EPOCHALLOC_PACER is off";
  if (epochalloc_python_active(EPOCHALLOC_PYTHON_OBJECTS, nullptr) == 0) {
    return "the hook for Python's objects is off";
  }
  if (const char* reason = collector::locate()) return reason;
  return stop_with_interpreter() && collector::attach(callback) ? nullptr : "memory is exhausted";
}

}  // namespace

const char* start() {
  if (epochalloc_enabled() == 0) return obstacle();
  if (kIsFreeThreaded) return "a free-threaded build's objects are not in epochalloc's ledger";
  if (!is_in_main_interpreter()) return "only the main interpreter is paced";
  if (state == State::kOn) return nullptr;
  // obstacle() can run finalisers that begin messages, which must not call start() again.
  state = State::kOff;
  if (const char* reason = obstacle()) return reason;
  static bool watches_forks = false;
  if (!std::exchange(watches_forks, true)) {
    pthread_atfork(
        nullptr, [] { with_children.note_fork(true); }, restart_in_child);
  }
  const Reading now = read();
  rule = PacingRule(now);
  state = State::kOn;
  set_alarm(now);
  vouch_for_collections();
  return nullptr;
}

void begin_message() {
  if (!is_in_main_interpreter() || has_begun_message) return;
  if (state == State::kUndecided && Py_IsInitialized() != 0) start();
  if (state != State::kOn) return;
  // What the program loaded before its first message is permanent, so it is not counted as growth.
  rule.restart(Occasion::kMessageEnd, read().live_bytes);
  has_begun_message = true;
}

void end_message() {
  if (!is_in_main_interpreter() || state != State::kOn || running || !collector::is_attached()) {
    return;
  }
  collector::take_haste();
  Reading now = read();
  for (size_t round = 0; round < kGenerations; ++round) {
    const auto generation = rule.choose(Occasion::kMessageEnd, now, generations_to_collect(now));
    if (!generation) break;
    requested = {*generation, Occasion::kMessageEnd};
    is_collecting_now = true;
    collector::collect_young();
    is_collecting_now = false;
    now = read();
  }
  requested.reset();
  for (const Occasion occasion : kWithinMessages) rule.restart(occasion, now.live_bytes);
  set_alarm(now);
}

}  // namespace epochalloc::pacer
