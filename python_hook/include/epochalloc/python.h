/* The hooks into CPython's allocators. Both functions need the GIL of a running interpreter. */
#ifndef EPOCHALLOC_PYTHON_H
#define EPOCHALLOC_PYTHON_H

/* NOLINTBEGIN(modernize-*): this header is C. */
#include <epochalloc/epochalloc.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum epochalloc_python_hook {
  EPOCHALLOC_PYTHON_OBJECTS = 0, /* PyMem_Malloc and PyObject_Malloc */
  EPOCHALLOC_PYTHON_RAW = 1,     /* PyMem_RawMalloc */
  EPOCHALLOC_PYTHON_ARENA = 2    /* frame stacks, and pymalloc's arenas where it stays */
} epochalloc_python_hook;

/* Allocates through CPython. Returns 1 if the hook served the block; otherwise returns 0 and,
 * unless `reason` is null, points it at static text that says why. */
EPOCHALLOC_API int epochalloc_python_active(epochalloc_python_hook hook,
                                            const char** reason) EPOCHALLOC_NOEXCEPT;

/* Sets the hook if it is not active and that is safe, then answers as the function above. Install
 * OBJECTS before ARENA: it has to stay off once pymalloc has had an arena from epochalloc. */
EPOCHALLOC_API int epochalloc_python_install(epochalloc_python_hook hook,
                                             const char** reason) EPOCHALLOC_NOEXCEPT;

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*) */

#endif
