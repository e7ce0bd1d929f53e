#include "python_hook/pacer/collector.h"

#include <algorithm>
#include <atomic>
#include <climits>
#include <span>
#include <utility>

namespace epochalloc::pacer::collector {
namespace {

// So many more tracked objects may be made than freed before a collection waits no longer.
constexpr int kHeldThreshold = 1'000'000;
// What hasten() puts the count above the threshold by, since each free lowers it again.
constexpr int kHasteObjects = 50'000;
// The counters lie within this much of the interpreter's state, which is several times larger.
constexpr size_t kSearchedInts = 8192;

// The end of the youngest `struct gc_generation`.
struct Counters {
  int threshold;
  int count;
};

// The start of a PyCFunctionObject.
struct Builtin {
  PyObject base;
  PyMethodDef* definition;
};

// One of the gc module's functions, which we stand in for.
struct Wrapped {
  PyObject* object = nullptr;
  PyCFunction original = nullptr;
  PyMethodDef definition{};

  bool can_wrap(int flags) const {
    return PyCFunction_Check(object) && PyCFunction_GetFlags(object) == flags &&
           reinterpret_cast<Builtin*>(object)->definition->ml_meth ==
               PyCFunction_GetFunction(object);
  }
  void wrap(PyCFunction wrapper) {
    definition = *reinterpret_cast<Builtin*>(object)->definition;
    original = std::exchange(definition.ml_meth, wrapper);
    reinterpret_cast<Builtin*>(object)->definition = &definition;
  }
};

// These references are kept for the life of the interpreter.
Wrapped get_threshold;
Wrapped set_threshold;
PyObject* get_count = nullptr;
PyObject* collect_function = nullptr;
PyObject* callbacks = nullptr;

Counters* counters = nullptr;
bool is_held = false;
int programs_threshold = 0;       // while it is held
std::atomic<int> true_count{-1};  // while hasten() has falsified it

// One figure of the tuple that `function` returns; 0 on failure.
int figure_of(PyObject* function, Py_ssize_t generation) {
  PyObject* figures = PyObject_CallNoArgs(function);
  PyObject* figure = figures != nullptr ? PyTuple_GetItem(figures, generation) : nullptr;
  const long value = figure != nullptr ? PyLong_AsLong(figure) : 0;
  Py_DecRef(figures);
  PyErr_Clear();
  return static_cast<int>(value);
}

void call_with(PyObject* function, int number) {
  Py_DecRef(PyObject_CallFunction(function, "i", number));
  PyErr_Clear();
}

void raise_threshold() {
  programs_threshold = counters->threshold;
  if (programs_threshold != 0) counters->threshold = std::max(programs_threshold, kHeldThreshold);
}

PyObject* get_programs_threshold(PyObject* module, PyObject* unused) {
  // Making the tuple may run finalisers, and they may do anything.
  const bool was_held = is_held;
  const int first = programs_threshold;
  PyObject* thresholds = get_threshold.original(module, unused);
  if (thresholds == nullptr || !was_held) return thresholds;
  PyObject* figure = PyLong_FromLong(first);
  if (figure != nullptr && PyTuple_SetItem(thresholds, 0, figure) == 0) return thresholds;
  Py_DecRef(thresholds);
  return nullptr;
}

PyObject* set_programs_threshold(PyObject* module, PyObject* arguments) {
  if (is_held) counters->threshold = programs_threshold;
  PyObject* result = set_threshold.original(module, arguments);
  if (is_held) raise_threshold();
  return result;
}

// Its offset differs between versions and builds, so it is found by setting it and looking.
Counters* find_counters() {
  constexpr int kMarks[] = {0x7a5c3e19, 0x7b3d5f27};
  const std::span ints(reinterpret_cast<int*>(PyInterpreterState_Get()), kSearchedInts);
  call_with(set_threshold.object, kMarks[0]);
  const auto place = std::ranges::find(ints, kMarks[0]);
  call_with(set_threshold.object, kMarks[1]);
  if (place == ints.end() || *place != kMarks[1]) return nullptr;
  auto* found = reinterpret_cast<Counters*>(&*place);
  if (const int count = found->count; count != figure_of(get_count, 0)) return nullptr;
  found->count += kHasteObjects;
  const bool follows = figure_of(get_count, 0) >= kHasteObjects;
  found->count -= kHasteObjects;
  return follows ? found : nullptr;
}

}  // namespace

int prepare() {
  PyObject* module = PyImport_ImportModule("gc");
  const auto take = [&](PyObject*& reference, const char* name) {
    return (reference = PyObject_GetAttrString(module, name)) != nullptr;
  };
  const bool done = module != nullptr && take(get_threshold.object, "get_threshold") &&
                    take(set_threshold.object, "set_threshold") && take(get_count, "get_count") &&
                    take(collect_function, "collect") && take(callbacks, "callbacks");
  Py_DecRef(module);
  return done ? 0 : -1;
}

void forget() {
  is_held = false;
  counters = nullptr;
}

const char* locate() {
  if (counters != nullptr) return nullptr;
  if (!get_threshold.can_wrap(METH_NOARGS) || !set_threshold.can_wrap(METH_VARARGS) ||
      !PyList_Check(callbacks)) {
    return "the gc module's functions have been replaced, or are not those of a known CPython";
  }
  const int threshold = figure_of(get_threshold.object, 0);
  counters = find_counters();
  call_with(set_threshold.object, threshold);
  return counters != nullptr ? nullptr : "this CPython's collector keeps its counts another way";
}

bool attach(PyMethodDef& callback) {
  PyObject* function = PyCFunction_NewEx(&callback, nullptr, nullptr);
  const bool done = function != nullptr && PyList_Insert(callbacks, 0, function) == 0;
  Py_DecRef(function);
  PyErr_Clear();
  if (done) get_threshold.wrap(get_programs_threshold);
  if (done) set_threshold.wrap(set_programs_threshold);
  return done;
}

bool is_allowed() { return counters->threshold != 0 && PyGC_IsEnabled() != 0; }

void hold() {
  if (!std::exchange(is_held, true)) raise_threshold();
}

void let_go() {
  // A second import of the gc module has functions that are not wrapped.
  if (std::exchange(is_held, false) && counters->threshold == kHeldThreshold) {
    counters->threshold = programs_threshold;
  }
}

void hand_back() {
  let_go();
  // It looks when a tracked object is made, and sets have no free list to go round that.
  Py_DecRef(PySet_New(nullptr));
  PyErr_Clear();
}

// The thread that has the GIL may write over this, and then the alarm rings again.
void hasten() {
  Counters* const shared = counters;
  if (shared == nullptr) return;
  const int threshold = __atomic_load_n(&shared->threshold, __ATOMIC_RELAXED);
  if (threshold == 0 || threshold > INT_MAX / 2) return;
  const int count =
      __atomic_exchange_n(&shared->count, threshold + kHasteObjects, __ATOMIC_RELAXED);
  int none = -1;
  true_count.compare_exchange_strong(none, count);
}

bool take_haste() {
  if (true_count.load(std::memory_order_relaxed) < 0) return false;
  counters->count = std::min(counters->count, true_count.exchange(-1));
  return true;
}

size_t young_objects() { return static_cast<size_t>(std::max(counters->count, 0)); }

bool is_over_threshold() {
  return counters->count > (is_held ? programs_threshold : counters->threshold);
}

size_t next_generation() {
  return figure_of(get_count, 1) > figure_of(get_threshold.object, 1) ? 1 : 0;
}

void collect(size_t generation) { call_with(collect_function, static_cast<int>(generation)); }

}  // namespace epochalloc::pacer::collector
