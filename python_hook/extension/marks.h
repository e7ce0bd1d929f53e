// Keeps the labels of open epochs in a context variable, so that each follows its task through
// `await`, and goes wherever the context is copied. See alloc/process/context_api.h.
//
// None of these raises or runs Python code, and all take null for a mark.
#pragma once

#include <Python.h>
#include <epochalloc/epochalloc.h>

namespace epochalloc::extension::marks {

// As the extension is imported.
void prepare();
// Borrowed. Null where labels go with threads: in a subinterpreter, or on an unknown CPython.
PyObject* variable();

// Whether asyncio is running a loop on this thread. Only for where there is a variable.
bool is_in_event_loop();

// A new reference, or null if the epoch needs no mark or there is no variable.
PyObject* open(epochalloc_label label, bool has_limit);
// Lets the core find the epoch's message from the mark.
void attach(PyObject* mark, const epochalloc_epoch& epoch);
void add_to_context(PyObject* mark);
void rename(PyObject* mark, epochalloc_label label);
// Takes the reference. It writes to no context, so any task, thread or finaliser may call it.
void close(PyObject* mark);

}  // namespace epochalloc::extension::marks
