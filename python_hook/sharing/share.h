// The native half of epochalloc.share(). See docs/prefork.md.
#pragma once

#include <Python.h>

namespace epochalloc::sharing {

// The arguments and the result are described in _native.pyi.
PyObject* share(PyObject* module, PyObject* arguments);

}  // namespace epochalloc::sharing
