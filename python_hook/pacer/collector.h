// Runs *extra* collections in the main interpreter, which leave its own GC schedule unchanged.
//
// gc.collect() cannot do that. It resets the counts by which the interpreter's own collections come
// due, and it promotes what survives, which then waits longer for them. Nor does the public
// interface have a way to ask any thread but the main one to collect. So this works on the three
// generations' own records, which are the same from CPython 3.10 to 3.15.
#pragma once

#include <Python.h>

namespace epochalloc::pacer::collector {

// All of these need the GIL, except hasten().

// Finds the generations. Returns null, or why it cannot. The rest need it to have worked.
const char* locate();
// `callback` becomes the first of gc.callbacks. False if memory is exhausted.
bool attach(PyMethodDef& callback);
// False if the program has taken the callback off the list.
bool is_attached();
// Drops all references. Called when the interpreter shuts down.
void forget();

// How many generations, from the youngest, the program lets the interpreter collect.
size_t allowed_generations();
// How many generations, from the youngest, fit in `most_pages` pages. It writes to no object.
size_t generations_within(size_t most_pages);

// Raises the youngest count past its threshold, so that CPython collects at its next chance. Safe
// on any thread, even inside malloc. False if collection is disabled or already hastened.
bool hasten();
// Undoes a pending hasten(), and returns whether there was one.
bool take_haste();
void collect_young();

// Called as a youngest-generation collection starts, to widen it to those up to `generation`.
void begin_extra(size_t generation);
// Called as it stops, to put the survivors back in their generations and restore the counts.
void end_extra(size_t generation, size_t garbage_objects);

}  // namespace epochalloc::pacer::collector
