#include "python_hook/pacer/collector.h"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <span>
#include <utility>

#include "python_hook/pacer/free_lists.h"
#include "python_hook/pacer/pacing_rule.h"

namespace epochalloc::pacer::collector {
namespace {

constexpr long kNewestTestedVersion = 15;
// The generations are within this many ints of the start of PyInterpreterState.
constexpr size_t kSearchedInts = 8192;
// The collector's `enabled` flag is one of this many ints just before the generations.
constexpr size_t kIntsBeforeGenerations = 4;

// A threshold at least this high is taken to mean that the generation must never be collected.
constexpr int kForbiddingThresholds[kGenerations] = {100'000'000, 1000, 1000};
// What hasten() adds to the youngest generation's count. No true count comes near half of it.
constexpr int kHaste = 1 << 30;
// Caps end_extra()'s correction: about the most objects that free lists serve in one message.
constexpr size_t kMostFreeListed = 10'000;

// A PyGC_Head. A generation is a circular list of them, whose head is a sentinel with no object.
struct Link {
  static constexpr Address kFlags = 3;

  Link* next;
  Address previous_and_flags;

  Link* previous() const { return pointer_to<Link>(previous_and_flags & ~kFlags); }
  void follow(Link* other) {
    other->next = this;
    previous_and_flags = (previous_and_flags & kFlags) | address_of(other);
  }
};

// A `struct gc_generation`.
struct Generation {
  Link ring;
  int threshold;
  int count;
};

// These references are kept for the life of the interpreter.
PyObject* collect_function = nullptr;
PyObject* callbacks = nullptr;
PyObject* own_callback = nullptr;

std::atomic<Generation*> generations{nullptr};
const int* is_enabled = nullptr;

// During an extra collection, these markers show where each older generation's objects end. They
// are empty lists that we keep alive, so the collector leaves them in place.
PyObject* middle_end = nullptr;
PyObject* oldest_end = nullptr;
int saved_counts[2] = {};
// The youngest generation's count as the last extra collection left it.
int count_left = 0;

Generation& at(size_t generation) {
  return generations.load(std::memory_order_relaxed)[generation];
}

// Moves the objects from `first` to the end of the ring `from`, so that they follow `place`.
void move_tail(Link& from, Link* first, Link* place) {
  if (first == &from) return;
  Link* last = from.previous();
  from.follow(first->previous());
  place->next->follow(last);
  first->follow(place);
}

Link* link_of(PyObject* object) { return pointer_to<Link>(address_of(object) - sizeof(Link)); }

void mark_end(size_t generation, PyObject* marker) {
  PyObject_GC_Track(marker);
  move_tail(at(0).ring, link_of(marker), at(generation).ring.previous());
}

// Removes the marker, and returns what followed it in the middle generation. A finaliser that calls
// gc.freeze() takes it elsewhere, and then this returns the ring's head.
Link* take_marker(PyObject* marker) {
  Link* ring = &at(1).ring;
  Link* link = ring->previous();
  while (link != ring && link != link_of(marker)) link = link->previous();
  Link* following = link != ring ? link->next : ring;
  PyObject_GC_UnTrack(marker);
  return following;
}

// The incremental collector of 3.14.0 to 3.14.4 reports its third threshold as 0, whatever was set.
bool read_thresholds(PyObject* module, int (&thresholds)[kGenerations]) {
  PyObject* figures = PyObject_CallMethod(module, "get_threshold", nullptr);
  const bool done = figures != nullptr && PyArg_ParseTuple(figures, "iii", &thresholds[0],
                                                           &thresholds[1], &thresholds[2]) != 0;
  Py_DecRef(figures);
  return done;
}

void write_thresholds(PyObject* module, const int (&thresholds)[kGenerations]) {
  Py_DecRef(PyObject_CallMethod(module, "set_threshold", "iii", thresholds[0], thresholds[1],
                                thresholds[2]));
}

// Their offset varies between patch releases, so set distinctive thresholds and search for those.
Generation* find_generations(PyObject* module) {
  constexpr int kMarks[] = {0x7a5c3e19, 0x7b3d5f27, 0x7c1e6a35};
  int thresholds[kGenerations] = {};
  if (!read_thresholds(module, thresholds)) return nullptr;
  write_thresholds(module, kMarks);
  const std::span ints(reinterpret_cast<int*>(PyInterpreterState_Get()), kSearchedInts);
  const auto place = std::ranges::find(ints, kMarks[0]);
  auto* found = pointer_to<Generation>(address_of(std::to_address(place)) - sizeof(Link));
  int read_back[kGenerations] = {};
  bool fits = PyErr_Occurred() == nullptr && place != ints.end() &&
              read_thresholds(module, read_back) && std::ranges::equal(read_back, kMarks);
  for (size_t index = 0; fits && index < kGenerations; ++index) {
    fits = found[index].threshold == kMarks[index] &&
           found[index].ring.next->previous() == &found[index].ring;
  }
  PyErr_Clear();
  write_thresholds(module, thresholds);
  return fits ? found : nullptr;
}

const int* find_switch(const Generation* first) {
  const int was_enabled = PyGC_Enable();
  const int* found = nullptr;
  for (size_t back = 1; back <= kIntsBeforeGenerations; ++back) {
    const auto* candidate = pointer_to<const int>(address_of(first) - back * sizeof(int));
    const int while_enabled = *candidate;
    PyGC_Disable();
    if (while_enabled == 1 && *candidate == 0) found = candidate;
    PyGC_Enable();
  }
  if (was_enabled == 0) PyGC_Disable();
  return found;
}

}  // namespace

const char* locate() {
  if (generations.load() != nullptr) return nullptr;
  if (std::strtol(Py_GetVersion() + std::strlen("3."), nullptr, 10) > kNewestTestedVersion) {
    return "this version of CPython is newer than any that the pacer has been tested on";
  }
  PyObject* module = PyImport_ImportModule("gc");
  Generation* found = module != nullptr ? find_generations(module) : nullptr;
  if (found != nullptr) {
    is_enabled = find_switch(found);
    collect_function = PyObject_GetAttrString(module, "collect");
    callbacks = collect_function != nullptr ? PyObject_GetAttrString(module, "callbacks") : nullptr;
  }
  Py_DecRef(module);
  PyErr_Clear();
  if (found == nullptr || is_enabled == nullptr || callbacks == nullptr ||
      !PyList_Check(callbacks)) {
    return "the collector is the incremental one of CPython 3.14.0 to 3.14.4, or the gc module's "
           "functions have been replaced";
  }
  generations.store(found);
  return nullptr;
}

bool attach(PyMethodDef& callback) {
  own_callback = PyCFunction_NewEx(&callback, nullptr, nullptr);
  for (PyObject** marker : {&middle_end, &oldest_end}) {
    *marker = PyList_New(0);
    if (*marker != nullptr) PyObject_GC_UnTrack(*marker);
  }
  const bool done = own_callback != nullptr && middle_end != nullptr && oldest_end != nullptr &&
                    PyList_Insert(callbacks, 0, own_callback) == 0;
  PyErr_Clear();
  return done;
}

bool is_attached() {
  for (Py_ssize_t index = 0; index < PyList_Size(callbacks); ++index) {
    if (PyList_GetItem(callbacks, index) == own_callback) return true;
  }
  return false;
}

// Drops the references, since gc.callbacks keeps alive program objects that must be finalised.
void forget() {
  generations.store(nullptr);
  free_lists::discard();
  for (PyObject** kept : {&collect_function, &callbacks, &own_callback}) {
    Py_DecRef(std::exchange(*kept, nullptr));
  }
}

size_t allowed_generations() {
  if (*is_enabled == 0 || at(0).threshold == 0) return 0;
  size_t count = 0;
  while (count < kGenerations && at(count).threshold < kForbiddingThresholds[count]) ++count;
  return count;
}

size_t generations_within(size_t most_pages) {
  Address recent_pages[256] = {};
  for (size_t generation = 0; generation < kGenerations; ++generation) {
    const Link* ring = &at(generation).ring;
    for (const Link* link = ring->next; link != ring; link = link->next) {
      const Address page = address_of(link) / kPageBytes;
      const bool is_new = std::exchange(recent_pages[page % std::size(recent_pages)], page) != page;
      if (is_new && most_pages-- == 0) return generation;
    }
  }
  return kGenerations;
}

// This races with the GIL's holder, which may overwrite the count. The alarm then fires again.
bool hasten() {
  Generation* youngest = generations.load();
  if (youngest == nullptr || __atomic_load_n(is_enabled, __ATOMIC_RELAXED) == 0) return false;
  const int threshold = __atomic_load_n(&youngest->threshold, __ATOMIC_RELAXED);
  int count = __atomic_load_n(&youngest->count, __ATOMIC_RELAXED);
  if (threshold == 0 || threshold >= kForbiddingThresholds[0] || count >= kHaste / 2) return false;
  return __atomic_compare_exchange_n(&youngest->count, &count, count + kHaste, false,
                                     __ATOMIC_RELAXED, __ATOMIC_RELAXED);
}

bool take_haste() {
  const int count = at(0).count;
  if (count < kHaste / 2) return false;
  at(0).count = std::max(count - kHaste, 0);
  return true;
}

void collect_young() {
  Py_DecRef(PyObject_CallFunction(collect_function, "i", 0));
  PyErr_Clear();
}

void begin_extra(size_t generation) {
  for (const size_t index : {0, 1}) saved_counts[index] = at(index).count;
  free_lists::mark(at(0).count);
  mark_end(1, middle_end);
  if (generation == kOldest) mark_end(kOldest, oldest_end);
  for (size_t index = 1; index <= generation; ++index) {
    move_tail(at(index).ring, at(index).ring.next, &at(0).ring);
  }
}

// CPython has appended all survivors to the middle generation, mostly in order, so the markers
// divide them. Those that it moved to the end land in a younger generation, which is harmless.
void end_extra(size_t generation, size_t garbage_objects) {
  Link& middle = at(1).ring;
  move_tail(middle, take_marker(middle_end), &at(0).ring);
  if (generation == kOldest) {
    Link* younger = take_marker(oldest_end);
    Link set_aside{};
    set_aside.follow(&set_aside);
    move_tail(middle, younger, &set_aside);
    move_tail(middle, middle.next, at(kOldest).ring.previous());
    move_tail(set_aside, set_aside.next, &middle);
  }
  take_haste();
  const int count = at(0).count + saved_counts[0];
  // CPython's next young collection would not have freed an older generation's garbage.
  const size_t taken = free_lists::restore(at(0).count, /*withholds=*/generation == 0);
  // Garbage that was neither counted nor taken back has refilled some other free list, such as that
  // of contexts. Add it to the count, so that CPython's own next collection is not postponed.
  const size_t counted =
      minus_or_zero(saved_counts[0], saved_counts[0] >= count_left ? count_left : 0);
  const size_t uncounted = generation == 0 ? minus_or_zero(garbage_objects, counted + taken) : 0;
  count_left = at(0).count = count + static_cast<int>(std::min(uncounted, kMostFreeListed));
  at(1).count = saved_counts[1];
}

}  // namespace epochalloc::pacer::collector
