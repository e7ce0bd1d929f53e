// Adds collections of reference cycles where live memory has grown. See docs/collector.md.
//
//   end_message     runs the collections that PacingRule says are due
//   the alarm       fires inside malloc as memory grows, and requests one: collector::hasten
//   the callback    sees every collection start and stop. It widens those that the pacer asked for,
//                   and after each collection asks PacingRule whether another is due.
#pragma once

namespace epochalloc::pacer {

// All of these need the GIL. Only the main interpreter is paced.

// Starts the pacer. Returns null on success, or else the reason why it is off.
const char* start();
void begin_message();
// May run collections, and therefore finalisers.
void end_message();

}  // namespace epochalloc::pacer
