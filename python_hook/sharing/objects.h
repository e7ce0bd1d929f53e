// Helpers for inspecting any object, which the stable ABI does not provide.
#pragma once

#include <Python.h>

#include <cstdint>

namespace epochalloc::sharing {

inline PyObject* as_object(PyTypeObject* type) { return reinterpret_cast<PyObject*>(type); }

template <class Function>
Function slot_of(PyTypeObject* type, int slot) {
  return reinterpret_cast<Function>(PyType_GetSlot(type, slot));
}

inline bool is_immortal(PyObject* object) { return static_cast<int32_t>(Py_REFCNT(object)) < 0; }

inline int traverse(PyObject* object, visitproc visit, void* context) {
  if (PyType_IS_GC(Py_TYPE(object)) == 0) return 0;
  return slot_of<traverseproc>(Py_TYPE(object), Py_tp_traverse)(object, visit, context);
}

template <class Visit>
void for_each_referent(PyObject* object, Visit visit) {
  traverse(
      object,
      [](PyObject* referent, void* context) {
        if (referent != nullptr) (*static_cast<Visit*>(context))(referent);
        return 0;
      },
      &visit);
}

}  // namespace epochalloc::sharing
