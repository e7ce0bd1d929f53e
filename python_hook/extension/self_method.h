// A method that, bound to an object, is that object: `x.name(*args)` is `x(*args)`.
//
// Before 3.14, `with` allocates a bound __enter__ and a bound __exit__, which for an epoch costs
// more than all the rest. An object that tells the two calls apart by their arguments needs
// neither.
#pragma once

#include <Python.h>

namespace epochalloc::extension {

// A new reference to the descriptor, or null with an exception set.
PyObject* make_self_method();

}  // namespace epochalloc::extension
