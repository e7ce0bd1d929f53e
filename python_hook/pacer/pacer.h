// Runs CPython's cycle collector between messages, and by bytes. See docs/collector.md.
//
//   begin_message   collector::hold, and sets the heap's alarm
//   the alarm       collector::hasten, so the interpreter collects at its next safe point
//   end_message     collects what PacingRule says is due, and then collector::let_go
#pragma once

#include <cstdint>

namespace epochalloc::pacer {

// All of these need the GIL, and may run finalisers. Only the main interpreter is paced.

// As the extension is imported. -1, with an exception, on failure.
int prepare();
// Null if the next message will be paced.
const char* why_off();
// A hook has been installed, so the answer may have changed.
void reconsider();

// 0 for a message that is not paced.
using Ticket = uint32_t;

Ticket begin_message();
void end_message(Ticket ticket);
// Ends it with no collection, for where Python code may not run.
void abandon_message(Ticket ticket);

}  // namespace epochalloc::pacer
