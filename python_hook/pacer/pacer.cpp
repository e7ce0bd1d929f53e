#include "python_hook/pacer/pacer.h"

#include <epochalloc/python.h>
#include <pthread.h>

#include <ctime>
#include <optional>

#include "alloc/api/private_api.h"
#include "python_hook/pacer/collector.h"
#include "python_hook/pacer/pacing_rule.h"

namespace epochalloc::pacer {
namespace {

#ifdef Py_GIL_DISABLED
constexpr bool kIsFreeThreaded = true;
#else
constexpr bool kIsFreeThreaded = false;
#endif

enum class State : uint8_t { kUnprepared, kUndecided, kOff, kOn };

// The main interpreter's GIL guards all of this.
State state = State::kUnprepared;
Ticket current_ticket = 1;  // it changes when the open messages are forgotten
size_t open_messages = 0;
bool is_starting_one = false;       // a collection
std::optional<Collection> running;  // until it ends, its `nanoseconds` is when it began
uint64_t began_ns = 0;              // the same by the wall clock
constinit PacingRule rule;

bool is_in_main_interpreter() {
  return !kIsFreeThreaded && PyInterpreterState_GetID(PyInterpreterState_Get()) == 0;
}

uint64_t now_ns(clockid_t clock = CLOCK_MONOTONIC) {
  timespec time{};
  clock_gettime(clock, &time);
  return static_cast<uint64_t>(time.tv_sec) * kSecondNs + static_cast<uint64_t>(time.tv_nsec);
}

Reading read() {
  const epochalloc_private_gauge gauge = epochalloc_private_read_gauge();
  return {gauge.live_bytes, gauge.small_bytes, gauge.headroom_bytes, collector::young_objects()};
}

void set_alarm() { epochalloc_private_set_alarm(collector::hasten, rule.message_step(read())); }

void stop_holding() {
  epochalloc_private_set_alarm(nullptr, 0);
  collector::take_haste();
  collector::let_go();
}

// The rule goes by CPU time, or one finaliser that blocks would put collections off for hours. It
// has no use for the time of the interpreter's own young ones, and the clock is a system call.
uint64_t cpu_ns(size_t generation, Cause cause) {
  return cause != Cause::kOthers || generation == kOldest ? now_ns(CLOCK_THREAD_CPUTIME_ID) : 0;
}

void begin_collection(size_t generation, Cause cause) {
  running = {generation, cause, read(), {}, cpu_ns(generation, cause)};
  began_ns = now_ns();
  if (generation == kOldest) epochalloc_private_watch_collection(1);
  if (cause != Cause::kOthers) epochalloc_private_collection_begin();
}

void end_collection() {
  if (!running) return;
  Collection done = *running;
  running.reset();
  done.after = read();
  done.nanoseconds = minus_or_zero(cpu_ns(done.generation, done.cause), done.nanoseconds);
  rule.add(done);
  if (done.cause != Cause::kOthers) {
    epochalloc_private_collection_end(now_ns() - began_ns, done.freed_bytes());
  }
  if (done.generation == kOldest) epochalloc_private_watch_collection(0);
}

bool may_collect() {
  return state == State::kOn && !running && collector::is_allowed() && Py_IsInitialized() != 0;
}

void collect_if_affordable(size_t generation, Cause cause) {
  if (!may_collect() || !rule.can_afford(generation, cause, read(), now_ns())) return;
  is_starting_one = true;
  begin_collection(generation, cause);
  collector::collect(generation);
  end_collection();
  is_starting_one = false;
}

// Young generations go first, and what they free may leave the others with nothing at stake.
void collect_by_bytes(uint64_t least_stake_bytes) {
  Reading now = read();
  rule.observe(now);
  for (size_t generation = 0; generation < kGenerations; ++generation) {
    if (!rule.is_due(generation, now) || rule.stake(generation, now) < least_stake_bytes) continue;
    collect_if_affordable(generation, Cause::kBytes);
    now = read();
  }
}

uint64_t least_stake_in_message(Reading now) {
  return std::min(PacingRule::kLongestMessageStep, now.headroom_bytes / 4);
}

int collect_in_message(void* /*unused*/) {
  if (is_in_main_interpreter() && may_collect()) collect_by_bytes(least_stake_in_message(read()));
  return 0;
}

// The interpreter chooses the generation of a collection that the alarm has hastened. If growth
// outlasts that, the main thread is asked to go deeper, since collections cannot nest.
void after_long_message_collection() {
  if (open_messages == 0) return;
  set_alarm();
  const Reading now = read();
  if (rule.stake(kOldest, now) >= least_stake_in_message(now)) {
    Py_AddPendingCall(collect_in_message, nullptr);
  }
}

PyObject* on_collection(PyObject* /*self*/, PyObject* arguments) {
  PyObject* phase = nullptr;
  PyObject* details = nullptr;
  if (PyArg_ParseTuple(arguments, "UO!", &phase, &PyDict_Type, &details) == 0) return nullptr;
  if (state != State::kOn || is_starting_one) return Py_BuildValue("");
  if (PyUnicode_CompareWithASCIIString(phase, "start") == 0) {
    PyObject* generation = PyDict_GetItemString(details, "generation");
    begin_collection(generation != nullptr ? std::min(PyLong_AsSize_t(generation), kOldest) : 0,
                     collector::take_haste() ? Cause::kLongMessage : Cause::kOthers);
  } else {
    const bool was_hastened = running && running->cause == Cause::kLongMessage;
    end_collection();
    if (open_messages != 0) collector::hold();
    if (was_hastened) after_long_message_collection();
  }
  return PyErr_Occurred() != nullptr ? nullptr : Py_BuildValue("");
}

PyMethodDef callback = {"epochalloc_pacer", on_collection, METH_VARARGS, nullptr};

// Tells a forked child's diagnosis that whatever it does not put down to us is the program's.
void vouch_for_collections() {
  if (running) return;
  epochalloc_private_watch_collection(1);
  epochalloc_private_watch_collection(0);
}

// In a forked child, the threads that had messages open may be gone.
void forget_messages() {
  if (state != State::kOn) return;
  stop_holding();
  open_messages = 0;
  current_ticket += 2;
}

void stop(PyObject* /*capsule*/) {
  forget_messages();
  collector::forget();
  running.reset();
  state = State::kUnprepared;
}

void start() {
  // Finalisers may begin messages meanwhile.
  state = State::kOff;
  if (why_off() != nullptr || !collector::attach(callback)) return;
  rule = PacingRule(read(), now_ns());
  state = State::kOn;
  vouch_for_collections();
}

void restart_in_child() {
  forget_messages();
  if (state == State::kOn) vouch_for_collections();
}

}  // namespace

int prepare() {
  if (!is_in_main_interpreter() || state != State::kUnprepared) return 0;
  // The interpreter drops its dict before it frees the state that the alarm writes to.
  PyObject* dict = PyInterpreterState_GetDict(PyInterpreterState_Get());
  if (dict == nullptr) return 0;
  PyObject* capsule = PyCapsule_New(&state, nullptr, stop);
  const bool done = capsule != nullptr && collector::prepare() == 0 &&
                    PyDict_SetItemString(dict, "epochalloc.pacer", capsule) == 0;
  Py_DecRef(capsule);
  if (!done) return -1;
  static bool watches_forks = false;
  if (!std::exchange(watches_forks, true)) pthread_atfork(nullptr, nullptr, restart_in_child);
  state = State::kUndecided;
  return 0;
}

const char* why_off() {
  if (epochalloc_enabled() == 0) return "EPOCHALLOC_DISABLE is set";
  if (epochalloc_private_wants_pacer() == 0) return "EPOCHALLOC_PACER is off";
  if (kIsFreeThreaded) return "a free-threaded build's objects are not in epochalloc's ledger";
  if (!is_in_main_interpreter() || state == State::kUnprepared) {
    return "only the main interpreter is paced";
  }
  if (state == State::kOn) return nullptr;
  if (epochalloc_python_active(EPOCHALLOC_PYTHON_OBJECTS, nullptr) == 0) {
    return "the hook for Python's objects is off";
  }
  return collector::locate();
}

void reconsider() {
  if (is_in_main_interpreter() && state == State::kOff) state = State::kUndecided;
}

Ticket begin_message() {
  if (!is_in_main_interpreter()) return 0;
  if (state == State::kUndecided) start();
  if (state != State::kOn || !collector::is_allowed()) return 0;
  collector::hold();
  if (open_messages++ == 0) set_alarm();
  return current_ticket;
}

void end_message(Ticket ticket) {
  if (ticket == 0 || ticket != current_ticket) return;
  if (may_collect()) {
    collector::take_haste();
    collect_by_bytes(0);
    if (collector::is_over_threshold()) {
      collect_if_affordable(collector::next_generation(), Cause::kObjects);
    }
    // Past our share, young objects must not pile up beyond what the program has asked for.
    if (collector::is_over_threshold()) collector::hand_back();
    if (open_messages > 1) set_alarm();
  }
  abandon_message(ticket);
}

void abandon_message(Ticket ticket) {
  if (ticket != 0 && ticket == current_ticket && --open_messages == 0) stop_holding();
}

}  // namespace epochalloc::pacer
