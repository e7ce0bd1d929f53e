// Lets go of what shared containers hold as the interpreter ends, so that it is finalised as usual.
//
// Before 3.12 the containers are simply handed back. An immortal one cannot be, since its count of
// references is lost. So once the modules have been dropped, those that nothing reaches any more
// get a stand-in, which reports their references to the cycle collector as its own, and is garbage.
#pragma once

#include <Python.h>

#include "python_hook/sharing/buffer.h"

namespace epochalloc::sharing {

// The containers that this interpreter has shared. Null, with an exception, on failure.
// Unless they `are_immortal`, each entry owns a reference.
Buffer<PyObject*>* shared_containers(bool are_immortal);

}  // namespace epochalloc::sharing
