// Releases what shared containers hold at interpreter shutdown, so that it is finalised as usual.
//
// Before 3.12 the containers are just tracked again and dereferenced. Immortal ones cannot be, as
// their reference counts are lost. So once the modules are gone, the unreachable ones get a
// stand-in: a garbage object that reports their references to the cycle collector as its own.
#pragma once

#include <Python.h>

#include "python_hook/sharing/buffer.h"

namespace epochalloc::sharing {

// The containers that this interpreter has shared. Null, with an exception, on failure.
// Unless they `are_immortal`, each entry owns a reference.
Buffer<PyObject*>* shared_containers(bool are_immortal);

}  // namespace epochalloc::sharing
