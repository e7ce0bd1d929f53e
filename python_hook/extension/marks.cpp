#include "python_hook/extension/marks.h"

#include <dlfcn.h>

#include <initializer_list>

#include "alloc/base/relaxed.h"
#include "alloc/process/context_api.h"
#include "alloc/process/private_api.h"
#include "python_hook/extension/interrupt.h"

namespace epochalloc::extension::marks {
namespace {

// An epoch that is nested more deeply than this in one context displaces the outermost's label.
constexpr Py_ssize_t kMostMarks = 16;
// Enough for the trie that holds them to have every kind of node.
constexpr int kTrialVariables = 48;

struct Mark {
  PyObject base;
  Relaxed<uint64_t> state;
};

// Every version exports these, but they are outside the stable ABI.
struct ContextCalls {
  PyObject* (*new_context)();
  int (*enter)(PyObject*);
  int (*exit)(PyObject*);
  PyObject* (*new_variable)(const char*, PyObject*);
  int (*get)(PyObject*, PyObject*, PyObject**);
  PyObject* (*set)(PyObject*, PyObject*);
};

// Set as the main interpreter imports the extension. The core reads them, so they are never freed.
constinit ContextCalls calls = {};
constinit PyObject* the_variable = nullptr;
constinit PyTypeObject* mark_type = nullptr;
constinit PyObject* modules = nullptr;       // sys.modules, which must not be asked for at exit
constinit PyObject* asyncio_name = nullptr;  // of the part of asyncio that is written in C
constinit PyObject* get_loop_name = nullptr;
constinit Relaxed<uint64_t> last_serial;

Relaxed<uint64_t>& state_of(PyObject* mark) { return reinterpret_cast<Mark*>(mark)->state; }

bool is_main_interpreter() { return PyInterpreterState_GetID(PyInterpreterState_Get()) == 0; }

// Up to 3.11 an allocation may collect, and a finaliser that then sets any variable frees the trie
// that is being copied.
class NoCollection {
 public:
#ifndef Py_GIL_DISABLED
  NoCollection() : was_enabled_(PyGC_Disable() != 0) {}
  ~NoCollection() {
    if (was_enabled_) PyGC_Enable();
  }
  NoCollection(const NoCollection&) = delete;
  NoCollection& operator=(const NoCollection&) = delete;

 private:
  bool was_enabled_;
#endif
};

template <class Function>
bool find(Function*& function, const char* name) {
  function = reinterpret_cast<Function*>(dlsym(RTLD_DEFAULT, name));
  // The host's next dlerror() must not see our failure.
  if (function == nullptr) dlerror();
  return function != nullptr;
}

bool find_calls() {
  return find(calls.new_context, "PyContext_New") && find(calls.enter, "PyContext_Enter") &&
         find(calls.exit, "PyContext_Exit") && find(calls.new_variable, "PyContextVar_New") &&
         find(calls.get, "PyContextVar_Get") && find(calls.set, "PyContextVar_Set");
}

PyTypeObject* make_mark_type() {
  PyType_Slot slots[] = {{}};
  PyType_Spec spec = {"epochalloc._native.Mark", sizeof(Mark), 0,
                      Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
  return reinterpret_cast<PyTypeObject*>(PyType_FromSpec(&spec));
}

PyObject* make_mark(epochalloc_label label) {
  PyObject* mark = PyType_GenericAlloc(mark_type, 0);
  if (mark == nullptr) {
    PyErr_Clear();
    return nullptr;
  }
  state_of(mark).set(last_serial.add_shared(1) << kMarkSerialShift | label);
  return mark;
}

int tuple_header_bytes() {
  PyObject* size =
      PyObject_GetAttrString(reinterpret_cast<PyObject*>(&PyTuple_Type), "__basicsize__");
  const long bytes = size != nullptr ? PyLong_AsLong(size) : 0;
  Py_DecRef(size);
  return static_cast<int>(bytes);
}

// Whether the core finds a mark that is put in `context`, which the thread has entered.
bool core_can_read(PyObject* context) {
  for (int count = 0; count < kTrialVariables; ++count) {
    PyObject* other = calls.new_variable("trial", nullptr);
    if (other == nullptr) return false;
    Py_DecRef(calls.set(other, Py_None));
    Py_DecRef(other);
  }
  PyObject* mark = make_mark(1);
  if (mark == nullptr) return false;
  add_to_context(mark);
  const epochalloc_private_marks layout = {
      .this_thread = reinterpret_cast<void* (*)()>(PyGILState_GetThisThreadState),
      .context = context,
      .variable = the_variable,
      .variable_hash = PyObject_Hash(the_variable),
      .mark_type = mark_type,
      .object_bytes = sizeof(PyObject),
      .tuple_bytes = tuple_header_bytes(),
  };
  const bool can_read = epochalloc_private_follow_marks(&layout, state_of(mark).get()) != 0;
  close(mark);
  return can_read;
}

// The host may start Python again, or unload it.
void forget() {
  epochalloc_private_follow_marks(nullptr, 0);
  epochalloc_private_set_interrupt(nullptr, nullptr);
  the_variable = nullptr;
}

}  // namespace

void prepare() {
  if (!is_main_interpreter() || the_variable != nullptr || !find_calls()) return;
  [[maybe_unused]] const NoCollection no_collection;
  modules = PyImport_GetModuleDict();
  Py_IncRef(modules);
  asyncio_name = PyUnicode_InternFromString("_asyncio");
  get_loop_name = PyUnicode_InternFromString("_get_running_loop");
  mark_type = PyErr_Occurred() == nullptr ? make_mark_type() : nullptr;
  if (mark_type != nullptr) the_variable = calls.new_variable("epochalloc", nullptr);
  PyObject* context = the_variable != nullptr ? calls.new_context() : nullptr;
  bool works = context != nullptr && calls.enter(context) == 0;
  if (works) {
    works = core_can_read(context) && Py_AtExit(forget) == 0;
    calls.exit(context);
  }
  Py_DecRef(context);
  PyErr_Clear();
  works ? prepare_interrupts() : forget();
}

PyObject* variable() { return is_main_interpreter() ? the_variable : nullptr; }

bool is_in_event_loop() {
  PyObject* asyncio = PyDict_GetItem(modules, asyncio_name);
  if (asyncio == nullptr || !PyModule_Check(asyncio)) return false;
  PyObject* get_loop = PyDict_GetItem(PyModule_GetDict(asyncio), get_loop_name);
  if (get_loop == nullptr || !PyCFunction_Check(get_loop)) return false;
  PyObject* loop = PyObject_CallNoArgs(get_loop);
  if (loop == nullptr) PyErr_Clear();
  const bool is_running = loop != nullptr && loop != Py_None;
  Py_DecRef(loop);
  return is_running;
}

PyObject* open(epochalloc_label label, bool has_limit) {
  // Asking sooner would have an import read the settings, and warn of faults that `run` reports.
  if (epochalloc_enabled() == 0 || variable() == nullptr) return nullptr;
  // With no label, an epoch needs a mark only to be told from other tasks' epochs.
  if (label == 0 && !has_limit && !is_in_event_loop()) return nullptr;
  return make_mark(label != 0 ? label : epochalloc_private_open_label());
}

void attach(PyObject* mark, const epochalloc_epoch& epoch) {
  if (mark != nullptr) state_of(mark).set(with_message_of(state_of(mark).get(), epoch));
}

void add_to_context(PyObject* mark) {
  if (mark == nullptr) return;
  [[maybe_unused]] const NoCollection no_collection;
  PyObject* kept[kMostMarks] = {mark};  // the newest first
  Py_ssize_t count = 1;
  PyObject* earlier = nullptr;
  // Any code can find the variable in a context, and set it to anything.
  if (calls.get(the_variable, nullptr, &earlier) == 0 && earlier != nullptr &&
      PyTuple_CheckExact(earlier)) {
    for (Py_ssize_t index = PyTuple_Size(earlier); index-- > 0 && count < kMostMarks;) {
      PyObject* other = PyTuple_GetItem(earlier, index);
      if (Py_TYPE(other) == mark_type && other != mark && state_of(other).get() != 0) {
        kept[count++] = other;
      }
    }
  }
  PyObject* tuple = PyTuple_New(count);
  for (Py_ssize_t index = 0; tuple != nullptr && index < count; ++index) {
    Py_IncRef(kept[index]);
    PyTuple_SetItem(tuple, count - 1 - index, kept[index]);
  }
  PyObject* token = tuple != nullptr ? calls.set(the_variable, tuple) : nullptr;
  // Out of memory, the epoch goes without its label.
  if (token == nullptr) PyErr_Clear();
  for (PyObject* object : {token, tuple, earlier}) Py_DecRef(object);
}

void rename(PyObject* mark, epochalloc_label label) {
  if (mark == nullptr) return;
  state_of(mark).set((state_of(mark).get() & ~uint64_t{0xff}) | label);
  epochalloc_private_mark_renamed(state_of(mark).get());
}

void close(PyObject* mark) {
  if (mark != nullptr) state_of(mark).set(0);
  Py_DecRef(mark);
}

}  // namespace epochalloc::extension::marks
