// epochalloc.epoch, in C++ because a worker pays for it on every message.
#pragma once

#include <Python.h>

namespace epochalloc::extension {

// One for each interpreter that imports the module.
struct ModuleState {
  PyTypeObject* epoch_type;
};

inline ModuleState& state_of(PyObject* module) {
  return *static_cast<ModuleState*>(PyModule_GetState(module));
}

// Adds the type Epoch and the function epoch() to the module. Returns 0, or -1 with an exception.
int add_epoch(PyObject* module);

}  // namespace epochalloc::extension
