// The main interpreter's cycle collector, and how to add a collection that leaves its schedule
// alone.
//
// gc.collect() cannot do that. It resets the counts by which the interpreter's own collections come
// due, and it promotes what survives, which then waits longer for them. Nor does the public
// interface have a way to ask any thread but the main one to collect. So this works on the three
// generations' own records, which are the same from CPython 3.10 to 3.15.
#pragma once

#include <Python.h>

namespace epochalloc::pacer::collector {

// But for hasten(), these need the GIL.

// Finds the generations. Returns null, or why it cannot. The rest need it to have worked.
const char* locate();
// `callback` becomes the first of gc.callbacks. False if memory is exhausted.
bool attach(PyMethodDef& callback);
// False if the program has taken the callback off the list.
bool is_attached();
// For the end of the interpreter.
void forget();

// How many generations, from the youngest, the program lets the interpreter collect.
size_t allowed_generations();
// How many of them together lie on no more pages than this. It writes to none of the objects.
size_t generations_within(size_t most_pages);

// From any thread, even inside malloc: the interpreter starts a collection where it would have if
// the next object had taken it past its threshold. False if it may not collect, or has been
// hastened already.
bool hasten();
// Whether hasten() has been called since the last time. It undoes what that did.
bool take_haste();
// Starts a collection of the youngest generation, at once.
void collect_young();

// As a collection of the youngest generation starts, this makes it cover those up to `generation`.
void begin_extra(size_t generation);
// As it stops, this puts the survivors back into their generations, and the counts as they were.
void end_extra(size_t generation, size_t garbage_objects);

}  // namespace epochalloc::pacer::collector
