#include "python_hook/extension/epoch.h"

#include <epochalloc/epochalloc.h>

#include <utility>

#include "alloc/process/context_api.h"
#include "alloc/process/private_api.h"
#include "python_hook/extension/marks.h"
#include "python_hook/pacer/pacer.h"

// The GIL guards an Epoch that threads share. Without one, the object's own lock does.
#ifndef Py_GIL_DISABLED
#undef Py_BEGIN_CRITICAL_SECTION
#undef Py_END_CRITICAL_SECTION
#define Py_BEGIN_CRITICAL_SECTION(object)
#define Py_END_CRITICAL_SECTION()
#endif

namespace epochalloc::extension {
namespace {

struct Epoch {
  PyObject base;
  epochalloc_epoch handle;  // open while `entries` is not 0
  PyObject* mark;           // likewise; null if the label goes with the thread
  uint64_t limit_bytes;     // as epochalloc_epoch_begin_limited takes it
  epochalloc_label label;
  uint32_t entries;  // `with` blocks that have entered this object and not yet left
};

// The main interpreter calls it as each epoch is about to end.
constinit PyObject* listener = nullptr;

Epoch& as_epoch(PyObject* object) { return *reinterpret_cast<Epoch*>(object); }

// One binary runs on every version. From 3.12 on, Py_RETURN_NONE takes no reference, which 3.10
// needs. Before, it and Py_INCREF alter the counts of objects that later versions make immortal.
PyObject* none() {
  Py_IncRef(Py_None);
  return Py_None;
}

// False, with an exception set, on failure.
bool intern_label(PyObject* text, epochalloc_label& label) {
  Py_ssize_t length = 0;
  if (const char* utf8 = PyUnicode_AsUTF8AndSize(text, &length)) {
    label = epochalloc_label_of(utf8, static_cast<size_t>(length));
    return true;
  }
  // A label made from a file name or a request may hold surrogates, which must not fail a message.
  PyErr_Clear();
  PyObject* escaped = PyUnicode_AsEncodedString(text, "utf-8", "backslashreplace");
  if (escaped == nullptr) return false;
  label =
      epochalloc_label_of(PyBytes_AsString(escaped), static_cast<size_t>(PyBytes_Size(escaped)));
  Py_DecRef(escaped);
  return true;
}

// False, with an exception set, on failure.
bool read_limit(PyObject* limit, uint64_t& limit_bytes) {
  if (limit == Py_None) return true;
  if (PyBool_Check(limit) || !(PyLong_Check(limit) || PyUnicode_Check(limit))) {
    PyErr_Format(PyExc_TypeError, "an epoch's limit must be an int or a str, not %R",
                 Py_TYPE(limit));
    return false;
  }
  PyObject* text = PyObject_Str(limit);
  const char* utf8 = text != nullptr ? PyUnicode_AsUTF8AndSize(text, nullptr) : nullptr;
  const bool is_valid = utf8 != nullptr && epochalloc_private_parse_limit(utf8, &limit_bytes) != 0;
  Py_DecRef(text);
  if (!is_valid) {
    PyErr_Format(PyExc_ValueError,
                 "an epoch's limit must be a size such as '500M', or 'auto' or 'off', not %R",
                 limit);
  }
  return is_valid;
}

PyObject* limit_as_object(uint64_t limit_bytes) {
  if (limit_bytes == 0) return none();
  if (limit_bytes == EPOCHALLOC_LIMIT_AUTO) return PyUnicode_FromString("auto");
  return PyLong_FromUnsignedLongLong(limit_bytes == EPOCHALLOC_LIMIT_NONE ? 0 : limit_bytes);
}

PyObject* decorate(PyObject* function, epochalloc_label label, uint64_t limit_bytes) {
  PyObject* module = PyImport_ImportModule("epochalloc._decorator");
  if (module == nullptr) return nullptr;
  const char* text = label == 0 ? nullptr : epochalloc_label_text(label);
  PyObject* wrapper =
      PyObject_CallMethod(module, "decorate", "OzN", function, text, limit_as_object(limit_bytes));
  Py_DecRef(module);
  return wrapper;
}

void begin(Epoch& epoch) {
  if (epoch.mark == nullptr) {
    epoch.handle = epochalloc_epoch_begin_limited(epoch.label, epoch.limit_bytes);
    return;
  }
  epoch.handle = epochalloc_private_epoch_begin_marked(
      epoch.label, marks::is_in_event_loop() ? 1 : 0, epoch.limit_bytes);
  marks::attach(epoch.mark, epoch.handle);
}

PyObject* enter(PyObject* self, PyObject* /*unused*/) {
  Epoch& epoch = as_epoch(self);
  // It may run finalisers, so the object is read only afterwards.
  pacer::begin_message();
  Py_BEGIN_CRITICAL_SECTION(self);
  if (epoch.entries++ == 0) {
    epoch.mark = marks::open(epoch.label, epoch.limit_bytes != 0);
    begin(epoch);
  } else {
    epochalloc_private_epoch_share(&epoch.handle);
  }
  marks::add_to_context(epoch.mark);
  Py_END_CRITICAL_SECTION();
  return none();
}

// Where blocks share the object, each one's exit ends an epoch, and the rest go on in a new one.
PyObject* leave(PyObject* self, PyObject* const* /*exception*/, Py_ssize_t /*count*/) {
  Epoch& epoch = as_epoch(self);
  if (listener != nullptr && marks::variable() != nullptr) {
    PyObject* result = PyObject_CallNoArgs(listener);
    if (result == nullptr) PyErr_WriteUnraisable(listener);
    Py_DecRef(result);
  }
  epochalloc_epoch handle{};
  Py_BEGIN_CRITICAL_SECTION(self);
  if (epoch.entries == 1) {
    handle = std::exchange(epoch.handle, {});
    marks::close(std::exchange(epoch.mark, nullptr));
  } else if (epoch.entries != 0) {
    marks::attach(epoch.mark, {});
    epochalloc_epoch_end(&epoch.handle);
    begin(epoch);
    epochalloc_private_epoch_share(&epoch.handle);
  }
  if (epoch.entries != 0) --epoch.entries;
  Py_END_CRITICAL_SECTION();
  // Finalisers may use the object, so it is in order by now. What they free goes back next.
  pacer::end_message();
  epochalloc_epoch_end(&handle);
  return none();
}

PyObject* call(PyObject* self, PyObject* arguments, PyObject* keywords) {
  if (PyTuple_Size(arguments) == 1 && keywords == nullptr) {
    return decorate(PyTuple_GetItem(arguments, 0), as_epoch(self).label,
                    as_epoch(self).limit_bytes);
  }
  return PyErr_Format(PyExc_TypeError, "an epoch is called with one function, to decorate it");
}

void destroy(PyObject* self) {
  marks::close(as_epoch(self).mark);
  epochalloc_epoch_end(&as_epoch(self).handle);
  PyTypeObject* type = Py_TYPE(self);
  PyObject_Free(self);
  Py_DECREF(type);
}

// False, with an exception set, on failure. The stable ABI has no parser for a fast call.
bool read_arguments(PyObject* const* arguments, Py_ssize_t positional, PyObject* keywords,
                    PyObject*& label, PyObject*& limit) {
  bool are_valid = positional <= 1;
  if (positional == 1) label = arguments[0];
  for (Py_ssize_t index = 0; keywords != nullptr && index < PyTuple_Size(keywords); ++index) {
    PyObject* name = PyTuple_GetItem(keywords, index);
    const bool is_limit = PyUnicode_CompareWithASCIIString(name, "limit") == 0;
    are_valid &=
        is_limit || (positional == 0 && PyUnicode_CompareWithASCIIString(name, "label") == 0);
    (is_limit ? limit : label) = arguments[positional + index];
  }
  if (!are_valid)
    PyErr_SetString(PyExc_TypeError, "epoch() takes an optional 'label', and the keyword 'limit'");
  return are_valid;
}

PyObject* make_epoch(PyObject* module, PyObject* const* arguments, Py_ssize_t positional,
                     PyObject* keywords) {
  PyObject* argument = Py_None;
  PyObject* limit = Py_None;
  uint64_t limit_bytes = 0;
  if (!read_arguments(arguments, positional, keywords, argument, limit) ||
      !read_limit(limit, limit_bytes))
    return nullptr;
  epochalloc_label label = 0;
  if (argument != Py_None) {
    if (!PyUnicode_Check(argument)) {
      if (PyCallable_Check(argument)) return decorate(argument, 0, limit_bytes);
      return PyErr_Format(PyExc_TypeError, "an epoch's label must be a str, not %R",
                          Py_TYPE(argument));
    }
    if (!intern_label(argument, label)) return nullptr;
  }
  Epoch* epoch = PyObject_New(Epoch, state_of(module).epoch_type);
  if (epoch == nullptr) return nullptr;
  epoch->handle = {};
  epoch->mark = nullptr;
  epoch->limit_bytes = limit_bytes;
  epoch->label = label;
  epoch->entries = 0;
  return &epoch->base;
}

PyObject* rename_epoch(PyObject* module, PyObject* arguments) {
  PyObject* self = nullptr;
  PyObject* text = nullptr;
  epochalloc_label label = 0;
  if (!PyArg_ParseTuple(arguments, "O!U", state_of(module).epoch_type, &self, &text) ||
      !intern_label(text, label)) {
    return nullptr;
  }
  Py_BEGIN_CRITICAL_SECTION(self);
  epochalloc_private_epoch_rename(&as_epoch(self).handle, label);
  marks::rename(as_epoch(self).mark, label);
  as_epoch(self).label = label;
  Py_END_CRITICAL_SECTION();
  return none();
}

PyObject* open_label(PyObject* /*module*/, PyObject* /*unused*/) {
  const epochalloc_label label = epochalloc_private_open_label();
  return Py_BuildValue("z", label == 0 ? nullptr : epochalloc_label_text(label));
}

PyObject* listen(PyObject* /*module*/, PyObject* function) {
  if (listener == nullptr && marks::variable() != nullptr &&
      Py_AtExit([] { listener = nullptr; }) == 0) {
    Py_IncRef(listener = function);
  }
  return none();
}

PyObject* open_cost(PyObject* /*module*/, PyObject* /*unused*/) {
  epochalloc_private_cost cost{};
  if (epochalloc_private_open_cost(&cost) == 0) return none();
  return Py_BuildValue("sLN", cost.label, cost.peak_bytes,
                       PyBool_FromLong(cost.is_approximate ? 1 : 0));
}

// A label for the rest of this thread or task, with no epoch, since it is no message.
PyObject* label_context(PyObject* /*module*/, PyObject* arguments) {
  PyObject* text = nullptr;
  epochalloc_label label = 0;
  if (!PyArg_ParseTuple(arguments, "U", &text) || !intern_label(text, label)) return nullptr;
  PyObject* mark = marks::open(label, false);
  marks::add_to_context(mark);
  Py_DecRef(mark);
  return none();
}

PyObject* marks_variable(PyObject* /*module*/, PyObject* /*unused*/) {
  PyObject* variable = marks::variable();
  Py_IncRef(variable);
  return variable != nullptr ? variable : none();
}

template <class Function>
PyCFunction as_method(Function* function) {
  return reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(function));
}

PyMethodDef methods[] = {
    {"__enter__", enter, METH_NOARGS, nullptr},
    {"__exit__", as_method(leave), METH_FASTCALL, nullptr},
    {},
};

PyType_Slot slots[] = {
    {Py_tp_doc, const_cast<char*>("What epoch() returns: a context manager and a decorator.")},
    {Py_tp_methods, methods},
    {Py_tp_call, reinterpret_cast<void*>(call)},
    {Py_tp_dealloc, reinterpret_cast<void*>(destroy)},
    {},
};

PyType_Spec spec = {"epochalloc.Epoch", sizeof(Epoch), 0,
                    Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};

PyMethodDef functions[] = {
    {"epoch", as_method(make_epoch), METH_FASTCALL | METH_KEYWORDS,
     "epoch(label=None, *, limit=None)\n--\n\n"
     "Marks one message's work, as a context manager or a decorator.\n\n"
     "Spare memory is released when the epoch ends. Every object stays valid.\n"
     "If the message grows by more than `limit`, such as '500M', it gets a MemoryError."},
    {"listen", listen, METH_O, nullptr},
    {"open_cost", open_cost, METH_NOARGS, nullptr},
    {"rename_epoch", rename_epoch, METH_VARARGS, nullptr},
    {"open_label", open_label, METH_NOARGS, nullptr},
    {"label_context", label_context, METH_VARARGS, nullptr},
    {"marks_variable", marks_variable, METH_NOARGS, nullptr},
    {},
};

}  // namespace

int add_epoch(PyObject* module) {
  PyObject* type = PyType_FromSpec(&spec);
  if (type == nullptr) return -1;
  state_of(module).epoch_type = reinterpret_cast<PyTypeObject*>(type);
  if (PyModule_AddType(module, state_of(module).epoch_type) != 0) return -1;
  marks::prepare();
  return PyModule_AddFunctions(module, functions);
}

}  // namespace epochalloc::extension
