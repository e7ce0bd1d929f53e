#include "python_hook/extension/self_method.h"

namespace epochalloc::extension {
namespace {

PyObject* bind(PyObject* self, PyObject* object, PyObject* /*type*/) {
  PyObject* bound = object != nullptr ? object : self;
  Py_IncRef(bound);
  return bound;
}

// type(x).name(x, *args), as contextlib.ExitStack calls it.
PyObject* call_unbound(PyObject* /*self*/, PyObject* arguments, PyObject* keywords) {
  PyObject* object = PyTuple_GetItem(arguments, 0);
  if (object == nullptr) return nullptr;
  PyObject* rest = PyTuple_GetSlice(arguments, 1, PyTuple_Size(arguments));
  if (rest == nullptr) return nullptr;
  PyObject* result = PyObject_Call(object, rest, keywords);
  Py_DecRef(rest);
  return result;
}

PyType_Slot method_slots[] = {
    {Py_tp_descr_get, reinterpret_cast<void*>(bind)},
    {Py_tp_call, reinterpret_cast<void*>(call_unbound)},
    {},
};

PyType_Spec method_spec = {"epochalloc._native.SelfMethod", sizeof(PyObject), 0,
                           Py_TPFLAGS_DEFAULT | Py_TPFLAGS_IMMUTABLETYPE, method_slots};

}  // namespace

PyObject* make_self_method() {
  PyObject* type = PyType_FromSpec(&method_spec);
  if (type == nullptr) return nullptr;
  PyObject* method = PyObject_CallNoArgs(type);
  Py_DecRef(type);
  return method;
}

}  // namespace epochalloc::extension
