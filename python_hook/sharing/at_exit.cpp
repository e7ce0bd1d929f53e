#include "python_hook/sharing/at_exit.h"

#include <new>

#include "python_hook/sharing/objects.h"

namespace epochalloc::sharing {
namespace {

// Its key in the interpreter's dict, and at exit in sys.modules.
constexpr const char* kName = "epochalloc.shared";
// Each round of let_go_once() frees one more layer of unshared objects between shared containers.
constexpr int kMostRounds = 16;

struct Registry {
  Buffer<PyObject*> containers;
  bool are_immortal = false;
  bool is_in_use = true;   // whether the program may still reach a container that holds anything
  PyObject* gc = nullptr;  // a copy of the gc module's dict, for use during shutdown
  PyObject* stand_in_type = nullptr;
  Py_ssize_t tuple_header_bytes = 0;
};

Registry& registry_in(PyObject* capsule) {
  return *static_cast<Registry*>(PyCapsule_GetPointer(capsule, nullptr));
}

PyObject* call_gc(const Registry& registry, const char* name) {
  PyObject* function = PyDict_GetItemString(registry.gc, name);
  PyObject* result = function != nullptr ? PyObject_CallNoArgs(function) : nullptr;
  PyErr_Clear();
  return result;
}

bool holds_mortal(PyObject* container, bool counts_class) {
  bool found = false;
  for_each_referent(container, [&](PyObject* referent) {
    found |= !is_immortal(referent) && (counts_class || referent != as_object(Py_TYPE(container)));
  });
  return found;
}

// Reports dead containers' references to the collector as its own. It refers to itself, so the next
// collection finds it to be garbage, along with everything that only those containers hold.
struct StandIn {
  PyObject base;
  PyObject* self;
  Buffer<PyObject*> containers;
  Py_ssize_t tuple_header_bytes;  // 0 unless it is to empty the containers
};

StandIn& as_stand_in(PyObject* object) { return *reinterpret_cast<StandIn*>(object); }

int traverse_stand_in(PyObject* object, visitproc visit, void* context) {
  StandIn& stand_in = as_stand_in(object);
  for (PyObject* container : stand_in.containers.all()) {
    if (const int result = traverse(container, visit, context)) return result;
  }
  return stand_in.self != nullptr ? visit(stand_in.self, context) : 0;
}

void empty_tuple(PyObject* tuple, Py_ssize_t header_bytes) {
  auto** items = reinterpret_cast<PyObject**>(reinterpret_cast<char*>(tuple) + header_bytes);
  for (PyObject*& item : std::span(items, static_cast<size_t>(PyTuple_Size(tuple)))) {
    Py_DecRef(std::exchange(item, Py_None));
  }
}

void empty(PyObject* container, Py_ssize_t tuple_header_bytes) {
  if (PyTuple_Check(container)) empty_tuple(container, tuple_header_bytes);
  if (const auto clear = slot_of<inquiry>(Py_TYPE(container), Py_tp_clear)) clear(container);
}

// Some extension types flush their data only when deallocated, so the references must be dropped.
int clear_stand_in(PyObject* object) {
  StandIn& stand_in = as_stand_in(object);
  for (PyObject* container : stand_in.containers.all()) {
    if (stand_in.tuple_header_bytes != 0 && holds_mortal(container, false)) {
      empty(container, stand_in.tuple_header_bytes);
    }
  }
  Py_DecRef(std::exchange(stand_in.self, nullptr));
  return 0;
}

void destroy_stand_in(PyObject* object) {
  PyObject_GC_UnTrack(object);
  as_stand_in(object).containers.~Buffer();
  PyObject_GC_Del(object);
}

PyType_Slot stand_in_slots[] = {
    {Py_tp_traverse, reinterpret_cast<void*>(traverse_stand_in)},
    {Py_tp_clear, reinterpret_cast<void*>(clear_stand_in)},
    {Py_tp_dealloc, reinterpret_cast<void*>(destroy_stand_in)},
    {},
};
PyType_Spec stand_in_spec = {"epochalloc.SharedData", sizeof(StandIn), 0,
                             Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC, stand_in_slots};

template <class IsDead>
void leave_stand_in(Registry& registry, bool empties, IsDead is_dead) {
  PyObject* object =
      PyType_GenericAlloc(reinterpret_cast<PyTypeObject*>(registry.stand_in_type), 0);
  if (object == nullptr) return PyErr_Clear();
  StandIn& stand_in = as_stand_in(object);
  new (&stand_in.containers) Buffer<PyObject*>;
  stand_in.self = object;
  stand_in.tuple_header_bytes = empties ? registry.tuple_header_bytes : 0;
  for (PyObject* container : registry.containers.all()) {
    if (!is_dead(container) || !holds_mortal(container, true)) continue;
    // A dict that has been changed is tracked again, and must not report its references twice.
    if (PyObject_GC_IsTracked(container) != 0) PyObject_GC_UnTrack(container);
    if (!stand_in.containers.push(container)) return;
  }
}

// Repeats the cycle collector's reachability analysis, with the shared containers in the graph.
class Reachability {
 public:
  // False if memory is exhausted.
  bool find(Registry& registry) {
    if (!list_tracked(registry)) return false;
    for (PyObject* container : registry.containers.all()) {
      Node* node = add(container);
      if (node == nullptr) return false;
      node->is_shared = true;
    }
    for (const Node& node : nodes_.all()) {
      for_each_referent(node.key, [&](PyObject* referent) {
        if (Node* found = nodes_.find(referent)) ++found->seen_references;
      });
    }
    for (size_t position = 0, count = nodes_.size(); position < count; ++position) {
      const Node node = nodes_[position];
      const bool is_root = node.is_frozen || Py_REFCNT(node.key) > node.seen_references;
      if (is_root && !is_immortal(node.key)) reach(node.key);
    }
    for (size_t next = 0; next < reached_.size() && is_whole_; ++next) {
      for_each_referent(reached_[next], [&](PyObject* referent) { reach(referent); });
    }
    return is_whole_;
  }

  // Lists the containers that reference counting would have freed, and that hold a tracked object.
  // It overwrites `seen_references`. False if memory is exhausted.
  bool list_orphans(Registry& registry, Buffer<PyObject*>& orphans) {
    Buffer<PyObject*> dying;
    for (PyObject* container : registry.containers.all()) {
      const Node* node = nodes_.find(container);
      if (node->seen_references == 0 && !node->is_reached && !dying.push(container)) return false;
    }
    while (dying.size() != 0 && is_whole_) {
      PyObject* container = dying.pop();
      bool holds_tracked = false;
      for_each_referent(container, [&](PyObject* referent) {
        Node* node = nodes_.find(referent);
        if (node == nullptr || referent == as_object(Py_TYPE(container))) return;
        holds_tracked |= !is_immortal(referent);
        if (node->is_shared && --node->seen_references == 0 && !node->is_reached) {
          is_whole_ = is_whole_ && dying.push(referent);
        }
      });
      if (holds_tracked) is_whole_ = is_whole_ && orphans.push(container);
    }
    return is_whole_;
  }

  bool is_reached(PyObject* container) { return nodes_.find(container)->is_reached; }

 private:
  struct Node {
    PyObject* key;
    Py_ssize_t seen_references = 0;
    bool is_shared = false;
    bool is_frozen = false;
    bool is_reached = false;
  };

  // get_objects() omits frozen objects, so unfreeze, list and refreeze. Then re-track the others.
  bool list_tracked(const Registry& registry) {
    PyObject* thawed = call_gc(registry, "get_objects");
    if (thawed == nullptr) return false;
    Py_DecRef(call_gc(registry, "unfreeze"));
    PyObject* all = call_gc(registry, "get_objects");
    Py_DecRef(call_gc(registry, "freeze"));
    is_whole_ = all != nullptr;
    for (Py_ssize_t index = 0; is_whole_ && index < PyList_Size(all); ++index) {
      PyObject* object = PyList_GetItem(all, index);
      if (Node* node = object != thawed ? add(object) : nullptr) node->is_frozen = true;
    }
    for (Py_ssize_t index = 0; index < PyList_Size(thawed); ++index) {
      PyObject* object = PyList_GetItem(thawed, index);
      PyObject_GC_UnTrack(object);
      PyObject_GC_Track(object);
      if (Node* node = add(object)) node->is_frozen = false;
    }
    Py_DecRef(all);
    Py_DecRef(thawed);
    return is_whole_;
  }

  Node* add(PyObject* object) {
    const uint32_t position = is_whole_ ? nodes_.find_or_add(object) : Table<Node>::kFull;
    is_whole_ = position != Table<Node>::kFull;
    return is_whole_ ? &nodes_[position] : nullptr;
  }

  // A tuple or dict that holds only untracked objects, shared ones among them, is itself untracked.
  void reach(PyObject* object) {
    if (!is_whole_) return;
    const bool may_be_untracked = PyTuple_CheckExact(object) || PyDict_CheckExact(object);
    Node* node = may_be_untracked ? add(object) : nodes_.find(object);
    if (node != nullptr && !std::exchange(node->is_reached, true))
      is_whole_ = reached_.push(object);
  }

  Table<Node> nodes_;
  Buffer<PyObject*> reached_;
  bool is_whole_ = true;
};

// Empties the containers that nothing refers to, and returns true. Their contents then die
// outermost first, which a compressed file needs in order to flush. If there are no such
// containers, it leaves a StandIn for the unreachable ones and returns false.
bool let_go_once(Registry& registry, bool empties) {
  Buffer<PyObject*> orphans;
  Reachability graph;
  if (!graph.find(registry) || !graph.list_orphans(registry, orphans)) return false;
  for (PyObject* orphan : orphans.all()) empty(orphan, registry.tuple_header_bytes);
  if (orphans.size() != 0) return true;
  leave_stand_in(registry, empties, [&](PyObject* each) { return !graph.is_reached(each); });
  registry.is_in_use = std::ranges::any_of(registry.containers.all(), [&](PyObject* each) {
    return graph.is_reached(each) && holds_mortal(each, true);
  });
  return false;
}

// Finalises objects held only by unreachable containers. With `empties`, it also frees them.
void let_go(Registry& registry, bool empties) {
  const auto is_holder = [&](PyObject* each) { return holds_mortal(each, registry.is_in_use); };
  if (Py_IsInitialized() != 0 || std::ranges::none_of(registry.containers.all(), is_holder)) return;
  // This also puts each file before its buffer, which is the order in which they must be finalised.
  Py_DecRef(call_gc(registry, "collect"));
  const int was_enabled = PyGC_Disable();
  for (int round = 0; round < kMostRounds && let_go_once(registry, empties); ++round) {
  }
  if (was_enabled != 0) PyGC_Enable();
  Py_DecRef(call_gc(registry, "collect"));
}

// Runs at the end of shutdown's first step, which empties sys.modules. CPython next clears the
// surviving modules, and finally `sys`, starting with its private names. So this leaves two more
// hooks in `sys`, under a private name and a public one.
void after_modules_are_dropped(PyObject* capsule) {
  let_go(registry_in(capsule), false);
  if (Py_IsInitialized() != 0) return;
  for (const char* name : {"_epochalloc_shared", "epochalloc_shared"}) {
    PyObject* hook = PyCapsule_New(&registry_in(capsule), nullptr,
                                   [](PyObject* own) { let_go(registry_in(own), true); });
    if (hook == nullptr || PySys_SetObject(name, hook) != 0) PyErr_Clear();
    Py_DecRef(hook);
  }
}

// The interpreter drops its dict when all modules have gone, just before its last collection.
void at_the_very_end(PyObject* capsule) {
  Registry& registry = registry_in(capsule);
  if (registry.are_immortal) leave_stand_in(registry, true, [](PyObject*) { return true; });
  Py_DecRef(registry.gc);
  registry.~Registry();
  std::free(&registry);
}

PyObject* begin_exit(PyObject* capsule, PyObject* /*unused*/) {
  Registry& registry = registry_in(capsule);
  if (registry.are_immortal) {
    PyObject* hook = PyCapsule_New(&registry, nullptr, after_modules_are_dropped);
    if (hook != nullptr) PyDict_SetItemString(PyImport_GetModuleDict(), kName, hook);
    Py_DecRef(hook);
    return PyErr_Occurred() != nullptr ? nullptr : Py_BuildValue("");
  }
  for (PyObject* container : registry.containers.all()) {
    if (PyObject_GC_IsTracked(container) == 0) PyObject_GC_Track(container);
  }
  while (registry.containers.size() != 0) Py_DecRef(registry.containers.pop());
  return Py_BuildValue("");
}

PyMethodDef begin_exit_method = {"epochalloc_share_at_exit", begin_exit, METH_NOARGS, nullptr};

bool fill(Registry& registry, PyObject* capsule) {
  PyObject* gc = PyImport_ImportModule("gc");
  registry.gc = gc != nullptr ? PyDict_Copy(PyModule_GetDict(gc)) : nullptr;
  Py_DecRef(gc);
  if (registry.gc == nullptr) return false;
  PyObject* header = PyObject_GetAttrString(as_object(&PyTuple_Type), "__basicsize__");
  if (header == nullptr) return false;
  registry.tuple_header_bytes = PyLong_AsSsize_t(header);
  Py_DecRef(header);
  registry.stand_in_type = PyType_FromSpec(&stand_in_spec);
  PyObject* atexit = registry.stand_in_type != nullptr ? PyImport_ImportModule("atexit") : nullptr;
  if (atexit == nullptr) return false;
  PyObject* done = PyObject_CallMethod(atexit, "register", "N",
                                       PyCFunction_NewEx(&begin_exit_method, capsule, nullptr));
  Py_DecRef(atexit);
  Py_DecRef(done);
  return done != nullptr;
}

}  // namespace

Buffer<PyObject*>* shared_containers(bool are_immortal) {
  PyObject* dict = PyInterpreterState_GetDict(PyInterpreterState_Get());
  if (PyObject* known = dict != nullptr ? PyDict_GetItemString(dict, kName) : nullptr) {
    return &registry_in(known).containers;
  }
  void* memory = dict != nullptr ? std::malloc(sizeof(Registry)) : nullptr;
  PyObject* capsule = memory != nullptr ? PyCapsule_New(memory, nullptr, at_the_very_end) : nullptr;
  if (capsule == nullptr) {
    std::free(memory);
    PyErr_NoMemory();
    return nullptr;
  }
  auto* registry = new (memory) Registry;
  const bool done = fill(*registry, capsule) && PyDict_SetItemString(dict, kName, capsule) == 0;
  registry->are_immortal = done && are_immortal;
  Py_DecRef(capsule);
  return done ? &registry->containers : nullptr;
}

}  // namespace epochalloc::sharing
