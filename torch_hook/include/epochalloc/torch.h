/* Puts torch's CPU tensors on epochalloc. Needs no torch headers, and no torch. */
#ifndef EPOCHALLOC_TORCH_H
#define EPOCHALLOC_TORCH_H

#include <epochalloc/epochalloc.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Takes over c10::alloc_cpu and c10::free_cpu, in the libraries that are loaded and in all that
 * are loaded later. Tensors that already exist stay valid.
 *
 * Returns 1 if the takeover is active. Otherwise returns 0 and, unless `reason` is null, points it
 * to static text that says why. It fails while libc10 is not loaded, so call it again once torch
 * is. After one success, further calls are needless and cost one load. */
EPOCHALLOC_API int epochalloc_torch_install(const char** reason) EPOCHALLOC_NOEXCEPT;

#ifdef __cplusplus
}
#endif

#endif
