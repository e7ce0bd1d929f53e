// Libraries that are known to keep memory of their own, and how to make each give it up.
#pragma once

#include "alloc/format/snapshot.h"

namespace epochalloc::diagnosis {

struct Library {
  const char* name;
  const char* cure;
  // It keeps blocks from malloc, in stacks that have one of these texts in a file's name.
  std::string_view marks[5] = {};
  bool is_bounded = false;
  uint64_t pool = 0;  // or it maps its memory itself, and has this bit of Snapshot::pools
};

inline constexpr Library kLibraries[] = {
    {"pyarrow", "Set ARROW_DEFAULT_MEMORY_POOL=system.", {}, false, records::kArrowPool},
    {"polars",
     "Set _RJEM_MALLOC_CONF=dirty_decay_ms:100,muzzy_decay_ms:0.",
     {},
     false,
     records::kPolarsPool},
    {"DuckDB",
     "Set DUCKDB_JE_MALLOC_CONF=dirty_decay_ms:0, and bound it with `SET memory_limit`.",
     {},
     false,
     records::kDuckDbPool},
    {"onnxruntime", "Set `SessionOptions.enable_cpu_mem_arena = False`.", {"onnxruntime"}},
    {"MuPDF", "Empty its cache with `pymupdf.TOOLS.store_shrink(100)`.", {"libmupdf"}},
    {"HDF5", "Each open file has caches, so keep fewer files open.", {"libhdf5"}},
    {"JAX",
     "It compiles each new shape: pad to a few, or call `jax.clear_caches()`.",
     {"/jaxlib/"}},
    {"MKL",
     "Bound it with MKL_FAST_MEMORY_LIMIT, or set MKL_DISABLE_FAST_MM=1.",
     {"libmkl_"},
     true},
    // torch links oneDNN statically, and calls it from these layers.
    {"oneDNN",
     "It caches a kernel for each shape: lower ONEDNN_PRIMITIVE_CACHE_CAPACITY.",
     {"dnnl", "onednn", "mkldnn", "torch/nn/modules/conv.py", "torch/nn/modules/linear.py"},
     true},
};

}  // namespace epochalloc::diagnosis
