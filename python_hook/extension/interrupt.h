// Raises MemoryError at the interpreter's next safe point, in a message whose small objects have
// taken it past its limit.
#pragma once

namespace epochalloc::extension {

// In the main interpreter. Later calls do nothing.
void prepare_interrupts();

}  // namespace epochalloc::extension
