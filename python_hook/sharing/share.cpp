// No Python code runs during the walk, and the GIL stays held, so it borrows every reference.
#include "python_hook/sharing/share.h"

#include <dlfcn.h>

#include <cstring>

#include "python_hook/sharing/at_exit.h"
#include "python_hook/sharing/objects.h"

namespace epochalloc::sharing {
namespace {

enum class Kind : uint8_t {
  kUnseen,
  kAtom,       // plain, and refers to nothing
  kPlain,      // deallocating it would do nothing but drop references
  kOpaque,     // of another extension type
  kFinalised,  // has a finaliser
  kCode        // a module, class or Python function, which is never looked into
};

struct Type {
  PyTypeObject* key;
  Kind kind = Kind::kUnseen;
  size_t shared = 0;
  size_t left = 0;
};

struct Node {
  PyObject* key;
  uint32_t last_edge = 0;  // a position plus 1, or 0
  bool is_data = false;    // reached through plain objects alone
  bool must_die = false;   // it, or something that it holds, has a finaliser or a weak reference
};

// One of the references to a node.
struct Edge {
  uint32_t holder;
  uint32_t previous;
};

struct Rules {
  PyObject* plain_types = nullptr;
  PyObject* code_types = nullptr;
  PyTypeObject* ordinary_class = nullptr;
  PyObject* count_weak_references = nullptr;
  int is_immortality_safe = 0;
};

// CPython exports _Py_SetImmortal from 3.14. Before that, a refcount of UINT32_MAX means immortal.
void make_immortal(PyObject* object) {
  using SetImmortal = void (*)(PyObject*);
  static constinit SetImmortal set_immortal = nullptr;
  static constinit bool has_looked = false;
  if (!std::exchange(has_looked, true)) {
    set_immortal = reinterpret_cast<SetImmortal>(dlsym(RTLD_DEFAULT, "_Py_SetImmortal"));
  }
  if (set_immortal != nullptr) return set_immortal(object);
  const Py_ssize_t count = UINT32_MAX;
  std::memcpy(object, &count, sizeof count);
}

class Walk {
 public:
  Walk(const Rules& rules, Buffer<PyObject*>& shared) : rules_(rules), shared_(shared) {}

  // False if memory is exhausted. Only a part has been shared then.
  bool run(PyObject* roots) {
    for (Py_ssize_t index = 0; index < PyTuple_Size(roots); ++index) {
      if (!reach(PyTuple_GetItem(roots, index))) return false;
    }
    // Objects behind opaque ones are not shared, only searched for finalisers, so they come second.
    if (!look_into_nodes(true) || !look_into_nodes(false) || !spread_mortality()) return false;
    return std::ranges::all_of(nodes_.all(), [this](const Node& node) { return settle(node); });
  }

  PyObject* result() {
    PyObject* counts = PyList_New(0);
    for (const Type& type : types_.all()) {
      PyObject* row = Py_BuildValue("Onn", type.key, type.shared, type.left);
      if (counts != nullptr && (row == nullptr || PyList_Append(counts, row) != 0))
        Py_CLEAR(counts);
      Py_DecRef(row);
    }
    return counts;
  }

 private:
  static constexpr uint32_t kNone = UINT32_MAX;

  static bool is_among(PyObject* types, PyTypeObject* type, bool or_subclass) {
    for (Py_ssize_t index = 0; index < PyTuple_Size(types); ++index) {
      auto* listed = reinterpret_cast<PyTypeObject*>(PyTuple_GetItem(types, index));
      if (type == listed || (or_subclass && PyType_IsSubtype(type, listed) != 0)) return true;
    }
    return false;
  }

  Kind classify(PyTypeObject* type) const {
    if (is_among(rules_.code_types, type, true)) return Kind::kCode;
    if (PyType_GetSlot(type, Py_tp_finalize) != nullptr ||
        PyType_GetSlot(type, Py_tp_del) != nullptr) {
      return Kind::kFinalised;
    }
    const void* ordinary_death = PyType_GetSlot(rules_.ordinary_class, Py_tp_dealloc);
    PyTypeObject* base = type;
    while (!is_among(rules_.plain_types, base, false)) {
      if (PyType_GetSlot(base, Py_tp_dealloc) != ordinary_death) return Kind::kOpaque;
      base = slot_of<PyTypeObject*>(base, Py_tp_base);
    }
    return base == type && PyType_IS_GC(type) == 0 ? Kind::kAtom : Kind::kPlain;
  }

  // For an object that reach() has seen.
  Type& type_of(PyObject* object) { return types_[types_.find_or_add(Py_TYPE(object))]; }

  bool reach(PyObject* object) {
    const uint32_t type_position = types_.find_or_add(Py_TYPE(object));
    if (type_position == kNone) return false;
    Type& type = types_[type_position];
    if (type.kind == Kind::kUnseen) type.kind = classify(type.key);
    if (type.kind == Kind::kAtom) {
      if (is_in_data_) share_atom(object, type);
      return true;
    }
    const uint32_t position = nodes_.find_or_add(object);
    if (position == kNone) return false;
    nodes_[position].is_data |= is_in_data_;
    if (holder_ == kNone || type.kind == Kind::kCode) return true;
    if (edges_.size() >= kNone || !edges_.push({holder_, nodes_[position].last_edge})) return false;
    nodes_[position].last_edge = static_cast<uint32_t>(edges_.size());
    return true;
  }

  void share_atom(PyObject* object, Type& type) const {
    if (rules_.is_immortality_safe == 0 || is_immortal(object)) return;
    // A string caches its hash on first use, which would copy its page after the fork. Hash it now.
    if (type.key == &PyUnicode_Type) PyObject_Hash(object);
    make_immortal(object);
    ++type.shared;
  }

  bool look_into(PyObject* object) {
    const auto visit = [](PyObject* found, void* walk) {
      return found == nullptr || static_cast<Walk*>(walk)->reach(found) ? 0 : -1;
    };
    // A dict's tp_traverse may skip its string keys, so visit them here.
    PyObject* key = nullptr;
    for (Py_ssize_t cursor = 0;
         PyDict_Check(object) && PyDict_Next(object, &cursor, &key, nullptr);) {
      if (PyUnicode_CheckExact(key) && !reach(key)) return false;
    }
    return traverse(object, visit, this) == 0;
  }

  bool look_into_nodes(bool data) {
    is_in_data_ = data;
    for (holder_ = 0; holder_ < nodes_.size(); ++holder_) {
      const Node node = nodes_[holder_];
      const Kind kind = type_of(node.key).kind;
      if (kind == Kind::kCode || data != (node.is_data && kind == Kind::kPlain)) continue;
      nodes_[holder_].must_die = kind == Kind::kFinalised || has_weak_references(node.key);
      if (kind != Kind::kFinalised && !look_into(node.key)) return false;
    }
    return true;
  }

  bool has_weak_references(PyObject* object) const {
    PyObject* count = PyCFunction_GetFunction(rules_.count_weak_references)(
        PyCFunction_GetSelf(rules_.count_weak_references), object);
    const bool has_any = count == nullptr || PyObject_IsTrue(count) != 0;
    Py_DecRef(count);
    PyErr_Clear();
    return has_any;
  }

  // Spreads must_die to an object's holders, since an immortal holder would keep it alive forever.
  bool spread_mortality() {
    Buffer<uint32_t> waiting;
    for (uint32_t position = 0; position < nodes_.size(); ++position) {
      if (nodes_[position].must_die && !waiting.push(position)) return false;
    }
    for (size_t next = 0; next < waiting.size(); ++next) {
      for (uint32_t edge = nodes_[waiting[next]].last_edge; edge != 0;
           edge = edges_[edge - 1].previous) {
        const uint32_t holder = edges_[edge - 1].holder;
        if (!std::exchange(nodes_[holder].must_die, true) && !waiting.push(holder)) return false;
      }
    }
    return true;
  }

  bool settle(const Node& node) {
    Type& type = type_of(node.key);
    if (!node.is_data || type.kind == Kind::kCode) return true;
    if (type.kind != Kind::kPlain || node.must_die) {
      ++type.left;
      return true;
    }
    if (is_immortal(node.key)) return true;
    const bool is_container = PyType_IS_GC(type.key) != 0;
    if (is_container && !shared_.push(node.key)) return false;
    if (PyObject_GC_IsTracked(node.key) != 0) PyObject_GC_UnTrack(node.key);
    if (rules_.is_immortality_safe != 0) {
      make_immortal(node.key);
      ++type.shared;
    } else {
      // Deallocators expect a tracked object, so keep it alive until it is tracked again at exit.
      if (is_container) Py_IncRef(node.key);
      ++type.left;
    }
    return true;
  }

  const Rules& rules_;
  Buffer<PyObject*>& shared_;
  Table<Type> types_;
  Table<Node> nodes_;
  Buffer<Edge> edges_;
  uint32_t holder_ = kNone;  // the node being looked into
  bool is_in_data_ = true;
};

}  // namespace

PyObject* share(PyObject* /*module*/, PyObject* arguments) {
  PyObject* roots = nullptr;
  Rules rules;
  if (PyArg_ParseTuple(arguments, "O!O!O!O!O!p", &PyTuple_Type, &roots, &PyTuple_Type,
                       &rules.plain_types, &PyTuple_Type, &rules.code_types, &PyType_Type,
                       &rules.ordinary_class, &PyCFunction_Type, &rules.count_weak_references,
                       &rules.is_immortality_safe) == 0) {
    return nullptr;
  }
  Buffer<PyObject*>* shared = shared_containers(rules.is_immortality_safe != 0);
  if (shared == nullptr) return nullptr;
  Walk walk(rules, *shared);
  if (!walk.run(roots)) return PyErr_NoMemory();
  // A collection's finalisers could drop what the walk has borrowed.
  const int was_enabled = PyGC_Disable();
  PyObject* result = walk.result();
  if (was_enabled != 0) PyGC_Enable();
  return result;
}

}  // namespace epochalloc::sharing
