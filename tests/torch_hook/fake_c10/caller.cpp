// Each way in which a library refers to the two functions. libc10 itself is such a library.
#include "c10.h"

extern "C" {

void* call_alloc(size_t size) { return c10::alloc_cpu(size); }
void call_free(void* block) { c10::free_cpu(block); }
extern void (*const stored_free)(void*);
void (*const stored_free)(void*) = c10::free_cpu;
}
