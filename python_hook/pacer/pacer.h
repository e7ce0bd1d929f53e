// Adds collections of reference cycles where live memory has grown. See docs/collector.md.
//
//   end_message     starts what PacingRule says is due
//   the alarm       rings inside malloc, and has the interpreter start one: collector::hasten
//   the callback    sees every collection start and stop. It makes the pacer's own into extra ones,
//                   and after any of them asks PacingRule whether another is due.
#pragma once

namespace epochalloc::pacer {

// All of these need the GIL. Only the main interpreter is paced.

// Starts it if it can, and returns null; or else why it is off.
const char* start();
void begin_message();
// It may run finalisers.
void end_message();

}  // namespace epochalloc::pacer
