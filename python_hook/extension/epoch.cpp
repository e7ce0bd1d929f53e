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
  epochalloc_label label;
  uint32_t entries;  // `with` blocks that have entered this object and not yet left
};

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

PyObject* decorate(PyObject* function, epochalloc_label label) {
  PyObject* module = PyImport_ImportModule("epochalloc._decorator");
  if (module == nullptr) return nullptr;
  const char* text = label == 0 ? nullptr : epochalloc_label_text(label);
  PyObject* wrapper = PyObject_CallMethod(module, "decorate", "Oz", function, text);
  Py_DecRef(module);
  return wrapper;
}

epochalloc_epoch begin(const Epoch& epoch) {
  return epoch.mark != nullptr
             ? epochalloc_private_epoch_begin_marked(epoch.label, marks::is_in_event_loop() ? 1 : 0)
             : epochalloc_epoch_begin(epoch.label);
}

PyObject* enter(PyObject* self, PyObject* /*unused*/) {
  Epoch& epoch = as_epoch(self);
  // It may run finalisers, so the object is read only afterwards.
  pacer::begin_message();
  Py_BEGIN_CRITICAL_SECTION(self);
  if (epoch.entries++ == 0) {
    epoch.mark = marks::open(epoch.label);
    epoch.handle = begin(epoch);
  }
  marks::add_to_context(epoch.mark);
  Py_END_CRITICAL_SECTION();
  return none();
}

// Where blocks share the object, each one's exit ends an epoch, and the rest go on in a new one.
PyObject* leave(PyObject* self, PyObject* const* /*exception*/, Py_ssize_t /*count*/) {
  Epoch& epoch = as_epoch(self);
  epochalloc_epoch handle{};
  Py_BEGIN_CRITICAL_SECTION(self);
  if (epoch.entries != 0) {
    handle = std::exchange(epoch.handle, {});
    if (--epoch.entries != 0) {
      epoch.handle = begin(epoch);
    } else {
      marks::close(std::exchange(epoch.mark, nullptr));
    }
  }
  Py_END_CRITICAL_SECTION();
  // Finalisers may use the object, so it is in order by now. What they free goes back next.
  pacer::end_message();
  epochalloc_epoch_end(&handle);
  return none();
}

PyObject* call(PyObject* self, PyObject* arguments, PyObject* keywords) {
  if (PyTuple_Size(arguments) == 1 && keywords == nullptr) {
    return decorate(PyTuple_GetItem(arguments, 0), as_epoch(self).label);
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

// The one optional argument of epoch(), or null with an exception set.
PyObject* label_argument(PyObject* const* arguments, Py_ssize_t positional, PyObject* keywords) {
  const Py_ssize_t count = positional + (keywords == nullptr ? 0 : PyTuple_Size(keywords));
  if (count == 0) return Py_None;
  if (count == 1 && (positional == 1 || PyUnicode_CompareWithASCIIString(
                                            PyTuple_GetItem(keywords, 0), "label") == 0)) {
    return arguments[0];
  }
  PyErr_SetString(PyExc_TypeError, "epoch() takes one optional argument, 'label'");
  return nullptr;
}

PyObject* make_epoch(PyObject* module, PyObject* const* arguments, Py_ssize_t positional,
                     PyObject* keywords) {
  PyObject* argument = label_argument(arguments, positional, keywords);
  if (argument == nullptr) return nullptr;
  epochalloc_label label = 0;
  if (argument != Py_None) {
    if (!PyUnicode_Check(argument)) {
      if (PyCallable_Check(argument)) return decorate(argument, 0);
      return PyErr_Format(PyExc_TypeError, "an epoch's label must be a str, not %R",
                          Py_TYPE(argument));
    }
    if (!intern_label(argument, label)) return nullptr;
  }
  Epoch* epoch = PyObject_New(Epoch, state_of(module).epoch_type);
  if (epoch == nullptr) return nullptr;
  epoch->handle = {};
  epoch->mark = nullptr;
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

// A label for the rest of this thread or task, with no epoch, since it is no message.
PyObject* label_context(PyObject* /*module*/, PyObject* arguments) {
  PyObject* text = nullptr;
  epochalloc_label label = 0;
  if (!PyArg_ParseTuple(arguments, "U", &text) || !intern_label(text, label)) return nullptr;
  PyObject* mark = marks::open(label);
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
     "epoch(label=None)\n--\n\n"
     "Marks one message's work, as a context manager or a decorator.\n\n"
     "Spare memory is released when the epoch ends. Every object stays valid."},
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
