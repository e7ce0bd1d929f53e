#include "python_hook/pacer/free_lists.h"

#include <Python.h>

#include <array>

namespace epochalloc::pacer::free_lists {
namespace {

// There is a free list for each length of tuple up to 20, one for lists and one for dicts.
constexpr size_t kTupleKinds = 20;
constexpr size_t kListKind = kTupleKinds;
constexpr size_t kKinds = kTupleKinds + 2;
// The capacity of CPython's longest free list. More withheld objects than this would not fit in it.
constexpr size_t kCapacity = 2000;

struct Kind {
  const void* top = nullptr;  // null if the free list was empty at mark()
  size_t withheld_count = 0;
};

constinit std::array<Kind, kKinds> kinds;
// Indexed by position and then by kind, so that few pages are touched while little is withheld.
constinit std::array<std::array<PyObject*, kKinds>, kCapacity> withheld{};

// Takes the top of a free list as an empty, untracked object, or returns null if there is none.
// PyObject_GC_Del() frees such an object without putting it back.
PyObject* take(size_t kind, const int& allocations) {
  const int before = __atomic_load_n(&allocations, __ATOMIC_RELAXED);
  PyObject* object = kind < kTupleKinds  ? PyTuple_New(static_cast<Py_ssize_t>(kind) + 1)
                     : kind == kListKind ? PyList_New(0)
                                         : PyDict_New();
  if (object == nullptr) {
    PyErr_Clear();
    return nullptr;
  }
  PyObject_GC_UnTrack(object);
  if (__atomic_load_n(&allocations, __ATOMIC_RELAXED) == before) return object;
  PyObject_GC_Del(object);
  return nullptr;
}

void release_all(void (*release)(PyObject*)) {
  for (size_t kind = 0; kind < kKinds; ++kind) {
    size_t& count = kinds[kind].withheld_count;
    while (count != 0) release(withheld[--count][kind]);
  }
}

}  // namespace

void mark(const int& allocations) {
  for (size_t kind = 0; kind < kKinds; ++kind) {
    PyObject* top = take(kind, allocations);
    kinds[kind].top = top;
    Py_DecRef(top);
  }
}

// If a finaliser kept the marked top, this empties the list, which can only hasten a collection.
size_t restore(const int& allocations, bool withholds) {
  size_t total = 0;
  for (size_t kind = 0; kind < kKinds; ++kind) {
    size_t& count = kinds[kind].withheld_count;
    for (size_t taken = 0; taken < kCapacity; ++taken) {
      PyObject* object = take(kind, allocations);
      if (object == nullptr || object == kinds[kind].top) {
        Py_DecRef(object);
        break;
      }
      ++total;
      if (withholds && count < kCapacity) {
        withheld[count++][kind] = object;
      } else {
        PyObject_GC_Del(object);
      }
    }
  }
  return total;
}

void refill() { release_all(Py_DecRef); }

void discard() {
  release_all([](PyObject* object) { PyObject_GC_Del(object); });
}

}  // namespace epochalloc::pacer::free_lists
