// Loads the diagnosis library when the process is first asked about itself. Not for use in malloc.
#pragma once

#include <dlfcn.h>

#include <algorithm>
#include <climits>
#include <cstdlib>
#include <cstring>

#include "alloc/format/library.h"
#include "alloc/process/entry.h"

namespace epochalloc::process {

// Null if it cannot be loaded. It lies beside this library, or in the folder above the preload one.
inline void* find_in_library(const char* name) {
  Dl_info own{};
  char path[PATH_MAX + 64];
  if (dladdr(&tables, &own) == 0 || realpath(own.dli_fname, path) == nullptr) return nullptr;
  char* const file = std::strrchr(path, '/') + 1;
  for (const std::string_view library :
       {EPOCHALLOC_DIAGNOSIS_FILE, "../" EPOCHALLOC_DIAGNOSIS_FILE}) {
    *std::ranges::copy(library, file).out = '\0';
    if (void* handle = dlopen(path, RTLD_NOW)) return dlsym(handle, name);
    dlerror();  // the host's next call must not see our failure
  }
  static constinit Relaxed<bool> has_warned;
  if (!has_warned.exchange(true))
    warn({"cannot load " EPOCHALLOC_DIAGNOSIS_FILE " from beside ", own.dli_fname});
  return nullptr;
}

#define EPOCHALLOC_FROM_LIBRARY(function) \
  reinterpret_cast<decltype(&(function))>(::epochalloc::process::find_in_library(#function))

}  // namespace epochalloc::process
