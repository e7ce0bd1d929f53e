// A limit on address space counts the heap's empty regions, so the heap is told when one is set.
#include <sys/resource.h>
#include <sys/types.h>

#include "alloc/override/backend.h"

namespace {

template <class... Arguments>
int call_next(const char* name, int resource, const void* limit, Arguments... arguments) {
  const int result = epochalloc::backend::next_function<int(Arguments...)>(name)(arguments...);
  if (result == 0 && limit != nullptr && (resource == RLIMIT_AS || resource == RLIMIT_DATA)) {
    epochalloc_private_address_space_limited();
  }
  return result;
}

}  // namespace

extern "C" {

EPOCHALLOC_API int setrlimit(__rlimit_resource_t resource, const rlimit* limit) noexcept {
  return call_next("setrlimit", resource, limit, resource, limit);
}

EPOCHALLOC_API int setrlimit64(__rlimit_resource_t resource, const rlimit64* limit) noexcept {
  return call_next("setrlimit64", resource, limit, resource, limit);
}

EPOCHALLOC_API int prlimit(pid_t pid, __rlimit_resource resource, const rlimit* limit,
                           rlimit* old_limit) noexcept {
  return call_next("prlimit", resource, limit, pid, resource, limit, old_limit);
}

EPOCHALLOC_API int prlimit64(pid_t pid, __rlimit_resource resource, const rlimit64* limit,
                             rlimit64* old_limit) noexcept {
  return call_next("prlimit64", resource, limit, pid, resource, limit, old_limit);
}
}
