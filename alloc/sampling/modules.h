// Finds the loaded module that holds an address, without any of the loader's locks.
#pragma once

#include <link.h>

#include <cstdint>

#include "alloc/base/layout.h"

namespace epochalloc::records {

// struct dl_find_object, which headers before glibc 2.35 lack.
struct Module {
  uint64_t flags;
  void* start;
  void* end;
  const link_map* link;
  const void* unwind_index;  // its .eh_frame_hdr section, or null
  uint64_t reserved[11];
};

// Looks up _dl_find_object. Until it has, and for good on an older glibc, no module is found.
void prepare_modules();
bool can_find_modules();

bool find_module(Address address, Module& module);

}  // namespace epochalloc::records
