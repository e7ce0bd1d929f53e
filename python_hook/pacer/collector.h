// The main interpreter's cycle collector, and how to make it wait without the program seeing.
//
// It waits because its first threshold is raised. gc.get_threshold() and gc.set_threshold() are
// wrapped in place, so that every reference to them deals in the program's own figure.
#pragma once

#include <Python.h>

namespace epochalloc::pacer::collector {

// But for hasten(), these need the GIL.

// Takes the gc module's functions, before a test can mock them. -1, with an exception, on failure.
int prepare();
// For the end of the interpreter.
void forget();

// Finds the collector's counters. Returns null, or why it cannot. The rest need it to have worked.
const char* locate();
// `callback` becomes the first of gc.callbacks. False if memory is exhausted.
bool attach(PyMethodDef& callback);

// Whether the program lets it run by itself.
bool is_allowed();
void hold();
void let_go();
// Lets go, and has the interpreter look at its own thresholds: at once, or at its next safe point.
void hand_back();

// From any thread, even inside malloc: the interpreter collects at its next safe point, if it may.
void hasten();
// Whether hasten() has been called since the last time. It undoes what that did.
bool take_haste();

size_t young_objects();
bool is_over_threshold();
// The young generation that the interpreter would collect next.
size_t next_generation();
void collect(size_t generation);

}  // namespace epochalloc::pacer::collector
